"""What a run and a month of the schedule may cost, as ranges."""

import datetime
import itertools
import math
from collections.abc import Mapping
from typing import Self

from tpuline.specs.automation import ScheduleSpec
from tpuline.specs.budget import (
    DEFAULT_CORES,
    LONGEST_JOB_SECONDS,
    RunSize,
    default_timeout,
    step_cores,
)
from tpuline.specs.cloud import CloudSpec
from tpuline.specs.deploy import DeploySpec
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.fields import FrozenModel
from tpuline.specs.machines import CORE_FLOPS, DEFAULT_MACHINE, MACHINES
from tpuline.specs.prices import PRICED_REGION, PRICES

DISK_GB = 100
_MONTH_HOURS = 730
# Other regions cost more than the table says, and spot prices change from day to day.
_MARGIN = 1.25
# `plan` times the steps alone, with the input always ready.
_SLOWDOWN = 3.0
_STEPS = 8
_MODEL_GB = (0.05, 3.0)
_ROLLOUT_HOURS = (0.1, 0.5)
# What a core of another machine type may cost, against one of n1-standard.
_OTHER_MACHINES = (0.5, 1.6)


class CostRange(FrozenModel):
    low: float
    high: float | None
    """None when there is no known limit."""

    def __add__(self, other: "CostRange") -> Self:
        high = None if self.high is None or other.high is None else self.high + other.high
        return type(self)(low=self.low + other.low, high=high)

    def times(self, low: float, high: float | None = None) -> "CostRange":
        factor = low if high is None else high
        return CostRange(low=self.low * low, high=None if self.high is None else self.high * factor)

    def __str__(self) -> str:
        low, high = (f"${value:,.2f}" for value in (self.low, self.high or 0))
        if self.high is None:
            return f"at least {low}"
        return low if low == high else f"{low} to {high}"


class CostEstimate(FrozenModel):
    per_run: CostRange
    parts: dict[str, CostRange]
    """The cost of a run that trains, split into training, steps, disk and storage."""
    per_month: CostRange | None = None
    """The schedule's runs, and the endpoint."""
    endpoint_per_month: CostRange | None = None
    runs_a_month: float | None = None
    hourly: CostRange | None = None
    """The accelerator's price for an hour."""
    timeout_hours: float
    step_cores: dict[str, int]
    job_disk_gb: int
    """The size of each training host's disk."""
    assumptions: tuple[str, ...]


def rate(cloud: CloudSpec, name: str) -> CostRange | None:
    if name in cloud.prices:
        return CostRange(low=cloud.prices[name], high=cloud.prices[name])
    if name not in PRICES:
        return None
    elsewhere = cloud.region not in (None, PRICED_REGION) and name != "pipeline"
    margin = _MARGIN if elsewhere or name.endswith("-spot") else 1
    return CostRange(low=PRICES[name], high=PRICES[name] * margin)


def _known_rate(cloud: CloudSpec, name: str) -> CostRange:
    return rate(cloud, name) or CostRange(low=0, high=None)


def _family_and_units(cloud: CloudSpec) -> tuple[str, int]:
    if cloud.slice:
        return cloud.slice.family, cloud.slice.chips
    machine = MACHINES[cloud.accelerator or DEFAULT_MACHINE]
    return machine.family, machine.units


def hourly(cloud: CloudSpec) -> CostRange | None:
    """An hour's price of the whole accelerator. Spot with no known price costs as on demand."""
    price = rate(cloud, _price_name(cloud))
    return price.times(_family_and_units(cloud)[1]) if price else None


def _price_name(cloud: CloudSpec) -> str:
    family = _family_and_units(cloud)[0]
    if cloud.spot and rate(cloud, f"{family}-spot"):
        return f"{family}-spot"
    pod = f"{family}-pod"
    own_rate_only = family in cloud.prices and pod not in cloud.prices
    return pod if cloud.hosts > 1 and pod in PRICES and not own_rate_only else family


def timeout_seconds(cloud: CloudSpec, size: RunSize | None = None) -> int:
    """How long all of a run's training jobs may run together."""
    price = hourly(cloud)
    if cloud.max_cost_usd is None or (price and not price.high):
        return default_timeout(cloud, size or RunSize())
    if price is None or price.high is None:
        family = _family_and_units(cloud)[0]
        raise InvalidInputError(
            f"cloud.max_cost_usd: no price is known for {family}, so the limit cannot be kept. "
            f"Give the rate of one chip-hour, as in cloud.prices.{family}=10."
        )
    return math.floor(min(LONGEST_JOB_SECONDS, cloud.max_cost_usd / price.high * 3600))


def disk_gb(records_bytes: int) -> int:
    """A disk size that holds a host's share of the records, the container image and the model."""
    return max(DISK_GB, math.ceil(records_bytes * 1.1 / 1e9) + 50)


def spent(
    cloud: CloudSpec,
    job_seconds: float,
    step_seconds: Mapping[str, float],
    cores: Mapping[str, int],
) -> CostRange:
    """What a finished run's machines cost. The two mappings are by the step's name."""
    training = (hourly(cloud) or CostRange(low=0, high=None)).times(job_seconds / 3600)
    core_seconds = sum(s * cores.get(name, DEFAULT_CORES) for name, s in step_seconds.items())
    hours = core_seconds / DEFAULT_CORES / 3600
    total = _step_cost(cloud, hours, hours)
    return total + training if job_seconds else total


def replica_hourly(cloud: CloudSpec, deploy: DeploySpec) -> CostRange:
    """An hour of one machine that predicts."""
    price = _known_rate(cloud, "serving").times(deploy.cores)
    is_priced = "serving" in cloud.prices or deploy.machine.startswith("n1-standard-")
    return price if is_priced else price.times(*_OTHER_MACHINES)


def endpoint_cost(cloud: CloudSpec, deploy: DeploySpec) -> CostRange:
    """A month, from the fewest replicas to the most."""
    hours = deploy.min_replicas * _MONTH_HOURS, deploy.most_replicas * _MONTH_HOURS
    return replica_hourly(cloud, deploy).times(*hours)


def estimate(
    cloud: CloudSpec, schedule: ScheduleSpec | None, size: RunSize, deploy: DeploySpec | None = None
) -> CostEstimate:
    price, data_bytes, cores = hourly(cloud), size.data_bytes, step_cores(cloud, size)
    data_gb = data_bytes / 1e9
    limit = (timeout_seconds(cloud, size) if price else default_timeout(cloud, size)) / 3600
    low_hours, high_hours, length = _training_hours(cloud, size.training_hours, limit)
    # In hours of four cores. Each step starts in 1 to 5 minutes, the data is read twice at 10 to
    # 100 MB a second, and the gate may evaluate the champion too.
    starts = _STEPS + sum(count / DEFAULT_CORES - 1 for count in cores.values())
    evaluation = size.evaluation_flops / (DEFAULT_CORES * CORE_FLOPS) / 3600
    quick = starts / 60 + 2 * data_gb / 360 + evaluation / _SLOWDOWN
    slow = starts / 12 + 2 * data_gb / 36 + 2 * evaluation
    job_gb = cloud.hosts * disk_gb(data_bytes // cloud.hosts)
    disk_hours = (
        DISK_GB * (quick + low_hours) + job_gb * low_hours,
        DISK_GB * (slow + high_hours) + job_gb * high_hours,
    )
    storage = _known_rate(cloud, "storage")
    parts = {
        "training": (price or CostRange(low=0, high=None)).times(low_hours, high_hours),
        "steps": _step_cost(cloud, quick + low_hours, slow + high_hours),
        "disk": _known_rate(cloud, "disk").times(*(gb / _MONTH_HOURS for gb in disk_hours)),
        "storage": storage.times(*(data_gb + gb for gb in _MODEL_GB)),
    }
    if deploy:  # The step waits, while the new version's replicas run beside the old one's.
        beside = replica_hourly(cloud, deploy).times(deploy.min_replicas)
        parts["rollout"] = (beside + _known_rate(cloud, "step")).times(*_ROLLOUT_HOURS)
    per_run = sum(parts.values(), CostRange(low=0, high=0))
    name = _price_name(cloud)
    assumptions = [
        length,
        f"{cloud.accelerator or DEFAULT_MACHINE} costs {price} an hour (the price of {name})."
        if price
        else f"No price is known for {name}: give cloud.prices.{name}.",
        f"Storage is for one month of the records ({data_gb:,.2f} GB) and of one new model.",
        f"Rates are Vertex AI's in {PRICED_REGION}, and up to {_MARGIN - 1:.0%} more elsewhere or "
        "on spot, except those in cloud.prices.",
    ]
    if larger := [f"{step} {count}" for step, count in cores.items() if count != DEFAULT_CORES]:
        assumptions.append(f"Cores for each step: {', '.join(larger)}, others {DEFAULT_CORES}.")
    runs = per_month = None
    if schedule:
        runs = runs_a_month(schedule)
        idle = _step_cost(cloud, 2 / 60, 2 / 12)  # Validate and report.
        per_month = CostRange(low=idle.low, high=per_run.high).times(runs) + storage.times(data_gb)
        assumptions.append(
            f"There are {runs:,.1f} runs a month. The low figure is if none finds new data, and "
            "the high one if all do. Without `keep`, storage adds up from month to month."
        )
    endpoint = deploy and endpoint_cost(cloud, deploy)
    if endpoint:
        per_month = per_month + endpoint if per_month else endpoint
        assumptions.append("The endpoint is paid for all month, whether or not it gets requests.")
    return CostEstimate(
        endpoint_per_month=endpoint,
        per_run=per_run,
        parts=parts,
        per_month=per_month,
        runs_a_month=runs,
        hourly=price,
        timeout_hours=limit,
        step_cores=cores,
        job_disk_gb=job_gb // cloud.hosts,
        assumptions=tuple(assumptions),
    )


def runs_a_month(schedule: ScheduleSpec) -> float:
    start = datetime.datetime(2001, 1, 1, tzinfo=datetime.UTC)
    end = start + datetime.timedelta(days=365)
    times = schedule.model_copy(update={"timezone": "UTC"}).times(start - datetime.timedelta(0, 1))
    return sum(1 for _ in itertools.takewhile(lambda time: time < end, times)) / 12


def _training_hours(
    cloud: CloudSpec, step_hours: float | None, limit: float
) -> tuple[float, float, str]:
    if cloud.hours:
        low_hours, high_hours, why = cloud.hours, cloud.hours, "as cloud.hours says"
    elif step_hours:
        low_hours, high_hours = step_hours + 2 / 60, step_hours * _SLOWDOWN + 15 / 60
        why = f"1 to {_SLOWDOWN:g} times the estimated step time, plus 2 to 15 minutes to start"
    else:
        low_hours, high_hours, why = 2 / 60, limit, "its length is not known; give cloud.hours"
    hours = (
        f"{low_hours:,.3g}" if low_hours == high_hours else f"{low_hours:,.3g} to {high_hours:,.3g}"
    )
    note = f"The training job takes {hours} hours ({why})."
    return min(low_hours, limit), min(high_hours, limit), note


def _step_cost(cloud: CloudSpec, low_hours: float, high_hours: float) -> CostRange:
    return _known_rate(cloud, "step").times(low_hours, high_hours) + _known_rate(cloud, "pipeline")
