"""Lists a spec's runs and model versions, and changes its champion by hand."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tpuline.cloud.vertex.registry import VertexRegistry, open_registry
from tpuline.records.parallel import ordered_map
from tpuline.specs.changes import DataChanges
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.fields import FrozenModel
from tpuline.specs.manifests import Metrics, Version
from tpuline.specs.results import RunPlan
from tpuline.specs.settings import SettingChanges, spec_changes
from tpuline.storage import gcs
from tpuline.storage.registry import Registry
from tpuline.storage.workspace import SAVED_MODEL, RunFolder, Workspace


class RunEntry(FrozenModel):
    run_id: str
    outcome: str
    """A run's outcome, or `running`."""
    reason: str
    metrics: Metrics
    version: int | None
    report: str | None
    evaluated: int = 0
    """How many validation examples the metrics are of."""
    records: str | None = None
    """The key of its data. Metrics compare only between runs that have the same one."""
    settings: SettingChanges = {}
    """The spec's keys that differ from the run before, with both values."""
    data_changes: DataChanges | None = None
    """How its data differs from that of the champion of the time."""


class VersionEntry(FrozenModel):
    version: int
    run_id: str
    created: str
    metrics: Metrics
    export: str


class History(FrozenModel):
    runs: tuple[RunEntry, ...]
    versions: tuple[VersionEntry, ...]
    champion: int | None


def read_history(output: Path | Workspace) -> History:
    workspace, registry = Workspace.of(output), open_registry(output)
    champion = registry.champion()
    return History(
        runs=tuple(_with_changes(workspace.runs())),
        versions=tuple(_describe_version(registry, version) for version in registry.versions()),
        champion=champion.number if champion else None,
    )


def _with_changes(runs: Sequence[RunFolder]) -> Iterator[RunEntry]:
    def read(run: RunFolder) -> tuple[RunEntry, RunPlan | None, dict[str, Any] | None]:
        return describe_run(run), run.plan(), run.stored_spec()

    before: dict[str, Any] | None = None
    for entry, plan, spec in ordered_map(read, runs, gcs.CONNECTIONS):
        if plan and plan.search:  # It has many settings, and data of its own.
            yield entry
            continue
        settings = spec_changes(before, spec) if before and spec else {}
        yield entry.model_copy(update={"settings": settings, "records": plan and plan.records_key})
        before = spec or before


def _describe_version(registry: Registry, version: Version) -> VersionEntry:
    return VersionEntry(
        version=version.number,
        run_id=version.run_id,
        created=version.created,
        metrics=version.metrics,
        export=f"{registry.address(version.number)}/{SAVED_MODEL}" if version.model_digest else "",
    )


def rollback(output: Path | Workspace) -> VersionEntry:
    registry = open_registry(output)
    return _describe_version(registry, registry.rollback())


def promote(workspace: Workspace, target: str) -> VersionEntry:
    """Make `target` the champion, skipping the gate. It is a version's number or a run's id."""
    registry = open_registry(workspace)
    return _describe_version(registry, _promote(registry, workspace, target))


def register_again(workspace: Workspace, target: str) -> VersionEntry:
    """As `promote`, but as a new version on Vertex AI, with the latest serving image."""
    registry, number = open_registry(workspace), target.removeprefix("v")
    if not isinstance(registry, VertexRegistry) or not number.isdecimal():
        raise InvalidInputError("--register-again takes a version's number, and --on vertex.")
    return _describe_version(registry, registry.register_again(int(number)))


def _promote(registry: Registry, workspace: Workspace, target: str) -> Version:
    found = find_model(workspace, target)
    if isinstance(found, int):
        return registry.promote(found)
    plan = found.plan()
    assert plan
    return registry.register(found.store.download(found.export), found.id, plan.key)


def find_model(workspace: Workspace, target: str) -> int | RunFolder:
    """The version, or the run with an evaluated export, that a number or a run's id stands for."""
    run = next((run for run in workspace.runs() if run.id == target), None)
    if run is None:
        number = target.removeprefix("v")
        if not number.isdecimal():
            raise InvalidInputError(
                f"'{target}' is neither a version number nor a run in "
                f"{workspace.store.address(workspace.root)}. `tpuline runs` lists both."
            )
        return int(number)
    plan = run.plan()
    if plan and plan.same_as_version:
        return plan.same_as_version
    if plan and plan.same_as_rejected_run:
        run = workspace.run(plan.same_as_rejected_run)
    verdict = run.gate_verdict()
    if plan is None or verdict is None or verdict.score is None or not run.store.exists(run.export):
        advice = "`tpuline runs` lists the other runs."
        if plan and plan.search:
            advice = "It is a search: give its best overrides to `tpuline run`."
        elif plan and plan.blocked:
            advice = "Its data's changes stopped it. Run again with gate.data_changes=allow."
        raise InvalidInputError(f"Run {target} has no evaluated export. {advice}")
    return run


def describe_run(run: RunFolder) -> RunEntry:
    running = run.alive()  # Asked first, since a run writes its result before it ends.
    if result := run.result():
        return RunEntry(
            run_id=run.id,
            outcome=result.outcome,
            reason=result.reason,
            metrics=result.metrics,
            version=result.version,
            report=run.store.address(run.report),
            evaluated=result.evaluated,
            data_changes=result.data_changes,
        )
    return RunEntry(
        run_id=run.id,
        outcome="running" if running else "failed",
        reason=(running and _activity(run)) or run.state(),
        metrics={},
        version=None,
        report=None,
    )


def _activity(run: RunFolder) -> str:
    if event := run.progress():
        count = f"{event.done:,}/{event.total:,} {event.unit}"
        return f"{event.activity} {count}, {event.note}".rstrip(", ")
    return next((name for name, step in run.steps().items() if step.status == "running"), "")
