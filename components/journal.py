"""How a step records its own start, progress and end.

KFP's final status names the task that failed but not why, so the cause is written down here.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tpuline.cloud.workspace import Workspace
from tpuline.components.wrapping import decode_path
from tpuline.specs.errors import Finding, InvalidInputError, explain, printable
from tpuline.specs.events import EVENT, EVENTS_VARIABLE, Event
from tpuline.specs.progress import Notice, Tick
from tpuline.specs.results import StepRecord, StepStatus

_TICK_SECONDS = 0.1


class Step:
    def __init__(self, name: str, output: str, run_id: str) -> None:
        self.output = decode_path(output)
        self.run = Workspace(self.output).run(run_id)
        self._name = name
        self._started = time.time()
        self._ticked = 0.0
        self._notices: list[str] = []

    def progress(self, tick: Tick) -> None:
        now = time.monotonic()
        if tick.done == tick.total or now - self._ticked >= _TICK_SECONDS:
            self._ticked = now
            _announce(tick)

    def notify(self, notice: Notice) -> None:
        self._notices.append(printable(notice.text))
        _announce(Notice(self._notices[-1]))
        self.record("running", "")

    def record(self, status: StepStatus, summary: str, findings: Sequence[Finding] = ()) -> None:
        record = StepRecord(
            name=self._name,
            status=status,
            started=self._started,
            seconds=round(time.time() - self._started, 2),
            summary=summary,
            notices=tuple(self._notices),
            findings=tuple(findings),
            process=os.getpid(),
        )
        self.run.write_step(record)
        _announce(record)


@contextmanager
def recorded(name: str, output: str, run_id: str) -> Iterator[Step]:
    step = Step(name, output, run_id)
    step.record("running", "")
    try:
        yield step
    except InvalidInputError as error:
        step.record("invalid", explain(error), error.findings)
        raise
    except Exception as error:
        step.record("failed", explain(error))
        raise


def _announce(event: Event) -> None:
    if path := os.environ.get(EVENTS_VARIABLE):
        with open(path, "ab") as file:
            file.write(EVENT.dump_json(event) + b"\n")
