"""Checks all that can be checked before training, and decides whether anything has changed."""

from pathlib import Path

from kfp.dsl import Dataset, Output

from tpuline.components.checks import ValidatedScan, require_buildable, training_shards, validate
from tpuline.components.context import step_context
from tpuline.components.run_plan import plan_run, plan_search
from tpuline.components.wrapping import component, encode
from tpuline.records.conversion import save_scan
from tpuline.records.images.thumbnails import findings_gallery
from tpuline.records.smoke_sample import sample_scan
from tpuline.specs.errors import printable
from tpuline.specs.loader import anchored
from tpuline.specs.model import IMAGENET
from tpuline.specs.progress import Notice
from tpuline.specs.run import RunSpec
from tpuline.specs.search_space import SearchSpace
from tpuline.specs.sections import resolve_recipe
from tpuline.storage import uris
from tpuline.storage.workspace import GALLERY_FILE
from tpuline.trainers.weights.model_init import download_model_init, find_model_init

__all__ = ["validate", "validate_op"]

_SMOKE_TEST_EXAMPLES = 16


def run_task(
    encoded_spec: str,
    run_id: str,
    artifact: Dataset,
    smoke: bool = False,
    output: str = "",
    promote: bool = True,
    search: str = "",
) -> bool:
    def load() -> RunSpec:
        return RunSpec.model_validate_json(encoded_spec)

    with step_context(
        "validate", output or encode(anchored(load(), Path.cwd()).output), run_id
    ) as step:
        spec, run = load(), step.run
        if not step.store.exists(run.spec):
            uris.write(step.store.address(run.spec), spec.model_dump_json(indent=2).encode())
        download_model_init(spec.model, step.store)
        weights, spec = spec.model.weights, anchored(spec, Path.cwd())
        step.check_machine(spec)
        if repair := step.registry().repair():
            step.notify(Notice(repair))
        init = find_model_init(spec.task, spec.model)
        scan = validate(
            spec, step.progress, remember=True, workspace=step.workspace, tuning=bool(search)
        )
        if spec.model.weights == IMAGENET and not spec.export.formats:  # With them, it is built.
            require_buildable(spec, scan)
        step.check_accelerator(spec.train, scan.recipe.batch_size, lambda: training_shards(scan))
        summary, gallery = scan.inventory.summary(), findings_gallery(scan)
        if changes := scan.inventory.data_changes:
            step.notify(Notice(changes.summary()))
        if smoke:
            sample = sample_scan(scan, _SMOKE_TEST_EXAMPLES)
            recipe = resolve_recipe(spec.model, spec.train, sample.inventory)
            scan = ValidatedScan(**{**vars(sample), "recipe": recipe})
        source = printable(spec.data.source)
        details = {"rehearsal": smoke, "promote": promote, "source": source, "weights": weights}
        details["deploy"] = bool(spec.deploy and step.vertex and promote and not search)
        if search:
            plan = plan_search(spec, scan, init, SearchSpace.model_validate_json(search))
        else:
            plan = plan_run(spec, scan, init, step.workspace, step.notify)
        plan = plan.model_copy(update=details)
        step.store.write(run.inventory, gallery, GALLERY_FILE)
        save_scan(scan, spec.data, step.workspace, run.inventory, will_convert=plan.changed)
        run.write_plan(plan)
        artifact.uri = step.store.address(run.inventory)
        artifact.metadata["fingerprint"] = scan.inventory.fingerprint
        step.record("done", summary, scan.inventory.findings)
        return plan.changed


@component
def validate_op(
    spec: str,
    run_id: str,
    inventory: Output[Dataset],
    smoke: bool = False,
    output: str = "",
    promote: bool = True,
    search: str = "",
) -> bool:
    """Check the data and the weights. The output is false when there is nothing to train."""
    from tpuline.components.validate import run_task

    return run_task(spec, run_id, inventory, smoke, output, promote, search)
