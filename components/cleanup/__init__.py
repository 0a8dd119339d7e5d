"""Removes the runs, versions, models, records and cache entries that `keep` does not cover.

Every removal leaves an output that works, so a cleaning may be killed at any point.
"""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tpuline.cloud.vertex import pipeline_jobs
from tpuline.cloud.vertex.registry import open_registry
from tpuline.components.cleanup.caches import forget_old_images, stale_entries
from tpuline.components.cleanup.in_use import InUse, find_in_use
from tpuline.components.cleanup.live_runs import all_runs, live_run_ids
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import CheckpointInfo
from tpuline.specs.retention import Cleaning, Retention
from tpuline.specs.run import is_inside
from tpuline.storage import removal, uris
from tpuline.storage.digests import is_key
from tpuline.storage.workspace import SEARCHES, TRAINING_FILE, RunFolder, Workspace, is_locked


class _Item(NamedTuple):
    kind: str
    address: str
    remove: Callable[[], None] | None = None
    """Unset: the address is simply deleted."""


def clean(
    workspace: Workspace, retention: Retention, *, dry_run: bool = False, own_run: str = ""
) -> Cleaning:
    """Remove what is old, or with `dry_run` only list it. `own_run` is the run that is calling."""
    with ExitStack() as stack:
        busy = False
        if not (workspace.vertex or own_run or dry_run) and workspace.root.exists():
            try:
                stack.enter_context(workspace.exclusive())
            except TpulineError:
                busy = True
        runs = all_runs(workspace)
        live = live_run_ids(workspace, runs) - {own_run}
        if (busy and not live) or any(workspace.run(name).plan() is None for name in live):
            raise TpulineError(
                "Another run is still reading its data, so what it needs is not known yet. Nothing "
                "was removed; clean again later."
            )
        used = find_in_use(open_registry(workspace), retention.keep, runs, live)
        items = [
            item
            for item in _find_old(workspace, retention, used, runs, bool(live))
            if not any(is_inside(path, item.address) for path in retention.inputs)
        ]
        sizes = removal.freed_bytes(item.address for item in items)
        if not dry_run:
            _remove(workspace, retention, items, used, {*live, own_run})
    return Cleaning.of([(i.kind, i.address, n) for i, n in zip(items, sizes, strict=True)], dry_run)


def _remove(
    workspace: Workspace, retention: Retention, items: list[_Item], used: InUse, known: set[str]
) -> None:
    if len(known) == 1:  # No other run is using the cache.
        records = [os.path.basename(item.address) for item in items if item.kind == "records"]
        forget_old_images(workspace, retention.max_side, records, used.records)
    for item in items:
        # In a bucket, nothing keeps a new run from starting, and from reusing what is listed here.
        if workspace.vertex and item.kind in ("version", "model", "records"):
            jobs = pipeline_jobs.list_all(workspace.vertex)
            if any(job.alive and job.id not in known for job in jobs):
                raise TpulineError("A run has started, so cleaning stopped. Clean again later.")
        (item.remove or functools.partial(removal.remove, item.address, workspace.trash))()
    removal.empty_trash(workspace.trash)


def _find_old(
    workspace: Workspace, retention: Retention, used: InUse, runs: list[RunFolder], live: bool
) -> Iterator[_Item]:
    address, registry = workspace.store.address, open_registry(workspace)
    for number in registry.removable(used.versions):
        remove = functools.partial(registry.remove, number, workspace.trash)
        yield _Item("version", registry.address(number), remove)
    for run in runs:
        if run.id not in used.runs:
            yield _Item("run", address(run.path), functools.partial(_remove_run, workspace, run))
    for key in _unused(workspace, SEARCHES, used.searches):
        yield _Item("search", address(workspace.search(key)))

    newest = max((step.started for run in runs[-1:] for step in run.steps().values()), default=0)
    models = []
    for key in _unused(workspace, "models", used.models):
        folder = workspace.model(key)
        info = workspace.store.find_intact(folder / "checkpoints", CheckpointInfo, TRAINING_FILE)
        if is_locked(folder / ".lock") or _made_by_hand(workspace, folder, newest):
            used.records |= {info.records_key} if info else set()
        elif not (info and info.records_key in used.records_with_models):
            models.append(key)
            yield _Item("model", address(folder))
    for key in _unused(workspace, "records", used.records):
        if not _made_by_hand(workspace, workspace.records(key), newest):
            if (journal := workspace.shard_journal(key)).exists():
                yield _Item("cache", str(journal))
            yield _Item("records", address(workspace.records(key)))

    for name in uris.contents(address(workspace.claims))[1]:
        if name.startswith("job-") and name.split("-")[1] in models:
            yield _Item("cache", address(workspace.claims / name))
    if not live:
        for entry in stale_entries(workspace, retention.max_side, used.since):
            yield _Item("cache", entry)
        if workspace.smoke_test.exists():
            yield _Item("run", str(workspace.smoke_test))


def _unused(workspace: Workspace, folder: str, used: set[str]) -> list[str]:
    keys, _ = uris.contents(workspace.store.address(workspace.root / folder))
    return [key for key in keys if key not in used and is_key(key)]


def _made_by_hand(workspace: Workspace, folder: Path, newest_run: float) -> bool:
    """True if `convert` or a Python program wrote `folder` after the newest run."""
    return not workspace.vertex and folder.stat().st_mtime > newest_run


def _remove_run(workspace: Workspace, run: RunFolder) -> None:
    if workspace.vertex:
        pipeline_jobs.delete(workspace.vertex, run.id)
        files = f"{workspace.vertex.home}/kfp"  # Vertex AI puts a folder for the project in it.
        for folder in (files, *(f"{files}/{name}" for name in uris.contents(files)[0])):
            if run.id in uris.contents(folder)[0]:
                removal.remove(f"{folder}/{run.id}", workspace.trash)
    removal.remove(run.store.address(run.path), workspace.trash)
