"""Leaves work running after the terminal, or the SSH connection, has gone."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from tpuline.specs.errors import InvalidInputError, TpulineError, explain

# It is called with a function through which to report its run's id, and gives an exit status.
Work = Callable[[Callable[[str], None]], int]


def detach(work: Work, log: Path) -> str:
    """Returns the run's id once it has one. A failure before then is raised here."""
    log.parent.mkdir(parents=True, exist_ok=True)
    ours, theirs = os.pipe()
    with log.open("ab") as file, open(ours) as answers:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        if os.fork() == 0:
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
            os._exit(_carry_on(work, theirs))
        os.close(theirs)
        kind, text = json.loads(answers.readline() or '["failed", ""]')
    if kind == "started":
        return str(text)
    raise (InvalidInputError if kind == "invalid" else TpulineError)(text or f"See {log}.")


def _carry_on(work: Work, pipe: int) -> int:
    answered = False

    def answer(kind: str, text: str) -> None:
        nonlocal answered
        if not answered:
            answered = True
            os.write(pipe, json.dumps([kind, text]).encode() + b"\n")

    try:
        return work(lambda run_id: answer("started", run_id))
    except (TpulineError, OSError, KeyboardInterrupt) as error:
        print(explain(error), file=sys.stderr)
        answer("invalid" if isinstance(error, InvalidInputError) else "failed", explain(error))
    except BaseException:  # Nothing may return into the caller's code, which is the parent's.
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
    return 1
