"""Chooses a trial's settings, checks them, and gives the trial its share of the budget."""

from collections.abc import Sequence
from pathlib import Path

from kfp.dsl import Dataset, Input, OutputPath

from tpuline.cloud.vertex import custom_jobs
from tpuline.components import job_clock
from tpuline.components.context import StepContext, context_for, step_context
from tpuline.components.suggest.sampler import next_point
from tpuline.components.trials import StoredTrial, read_trials
from tpuline.components.wrapping import component, decode_output, decode_run_id, encode
from tpuline.specs.budget import LONGEST_JOB_SECONDS
from tpuline.specs.manifests import Records
from tpuline.specs.results import RunPlan
from tpuline.specs.search_space import SearchSpace
from tpuline.specs.sections import resolve_recipe
from tpuline.specs.trials import TRIAL_FILE, TrialSetup, trial_id
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage.manifests import MANIFEST
from tpuline.trainers.model_key import model_key
from tpuline.trainers.tasks import task_model
from tpuline.trainers.weights.model_init import download_model_init, find_model_init


def _set_up(step: StepContext, space: SearchSpace, number: int) -> tuple[str, TrialSetup | None]:
    """The trial's id and its settings, which are None if it has nothing left to do."""
    plan = step.run.plan()
    assert plan
    assert plan.search
    trials = list(read_trials(step.run, plan.search))
    run = step.workspace.run(trial_id(plan.search.key, number))
    if begun := next((one for one in trials if one.setup.number == number), None):
        invalid = any(record.status == "invalid" for record in begun.steps.values())
        return run.id, None if invalid or step.store.exists(
            run.evaluation / MANIFEST
        ) else begun.setup
    earlier = [(one.setup.point, one.trial) for one in trials]
    if (point := next_point(space, number, earlier, space.variants[0].train.seed)) is None:
        return run.id, None
    seconds = _share_of_budget(step.vertex, space.count(), trials) if step.vertex else 0
    setup = TrialSetup(
        number=number, point=point, overrides=space.overrides(point), job_seconds=seconds
    )
    step.store.write(run.path, setup, TRIAL_FILE)
    return run.id, setup


def _share_of_budget(vertex: VertexContext, total: int, trials: Sequence[StoredTrial]) -> int:
    """An equal share of the seconds that no trial has used or may still use.

    Trials that start together cannot see each other, but each counts the others as still to come.
    """

    def committed(one: StoredTrial) -> float:
        if "evaluate" not in one.steps:
            return one.setup.job_seconds
        jobs = custom_jobs.of_run(vertex, one.run.id)
        return sum(job_clock.time_of(one.run, job).running for job in jobs)

    left = vertex.timeout_seconds - sum(map(committed, trials))
    return int(min(LONGEST_JOB_SECONDS, max(0, left) / max(1, total - len(trials))))


def run_task(
    search: str, output: str, run_id: str, number: int, records: Dataset, files: Sequence[str]
) -> bool:
    """`files` take the outputs: the trial's id, and its `output`, `model` and `training`."""
    space = SearchSpace.model_validate_json(search)
    parent = context_for("suggest", decode_output(output), decode_run_id(run_id))
    parent.check_release()
    trial, setup = _set_up(parent, space, int(number))
    for file in files:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(trial)
    if setup is None:
        return False
    with step_context("validate", output, trial) as step:
        model, train = space.sections(setup.point)
        data = step.store.read(step.folder(records), Records)
        recipe = resolve_recipe(model, train, data).model_copy(update={"trial": trial})
        shards = sum(shard.split == "train" for shard in data.shards)
        step.check_accelerator(train, recipe.batch_size, lambda: shards)
        download_model_init(model, step.store)
        init = find_model_init(data.task, model)
        if model.function and step.vertex:  # Its mistakes would otherwise show only in the job.
            task_model(data.task).build(recipe, len(data.classes), init)
        key = model_key(data.key, recipe, init)
        step.run.write_plan(
            RunPlan(key=key, records_key=data.key, model_key=key, champion=None, recipe=recipe)
        )
        if step.vertex:
            output = encode(step.vertex.model_copy(update={"timeout_seconds": setup.job_seconds}))
        for file, value in zip(files[1:], (output, encode(model), encode(train)), strict=True):
            Path(file).write_text(value)
        step.record("done", recipe.describe_model())
        return True
    return False  # The settings do not go together, and the trial has recorded why.


@component
def suggest_op(
    search: str,
    output: str,
    run_id: str,
    number: int,
    records: Input[Dataset],
    trial_id: OutputPath(str),  # type: ignore[valid-type]
    trial_output: OutputPath(str),  # type: ignore[valid-type]
    model: OutputPath(str),  # type: ignore[valid-type]
    training: OutputPath(str),  # type: ignore[valid-type]
) -> bool:
    """Choose a trial's settings. The output is false if it has nothing to train."""
    from tpuline.components.suggest import run_task

    return run_task(
        search, output, run_id, number, records, (trial_id, trial_output, model, training)
    )
