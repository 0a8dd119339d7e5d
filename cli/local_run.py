"""Runs the pipeline on this machine for `run`, `demo` and `train`, and gives the exit status."""

import functools
from collections.abc import Callable
from pathlib import Path

from tpuline.cli.run_view import show_event, show_result
from tpuline.cli.terminal import Terminal, command_line, short_path
from tpuline.pipelines import background
from tpuline.specs import InvalidInputError, RunSpec
from tpuline.specs.results import EXIT_CODES, RunResult
from tpuline.specs.search_space import SearchSpace
from tpuline.storage.workspace import Workspace

# Copies a run's export elsewhere, and returns the paths of the copies.
CopyExport = Callable[[RunResult], list[str]]


def run_in_terminal(
    terminal: Terminal,
    spec: RunSpec,
    smoke: bool = False,
    promote: bool = True,
    copy_export: CopyExport | None = None,
    example: Path | None = None,
    on_start: Callable[[str], None] | None = None,
    search: SearchSpace | None = None,
) -> int:
    on_event = functools.partial(show_event, terminal)
    if spec.assists and not smoke:
        from tpuline.pipelines.worker_host import run_worker_host

        if on_start:
            on_start("")  # Only host 0 has a run, and so an id.
        run_worker_host(spec, on_event)
        reason = "This host has finished its part of training. Host 0 evaluates and exports."
        terminal.say(reason)
        terminal.emit({"outcome": "assisted", "reason": reason})
        return EXIT_CODES["assisted"]
    from tpuline.pipelines.local import RunInterrupt, run_local

    if spec.cloud and not smoke and not spec.train.tpu:
        terminal.say("Running on this machine. Add --on vertex to run on Vertex AI.", "dim")
    extra: dict[str, list[str]] = {}
    try:
        result = run_local(
            spec, on_event, smoke=smoke, promote=promote, search=search, on_start=on_start
        )
    except RunInterrupt as interrupt:
        result, extra = interrupt.result, {"findings": []}
    show_result(terminal, result, example)
    if copy_export:
        extra["copies"] = copy_export(result)
        show_copies(terminal, extra["copies"])
    terminal.emit({**result.model_dump(mode="json"), **extra})
    return EXIT_CODES[result.outcome]


def run_detached(
    terminal: Terminal,
    spec: RunSpec,
    spec_args: list[str],
    smoke: bool,
    promote: bool = True,
    copy_export: CopyExport | None = None,
    search: SearchSpace | None = None,
) -> int:
    """`spec_args` are the arguments with which `logs` and `cancel` find the run."""
    if smoke:
        raise InvalidInputError("--detach: a smoke test cannot run in the background. Remove it.")

    def work(on_start: Callable[[str], None]) -> int:
        return run_in_terminal(
            Terminal(False), spec, False, promote, copy_export, None, on_start, search
        )

    log = Workspace(Path(spec.output)).detached_log
    run_id = background.detach(work, log) or None
    reason = f"{f'Run {run_id}' if run_id else 'This host'} continues in the background."
    terminal.say(reason)
    follow, stop = command_line("logs", *spec_args, "--follow"), command_line("cancel", *spec_args)
    terminal.table({"follow": follow, "stop": stop} if run_id else {"log": short_path(log)})
    terminal.emit({"outcome": "submitted", "reason": reason, "run_id": run_id, "log": str(log)})
    return EXIT_CODES["submitted"]


def show_copies(terminal: Terminal, copies: list[str]) -> None:
    for path in copies:
        terminal.say(f"  copy    {short_path(path)}")
