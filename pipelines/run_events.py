"""Follows a run in another process, or on Vertex AI, by reading the run's folder."""

import time
from collections.abc import Iterator

from tpuline.components.trials import trial_notice
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.events import Event
from tpuline.specs.progress import Notice
from tpuline.storage.workspace import RunFolder, Workspace


def find_run(output: Workspace, run_id: str | None, prefer_alive: bool = False) -> RunFolder:
    """The named run, or else the newest. `prefer_alive` picks the newest that is still running."""
    runs, place = output.runs(), output.store.address(output.root)
    if matches := [run for run in runs if run_id in (None, run.id)]:
        alive = (run for run in reversed(matches) if prefer_alive and run.alive())
        return next(alive, matches[-1])
    raise InvalidInputError(
        f"{place} has no run '{run_id}'. `tpuline runs` lists them."
        if runs
        else f"{place} has no run yet. `tpuline run` starts one."
    )


def events(run: RunFolder, follow: bool) -> Iterator[Event]:
    """The run's events so far. With `follow`, also those that come until the run ends."""
    notices_shown: dict[str, int] = {}
    ended: dict[str, str] = {}
    while True:
        alive = run.alive()
        for name, record in run.steps().items():
            yield from map(Notice, record.notices[notices_shown.get(name, 0) :])
            notices_shown[name] = len(record.notices)
            if record.status not in ("running", ended.get(name)):  # Vertex AI tries a step again.
                ended[name] = record.status
                yield record
        trials = run.trials()
        for trial in (trial for trial in trials if trial.id not in ended):
            for notice in filter(None, (trial_notice(trial, s) for s in trial.steps().values())):
                ended[trial.id] = notice.text
                yield notice
        if not (alive and follow):
            return
        active = [trial for trial in trials if trial.id not in ended]
        if progress := (active[0] if active else run).progress():
            yield progress
        time.sleep(run.poll_seconds)
