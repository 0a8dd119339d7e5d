from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tpuline.cli.arguments import Examples, Ignore, Overrides, Spec, Yes, read_spec, spec_arguments
from tpuline.cli.invocation import with_terminal
from tpuline.cli.terminal import Terminal

if TYPE_CHECKING:
    from tpuline.cloud.vertex.schedules import Schedule
    from tpuline.specs.vertex_context import VertexContext


def apply(
    terminal: Terminal,
    spec: Spec,
    overrides: Overrides = None,
    yes: Yes = False,
    ignore: Ignore = None,
    examples: Examples = None,
) -> None:
    """Create or update the spec's schedule."""
    run_spec, spec_args = read_spec(spec, overrides), spec_arguments(spec, overrides)
    from tpuline.cli.submission import prepare_submission
    from tpuline.cloud.vertex import schedules
    from tpuline.pipelines.vertex.submitting import next_times, require_schedulable

    when = require_schedulable(run_spec, spec_args)
    submission = prepare_submission(terminal, run_spec, spec_args, examples, ignore)
    terminal.say(f'"{when.cron}" in {when.timezone} runs next at:', "bold")
    times = next_times(when)
    for time in times:
        terminal.say(f"  {time:%a %Y-%m-%d %H:%M %Z}")
    if not yes:
        terminal.confirm(submission.question("Schedule it"))
    schedule, created = schedules.apply(submission.vertex, when, submission.pipeline)
    terminal.say("Created the schedule." if created else "Updated the schedule.", "bold")
    if schedule.state == "paused":
        terminal.say("It stays paused until `tpuline schedule resume`.", "yellow")
    extra = {"created": created, "next_times": [time.isoformat() for time in times]}
    _show(terminal, schedule, **extra, **submission.plan.model_dump(include={"estimate"}))


def list_(terminal: Terminal, spec: Spec, overrides: Overrides = None) -> None:
    """List tpuline's schedules in the spec's project and region."""
    from tpuline.cloud.vertex.schedules import list_all

    schedules = list_all(_vertex_context(spec, overrides))
    lines = "\n".join(map(_summary, schedules))
    terminal.say(lines or "No schedules yet. `tpuline schedule apply` creates one.")
    terminal.emit({"schedules": [schedule.model_dump() for schedule in schedules]})


def pause(terminal: Terminal, spec: Spec, overrides: Overrides = None) -> None:
    """Pause the schedule. A run that has started continues."""
    from tpuline.cloud.vertex import schedules

    _show(terminal, schedules.set_active(_vertex_context(spec, overrides), on=False))


def resume(terminal: Terminal, spec: Spec, overrides: Overrides = None) -> None:
    """Resume a paused schedule. Runs that were missed are skipped."""
    from tpuline.cloud.vertex import schedules

    _show(terminal, schedules.set_active(_vertex_context(spec, overrides), on=True))


def delete(terminal: Terminal, spec: Spec, overrides: Overrides = None) -> None:
    """Delete the schedule. Its runs and models stay."""
    from tpuline.cloud.vertex import schedules

    _show(terminal, schedules.delete(_vertex_context(spec, overrides)))


def _vertex_context(spec: Path, overrides: list[str] | None) -> "VertexContext":
    from tpuline.pipelines.vertex.cloud_spec import base_context

    return base_context(read_spec(spec, overrides))


def _summary(schedule: "Schedule") -> str:
    cron = f'"{schedule.cron}" in {schedule.timezone}'
    next_run = f", next at {schedule.next_run}" if schedule.next_run else ""
    return f"{schedule.name}: {schedule.state}, {cron}, {schedule.runs:,} runs so far{next_run}"


def _show(terminal: Terminal, schedule: "Schedule", **extra: object) -> None:
    terminal.say(_summary(schedule))
    terminal.emit({**schedule.model_dump(), **extra})


app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Retrain on a schedule, on Vertex AI."
)
for command in (apply, list_, pause, resume, delete):
    app.command(command.__name__.rstrip("_"))(with_terminal(command))
