"""Prints a run's steps as they end, and its result."""

import shlex
from pathlib import Path

from tpuline.cli.dataset_view import show_findings
from tpuline.cli.terminal import Terminal, command_line, plain, short_path
from tpuline.specs.events import Event
from tpuline.specs.progress import Notice, ProgressEvent
from tpuline.specs.results import RunResult, format_metrics
from tpuline.specs.vertex_context import browser_address

# By a step's status or a run's outcome.
COLOURS = {
    **dict.fromkeys(("done", "reused", "promoted", "unchanged", "evaluated", "rehearsed"), "green"),
    **{"tuned": "green", "rejected": "yellow", "failed": "red", "invalid": "red"},
}


def show_event(terminal: Terminal, event: Event) -> None:
    if isinstance(event, ProgressEvent):
        terminal.progress(event)
    elif isinstance(event, Notice):
        terminal.notify(event)
    elif event.status == "running":
        terminal.bars.wait(event.name)
    else:
        line = plain(f"{event.name:<9}")
        line.append(f"{event.status:<8}", COLOURS[event.status])
        line.append(f"{event.seconds:>6.1f} s  ", "dim")
        # A failure's cause comes with the result, after the findings that explain it.
        if event.status in ("done", "reused"):
            line.append(plain(event.summary))
        terminal.say(line)
        show_findings(terminal, event.findings)


def show_result(terminal: Terminal, run: RunResult, example: Path | None = None) -> None:
    """With an `example` input, it also suggests a `predict` command."""
    if run.outcome in ("failed", "invalid"):
        terminal.error(f"\n{run.outcome}: {run.reason}")
    else:
        outcome = plain(f"\n{run.outcome}", f"bold {COLOURS[run.outcome]}")
        terminal.say(outcome + plain(f": {run.reason}"))
    export = run.export and short_path(run.export)
    rows = {
        "best": run.best and shlex.join(run.best.arguments()),
        "scores": run.metrics and run.scores(),
        "method": next(iter(run.signatures.values()), None),
        "test": run.test_metrics and format_metrics(run.test_metrics),
        "export": export,
        "serving": run.serving(),
        "curves": run.training_logs and f"{short_path(run.training_logs)} (for TensorBoard)",
        "labels": run.suspect_labels
        and f"{short_path(run.suspect_labels)} (those that may be wrong)",
        "report": browser_address(short_path(run.report)),
        "console": run.console,
        "cost": run.cost_usd and f"{run.cost_usd} for the machines (estimated)",
        "log": run.outcome == "failed" and run.log and short_path(run.log),
        "try": example and export and command_line("predict", export, example),
    }
    terminal.table(rows)
    for notice in run.notices:
        terminal.say(f"  {notice}", "dim")
    show_notification_problems(terminal, run)


def show_notification_problems(terminal: Terminal, run: RunResult) -> None:
    for delivery in run.notifications:
        if delivery.detail:
            status = "sent" if delivery.sent else "not sent"
            terminal.say(f"  {delivery.channel} {status}: {delivery.detail}", "yellow")
