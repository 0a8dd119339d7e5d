"""Offline checks that Vertex AI can run a spec. `plan` and `compile --on vertex` make them all."""

import re
from collections.abc import Collection

from tpuline.specs.automation import ScheduleSpec
from tpuline.specs.cloud import CloudSpec
from tpuline.specs.costs import timeout_seconds
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.fields import suggest
from tpuline.specs.hardware_checks import engine_on
from tpuline.specs.machines import Machine, machine_for
from tpuline.specs.run import RunSpec
from tpuline.specs.sections import TrainSpec
from tpuline.specs.serving import is_prebuilt

# The one check of `doctor` that needs no network. Google adds regions, so it may be ignored.
REGION_CHECK = "accelerator"
MIN_JOB_SECONDS = 300


def require_region_and_cron(spec: RunSpec, ignore: Collection[str]) -> None:
    require_ignorable(ignore, [REGION_CHECK])
    require_offered(spec.cloud or CloudSpec(), ignore)
    require_portable_cron(spec.schedule)


def require_ignorable(ignore: Collection[str], checks: list[str]) -> None:
    """Raise unless each value of `--ignore` is one of `checks`."""
    for name in sorted(set(ignore) - set(checks)):
        raise InvalidInputError(f"--ignore: '{name}' cannot be ignored. {suggest(name, checks)}")


def require_trainable(spec: RunSpec) -> None:
    """Raise unless the machine exists, `train` suits it, and the model could be registered."""
    cloud = spec.cloud or CloudSpec()
    machine = machine_for(cloud.accelerator)
    _require_compatible(spec.train, machine)
    if (seconds := timeout_seconds(cloud)) < MIN_JOB_SECONDS:
        raise InvalidInputError(
            f"cloud.max_cost_usd: it buys {seconds} seconds of {machine.name}, too little to "
            "start up and train. Raise it, or choose a smaller accelerator."
        )
    image, registry = cloud.images.serving, f"{cloud.region}-docker.pkg.dev/"
    if image and not (is_prebuilt(image) or image.startswith(registry)):
        raise InvalidInputError(
            f"cloud.images.serving: Vertex AI serves only images in the model's region, under "
            f"{registry}. Push it there, or remove the key to use tpuline's own."
        )


def require_offered(cloud: CloudSpec, ignore: Collection[str]) -> None:
    """Raise unless the region has the accelerator."""
    problem = region_problem(machine_for(cloud.accelerator), cloud.region)
    if problem and REGION_CHECK not in ignore:
        raise InvalidInputError(
            f"cloud.region: {problem} Choose one of those. If Google has added the region since, "
            f"pass --ignore {REGION_CHECK}."
        )


def region_problem(machine: Machine, region: str | None) -> str | None:
    if not machine.regions or region in machine.regions:
        return None
    return f"Vertex AI offers {machine.name} in {', '.join(machine.regions)}, not in {region}."


def require_portable_cron(schedule: ScheduleSpec | None) -> None:
    """Raise if Vertex AI may read the schedule differently from tpuline."""
    if schedule is None:
        return
    *_, day, _, weekday = schedule.cron.upper().split()
    if re.search("[LW]", day) or re.search(r"[L#]|(?<![/\d])7", weekday):
        raise InvalidInputError(
            f"schedule.cron: Vertex AI does not document L, #, or 7 for Sunday, as in "
            f"'{schedule.cron}'. Use plain days, with 0 for Sunday."
        )
    if "*" not in (day, weekday) and "*" in day + weekday:
        raise InvalidInputError(
            f"schedule.cron: schedulers differ on whether '{schedule.cron}' needs both the day "
            "of the month and the weekday to match. Write * for one of the two."
        )
    if schedule.timezone in ("localtime", "Factory"):
        raise InvalidInputError("schedule.timezone: name a zone, such as Europe/Berlin or UTC.")


def _require_compatible(train: TrainSpec, machine: Machine) -> None:
    if train.cluster:
        raise InvalidInputError("train.cluster: on Vertex AI the hosts find each other. Remove it.")
    if train.tpu and not machine.slice:
        raise InvalidInputError(
            "cloud.accelerator: train.tpu asks for a TPU, so name its slice here, such as v5e-8. "
            "Or remove train.tpu."
        )
    if machine.slice and engine_on(machine.slice, train) == "tensorflow":
        key = "train.backend" if train.backend == "tensorflow" else "train.tpu"
        raise InvalidInputError(f"{key}: on Vertex AI, TPU jobs always use JAX. Remove it.")
    if machine.gpus and train.backend == "jax":
        raise InvalidInputError("train.backend: the GPU image has TensorFlow alone. Remove it.")
    if machine.gpus and (train.devices or machine.gpus) != machine.gpus:
        raise InvalidInputError(
            f"train.devices: {machine.name} has {machine.gpus} GPUs, all paid for. Remove it."
        )
