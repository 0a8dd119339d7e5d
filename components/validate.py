"""Checks all that can be checked before training, and decides whether anything has changed."""

from pathlib import Path

from kfp.dsl import Dataset, Output

from tpuline.cloud import storage
from tpuline.cloud.registry import Registry, damaged_file
from tpuline.cloud.workspace import Workspace
from tpuline.components.checks import require_buildable, validate
from tpuline.components.journal import recorded
from tpuline.components.wrapping import component, encode
from tpuline.records.conversion import records_key
from tpuline.records.sampling import sample
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.loading import anchored
from tpuline.specs.manifests import Inventory
from tpuline.specs.model import IMAGENET
from tpuline.specs.recipe import derive_recipe
from tpuline.specs.results import RunPlan
from tpuline.specs.run import RunSpec
from tpuline.trainers.backbones.origins import Origin, find_origin
from tpuline.trainers.engines.finding import require_hardware
from tpuline.trainers.keys import model_key

__all__ = ["plan_run", "validate", "validate_op"]

_REHEARSED_EXAMPLES = 16


def plan_run(spec: RunSpec, inventory: Inventory, origin: Origin | None) -> RunPlan:
    """Look for a finished run with the same data and spec."""
    records = records_key(inventory, spec.data.seed)
    recipe = derive_recipe(spec.model, spec.train, inventory.examples["train"])
    key = storage.key_of(
        model_key(records, recipe, origin),
        spec.train.eval_batch_size,
        spec.gate.model_dump(exclude_none=True),
    )
    registry = Registry(spec.output)
    champion = registry.champion()
    plan = RunPlan(key=key, records_key=records, champion=champion.number if champion else None)
    for version in reversed(registry.versions()):
        if key in version.run_keys and not damaged_file(registry.folder(version.number)):
            return plan.model_copy(update={"same_as_version": version.number})
    for run in reversed(Workspace(Path(spec.output)).runs()):
        earlier = run.plan()
        verdict = run.gate_verdict() if earlier and earlier.key == key else None
        # Another champion could give another verdict, and so could one that has been repaired.
        stands = verdict and verdict.final and verdict.champion == plan.champion
        if stands and verdict and not verdict.passed and not damaged_file(run.export):
            return plan.model_copy(update={"same_as_rejected_run": run.id})
    return plan


def run_task(encoded_spec: str, run_id: str, artifact: Dataset, smoke: bool = False) -> bool:
    spec = anchored(RunSpec.model_validate_json(encoded_spec), Path.cwd())
    with recorded("validate", encode(spec.output), run_id) as step:
        if spec.train.tpu == "local" and spec.hosts > 1 and not spec.train.cluster:
            raise InvalidInputError(  # One host alone would wait for the others without end.
                f"train.cluster: cloud.accelerator has {spec.hosts} hosts. Run the spec on each of "
                "them, with train.cluster."
            )
        require_hardware(spec.train)
        origin = find_origin(spec.model)
        found = validate(spec, step.progress, remember=True)
        if spec.model.weights == IMAGENET:
            require_buildable(spec, found.inventory)
        summary = found.inventory.summary()
        if smoke:
            found = sample(found, _REHEARSED_EXAMPLES)
        found.save(step.run.inventory)
        plan = plan_run(spec, found.inventory, origin).model_copy(update={"rehearsal": smoke})
        step.run.write_plan(plan)
        artifact.uri = str(step.run.inventory)
        artifact.metadata["fingerprint"] = found.inventory.fingerprint
        step.record("done", summary, found.inventory.findings)
        return plan.changed


@component
def validate_op(spec: str, run_id: str, inventory: Output[Dataset], smoke: bool = False) -> bool:
    """Check the data and the weights. The output is false when nothing has changed."""
    from tpuline.components.validate import run_task

    return run_task(spec, run_id, inventory, smoke)
