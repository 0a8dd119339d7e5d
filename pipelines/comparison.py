"""Compares two runs or versions: their settings, their data, and their models on the same data."""

from pathlib import Path
from typing import Any, NamedTuple

from tpuline.cloud.vertex.registry import open_registry
from tpuline.components.downloads import download_records
from tpuline.components.gate.matchup import Matchup
from tpuline.components.gate.paired_test import paired_test
from tpuline.pipelines.history import find_model
from tpuline.records.index.diff import diff_indexes
from tpuline.records.index.table import ExampleIndex
from tpuline.specs.changes import DataChanges
from tpuline.specs.comparison import Comparison
from tpuline.specs.errors import InvalidInputError, TpulineError
from tpuline.specs.fields import FrozenModel
from tpuline.specs.manifests import Evaluation, Records, TrainedModel
from tpuline.specs.progress import Progress, silent
from tpuline.specs.results import format_score
from tpuline.specs.settings import SettingChanges, spec_changes, value_changes
from tpuline.specs.tasks import task_spec
from tpuline.storage.manifests import read_manifest
from tpuline.storage.workspace import EVALUATION_FILE, INDEX_FILE, TRAINING_FILE, Workspace


class ModelComparison(FrozenModel):
    """What `tpuline compare --json` prints. Changes and differences go from `a` to `b`."""

    a: str
    b: str
    settings: SettingChanges
    """The keys in which the two specs differ."""
    recipe: SettingChanges
    """The same for the settings that training used, with all defaults filled in."""
    data_changes: DataChanges | None
    comparison: Comparison | None
    reason: str


class _Model(NamedTuple):
    name: str
    version: int
    """0 for a run that was not promoted."""
    export: Path
    trained: TrainedModel
    spec: dict[str, Any] | None


def compare(
    workspace: Workspace, a: str, b: str, metric: str | None = None, progress: Progress = silent
) -> ModelComparison:
    """`a` and `b` are each a run's id, a version's number or `champion`."""
    first, second = (_load(workspace, target) for target in (a, b))
    if len({model.trained.recipe.task for model in (first, second)}) > 1:
        raise InvalidInputError(f"{first.name} and {second.name} are for different tasks.")
    old, new = (ExampleIndex.read(model.export / INDEX_FILE) for model in (first, second))
    changes = diff_indexes(old, new, first.version).changes if old and new else None
    test, reason = _test(workspace, first, second, metric, progress)
    internal = {"warm_start": {"digest", "renamed"}}
    recipes = (
        model.trained.recipe.model_dump(mode="json", exclude=internal) for model in (first, second)
    )
    return ModelComparison(
        a=first.name,
        b=second.name,
        settings=spec_changes(first.spec, second.spec) if first.spec and second.spec else {},
        recipe=value_changes(*recipes),
        data_changes=changes,
        comparison=test,
        reason=reason,
    )


def _load(workspace: Workspace, target: str) -> _Model:
    registry = open_registry(workspace)
    champion = registry.champion() if target.lower() == "champion" else None
    found = champion.number if champion else find_model(workspace, target)
    if isinstance(found, int):
        name, number, run = f"version {found}", found, workspace.run(registry.version(found).run_id)
        try:
            export = registry.download(number)
        except TpulineError as error:
            raise InvalidInputError(f"Version {number}: {error}") from None
    else:
        result = found.result()
        name, number, run = f"run {found.id}", (result and result.version) or 0, found
        export = run.store.download(run.export)
    trained = read_manifest(export, TrainedModel, TRAINING_FILE)
    return _Model(name, number, export, trained, run.stored_spec())


def _test(
    workspace: Workspace, first: _Model, second: _Model, metric: str | None, progress: Progress
) -> tuple[Comparison | None, str]:
    """The gate's test, with `first` in the champion's place. Returns it, and says it in words."""
    evaluation = read_manifest(second.export, Evaluation, EVALUATION_FILE)
    folder, metrics = workspace.records(evaluation.records_key), evaluation.validation.metrics
    if workspace.store.find_intact(folder, Records) is None:
        return None, f"The records of {second.name} are gone, so the models were not compared."
    match = Matchup(
        second.export,
        download_records(workspace.store, folder, progress, "validation"),
        workspace,
        progress,
    )
    rival, metric = match.rival(first.export, first.version)[0], metric or next(iter(metrics))
    if metrics.get(metric) is None or rival.scores.metrics.get(metric) is None:
        return None, f"The two models do not both have a {metric}. Choose another gate.metric."
    test = paired_test(
        metric, match.results(), rival.results, first.version, rival.trained_on, match.groups
    )
    unit = task_spec(second.trained.recipe.task).info.unit
    if not test.examples:
        return test, f"No validation {unit} are new to both models, so they were not compared."
    verdict = "better than" if test.better else "worse than" if test.worse else "different from"
    reason = (
        f"{second.name.capitalize()} is {'' if test.better or test.worse else 'not '}significantly "
        f"{verdict} {first.name}: {metric} {format_score(test.score)} against "
        f"{format_score(test.version_score)}, on the same {test.examples:,} {unit}. "
        f"{test.details()}"
    )
    return test, reason
