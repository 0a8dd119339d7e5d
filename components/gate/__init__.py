"""Decides whether an export may become the champion. There is always a verdict, with a reason."""

from contextlib import suppress
from pathlib import Path

from kfp.dsl import Dataset, Input, Metrics, Model, Output

from tpuline.cloud.vertex.registry import open_registry
from tpuline.components.context import step_context
from tpuline.components.downloads import download_records
from tpuline.components.gate.matchup import Matchup
from tpuline.components.gate.rules import Challenger, Decision, Rival, below_floor
from tpuline.components.wrapping import component
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Evaluation, Export, Records, Verdict, Version
from tpuline.specs.progress import Progress, silent
from tpuline.specs.results import format_score
from tpuline.specs.run import GateSpec
from tpuline.specs.tasks import task_spec
from tpuline.storage.manifests import MANIFEST, read_manifest
from tpuline.storage.registry import Registry
from tpuline.storage.workspace import (
    ANCESTORS_FILE,
    EVALUATION_FILE,
    RESULTS_FILE,
    TRAINING_FILE,
    Workspace,
)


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
    registry, final = open_registry(output), True
    champion = registry.champion()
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
            match = Matchup(exported, records, Workspace.of(output), progress)
            decision = _against_champion(match, registry, champion, metric, limits)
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


def _against_champion(
    match: Matchup, registry: Registry, champion: Version, metric: str, limits: GateSpec
) -> Decision:
    rival, changes = match.rival(registry.download(champion.number), champion.number)
    if blocked := limits.blocks(changes):
        return Decision(False, blocked)

    def load_reference() -> Rival | None:
        with suppress(TpulineError):  # One that was deleted must not stop every later run.
            if number := champion.reference:
                return match.rival(registry.download(number), number)[0]
        return None

    challenger = Challenger(metric, limits, match.metrics, match.results(), match.groups)
    decision = challenger.decide(rival, load_reference)._replace(drift=rival.drift)
    if changes and changes.by_example:
        return decision
    unknown = "Its records are gone, so examples that it was trained on could not be left out."
    return decision._replace(reason=f"{decision.reason} {unknown}")


def run_task(
    limits: str, output: str, run_id: str, exported: Model, records: Dataset, artifact: Metrics
) -> bool:
    with step_context("gate", output, run_id) as step:
        spec = GateSpec.model_validate_json(limits)
        needed = MANIFEST, EVALUATION_FILE, RESULTS_FILE, TRAINING_FILE, ANCESTORS_FILE
        folder = step.store.download(step.folder(exported), needed)
        shards = download_records(step.store, step.folder(records), step.progress, "validation")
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
