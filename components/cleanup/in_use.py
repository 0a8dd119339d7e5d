"""Works out which of an output's runs, versions, models and records have to stay."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from tpuline.specs.automation import KeepSpec
from tpuline.specs.manifests import TrainedModel
from tpuline.storage import uris
from tpuline.storage.manifests import DamagedFileError, parse_manifest
from tpuline.storage.registry import Registry
from tpuline.storage.workspace import TRAINING_FILE, RunFolder


@dataclass
class InUse:
    runs: set[str] = field(default_factory=set)
    versions: set[int] = field(default_factory=set)
    models: set[str] = field(default_factory=set)
    records: set[str] = field(default_factory=set)
    searches: set[str] = field(default_factory=set)
    records_with_models: set[str] = field(default_factory=set)
    """Records whose every model stays, since a run may need any of them."""
    since: float = field(default_factory=time.time)
    """Cache entries stay if they were used after this time."""


def find_in_use(registry: Registry, keep: KeepSpec, runs: list[RunFolder], live: set[str]) -> InUse:
    """`runs` are all the runs, oldest first. `live` has the ids of those that are still going."""
    used = InUse(versions=registry.needed(keep.versions))
    recent = [run for run in runs if run in runs[-keep.runs :] or run.id in live]
    for run in recent:
        _add_run(used, run, run.id in live)
    for version in registry.versions():
        if version.number in used.versions:
            used.runs.add(version.run_id)  # It has the version's report and its mistakes.
    for export in registry.export_addresses(used.versions):
        with suppress(DamagedFileError, FileNotFoundError):
            uri = f"{export}/{TRAINING_FILE}"
            trained = parse_manifest(uris.read(uri), TrainedModel, uri)
            used.models.add(trained.key)
            used.records.add(trained.records_key)
    champions_runs = _champions_runs(registry, runs)
    used.runs |= {run.id for run in champions_runs}
    used.since = min([used.since, *_start_times([*recent[:1], *champions_runs])])
    return used


def _champions_runs(registry: Registry, runs: list[RunFolder]) -> list[RunFolder]:
    """The run that registered the champion, and the one that trained its model and so last needed
    the cached features."""
    champion = registry.champion()
    registering = [run for run in runs if champion and run.id == champion.run_id]
    plan = registering[0].plan() if registering else None
    if not (plan and plan.model_key):
        return registering
    first = next(run for run in runs if (other := run.plan()) and other.model_key == plan.model_key)
    return [first, *registering]


def _add_run(used: InUse, run: RunFolder, live: bool) -> None:
    used.runs.add(run.id)
    if (plan := run.plan()) is None:
        return
    used.records.add(plan.records_key)
    if plan.model_key:
        used.models.add(plan.model_key)
    if live or not (
        plan.model_key or plan.search
    ):  # A live run may continue from a shorter run's checkpoint.
        used.records_with_models.add(plan.records_key)
    if plan.same_as_rejected_run:
        used.runs.add(plan.same_as_rejected_run)
    if plan.search:
        used.searches.add(plan.search.key)
        plans = (trial.plan() for trial in run.trials())
        used.models |= {trial.model_key for trial in plans if trial and trial.model_key}
    if live:
        start = plan.recipe and plan.recipe.warm_start
        numbers = plan.champion, plan.same_as_version, start and start.version
        used.versions |= {number for number in numbers if number}


def _start_times(runs: Iterable[RunFolder]) -> list[float]:
    return [step.started for run in runs if (step := run.step("validate"))]
