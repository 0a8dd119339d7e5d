"""Decides whether an export may become the champion. There is always a verdict, with a reason."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from kfp.dsl import Dataset, Input, Metrics, Model, Output

from tpuline.cloud.vertex.registry import open_registry
from tpuline.components.context import step_context
from tpuline.components.downloads import download_records
from tpuline.components.gate.rules import Challenger, Decision, Rival, below_floor
from tpuline.components.version_comparison import diff_with_version, evaluate_export
from tpuline.components.wrapping import component
from tpuline.records.index.builder import index_records
from tpuline.specs.changes import DataChanges
from tpuline.specs.comparison import UNFAMILIAR, Distances, Drift
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import (
    EvalMetrics,
    Evaluation,
    Export,
    Records,
    TrainedModel,
    Verdict,
    Version,
)
from tpuline.specs.progress import Progress, silent
from tpuline.specs.results import format_score
from tpuline.specs.run import GateSpec
from tpuline.specs.tasks import task_spec
from tpuline.storage.manifests import MANIFEST, read_manifest
from tpuline.storage.stores import LocalStore
from tpuline.storage.workspace import EVALUATION_FILE, RESULTS_FILE, TRAINING_FILE, Workspace
from tpuline.trainers.example_results import read_results


def gate(
    exported: Path,
    records: Path,
    limits: GateSpec,
    output: str | Path | Workspace,
    progress: Progress = silent,
) -> Verdict:
    """`records` must be those that the export was evaluated on. The champion is run on them too."""
    candidate = read_manifest(exported, Export)
    evaluation = read_manifest(exported, Evaluation, EVALUATION_FILE)
    data, result = read_manifest(records, Records), evaluation.validation
    if evaluation.records_key != data.key:
        raise TpulineError(
            f"{exported} was not evaluated on {records}. Pass the records that it was evaluated on."
        )
    metric = limits.metric or next(iter(result.metrics))
    if metric not in result.metrics:
        raise TpulineError(
            f"gate.metric: {exported} has no {metric}, only {', '.join(result.metrics)}."
        )
    champion, final = open_registry(output).champion(), True
    summary = f"{metric} {format_score(result.metrics[metric])}"

    if weakness := below_floor(result, metric, limits):
        decision = Decision(False, weakness)
    elif champion is None:
        baseline = format_score(result.baseline_of(metric))
        floor = f"beats {task_spec(data.task).info.baseline} ({baseline}) and chance"
        if limits.min is not None:
            floor = f"meets gate.min, {limits.min:g}"
        decision = Decision(True, f"First model: {summary}; {floor}.")
    elif champion.model_digest == candidate.model_digest:
        decision = Decision(
            True, f"{summary}: this model is the champion, version {champion.number}."
        )
    else:
        try:
            comparison = _ChampionComparison(records, data, Workspace.of(output), progress)
            decision = comparison.decide(exported, result, metric, limits, champion)
        except TpulineError as error:
            reason = (
                f"Cannot compare with the champion, version {champion.number}: {error} Or replace "
                "the champion with `tpuline promote` or `tpuline rollback`."
            )
            decision, final = Decision(False, reason), False
    return Verdict(
        **decision._asdict(),
        final=final,
        model_digest=candidate.model_digest,
        metric=metric,
        score=result.metrics[metric],
        champion=champion.number if champion else None,
        champion_score=decision.comparison.version_score if decision.comparison else None,
        limits=limits.model_dump(),
    )


class _ChampionComparison:
    """Evaluates registered versions on the new validation records, and applies the rules."""

    def __init__(self, folder: Path, records: Records, output: Workspace, progress: Progress):
        self._folder, self._records, self._progress = folder, records, progress
        self._workspace, self._registry = output, open_registry(output)
        index = index_records(folder, LocalStore())
        if index is None:
            raise TpulineError(f"{folder} lacks some of its files. Convert the data again.")
        self._index = index

    def decide(
        self, exported: Path, result: EvalMetrics, metric: str, limits: GateSpec, champion: Version
    ) -> Decision:
        leaked = np.zeros(self._records.examples["validation"], bool)
        trained = LocalStore().find(exported, TrainedModel, TRAINING_FILE)
        if trained and trained.analysis:
            leaked[[leak.position for leak in trained.analysis.leaks]] = True
        rival, changes = self._rival(champion.number, leaked)
        if blocked := limits.blocks(changes):
            return Decision(False, blocked)
        if (exported / RESULTS_FILE).exists():
            results = read_results(result.task, exported / RESULTS_FILE)
        else:
            results = evaluate_export(exported, self._folder, self._records, {}, silent).results
        groups = self._index.column("group")[self._index.in_split("validation")]

        def load_reference() -> Rival | None:
            with suppress(TpulineError):  # One that was deleted must not stop every later run.
                return self._rival(champion.reference, leaked)[0] if champion.reference else None
            return None

        decision = Challenger(metric, limits, result, results, groups).decide(rival, load_reference)
        decision = decision._replace(drift=rival.drift)
        if changes and changes.by_example:
            return decision
        unknown = "Its records are gone, so examples that it was trained on could not be left out."
        return decision._replace(reason=f"{decision.reason} {unknown}")

    def _rival(self, number: int, leaked: np.ndarray) -> tuple[Rival, DataChanges | None]:
        export, data = self._registry.download(number), self._records
        diff = diff_with_version(
            self._registry, number, self._workspace, data, self._index, remember=True
        )
        nothing = np.zeros_like(leaked)
        changes, trained_on, added = diff or (None, nothing, nothing)
        renamed, cache = changes.renamed if changes else {}, self._workspace.feature_cache
        output = evaluate_export(export, self._folder, data, renamed, self._progress, cache)
        known = {renamed.get(name, name) for name in read_manifest(export, Export).classes}
        missing_classes, excluded = frozenset(data.classes) - known, trained_on | leaked
        drift = _drift(number, output.distances, added, excluded)
        rival = Rival(number, output.metrics, output.results, excluded, missing_classes, drift)
        return rival, changes


def _drift(
    version: int, distances: np.ndarray | None, added: np.ndarray, excluded: np.ndarray
) -> Drift | None:
    def summary(rows: np.ndarray) -> Distances | None:
        if distances is None or not len(values := distances[rows & ~excluded]):
            return None
        median, unfamiliar = round(float(np.median(values)), 3), int((values > UNFAMILIAR).sum())
        return Distances(images=len(values), median=median, unfamiliar=unfamiliar)

    new = summary(added)
    return Drift(version=version, known=summary(~added), new=new) if new else None


def run_task(
    limits: str, output: str, run_id: str, exported: Model, records: Dataset, artifact: Metrics
) -> bool:
    with step_context("gate", output, run_id) as step:
        spec = GateSpec.model_validate_json(limits)
        needed = MANIFEST, EVALUATION_FILE, RESULTS_FILE, TRAINING_FILE
        folder = step.store.download(step.folder(exported), needed)
        shards = download_records(step, step.folder(records), "validation")
        verdict = gate(folder, shards, spec, step.workspace, step.progress)
        step.store.write(step.run.verdict, verdict)
        artifact.uri = step.store.address(step.run.verdict)
        artifact.metadata.update(
            verdict.model_dump(include={"passed", "score", "champion_score"}, exclude_none=True)
        )
        step.record("done", "passed" if verdict.passed else "did not pass")
        return verdict.passed


@component
def gate_op(
    limits: str,
    output: str,
    run_id: str,
    exported: Input[Model],
    records: Input[Dataset],
    verdict: Output[Metrics],
) -> bool:
    """Compare the export with the minimum and the champion. The output is true on a pass."""
    from tpuline.components.gate import run_task

    return run_task(limits, output, run_id, exported, records, verdict)
