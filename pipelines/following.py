"""Watches or stops a run that another process is doing, through the run's folder."""

import time
from collections.abc import Iterator
from pathlib import Path

from tpuline.cloud.workspace import RunFolder, Workspace
from tpuline.specs.errors import InvalidInputError, TpulineError
from tpuline.specs.events import Event
from tpuline.specs.progress import Notice
from tpuline.specs.results import SAVING_SECONDS

_POLL_SECONDS = 0.2


def find_run(output: Path, run_id: str | None) -> RunFolder:
    """The newest, unless one is named."""
    runs = Workspace(output).runs()
    if found := [run for run in runs if run_id in (None, run.id)]:
        return found[-1]
    raise InvalidInputError(
        f"{output} has no run '{run_id}'. `tpuline runs` lists them."
        if runs
        else f"{output} has no run yet. `tpuline run` starts one."
    )


def events(run: RunFolder, follow: bool) -> Iterator[Event]:
    """What has happened so far and, if it is to `follow`, all that happens until the run ends."""
    said: dict[str, int] = {}
    ended: set[str] = set()
    while True:
        alive = run.alive()
        for name, record in run.steps().items():
            yield from map(Notice, record.notices[said.get(name, 0) :])
            said[name] = len(record.notices)
            if record.status != "running" and name not in ended:
                ended.add(name)
                yield record
        if not (alive and follow):
            return
        if tick := run.tick():
            yield tick
        time.sleep(_POLL_SECONDS)


def log_text(run: RunFolder, follow: bool) -> Iterator[str]:
    """KFP's and the engines' own messages, a line at a time."""
    with run.log.open(errors="replace") as log:
        while True:
            alive = run.alive()
            yield from (line.rstrip("\n") for line in log)
            if not (alive and follow):
                return
            time.sleep(_POLL_SECONDS)


def cancel(run: RunFolder) -> None:
    """Returns once the run has saved and ended. It asks by a file, since process ids go stale."""
    if not run.alive():
        raise InvalidInputError(f"Run {run.id} is not running. `tpuline runs` lists the runs.")
    run.cancellation.touch()
    deadline = time.monotonic() + 2 * SAVING_SECONDS
    while run.alive():
        if time.monotonic() > deadline:
            raise TpulineError(f"Run {run.id} does not answer. Check whether it is suspended.")
        time.sleep(_POLL_SECONDS)
