"""The commands that follow runs and move the champion."""

from pathlib import Path
from typing import Annotated

import typer

from tpuline.cli.arguments import Json, Overrides, Spec
from tpuline.cli.terminal import session

RunAndOverrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RUN] [KEY=VALUE]...", help="A run's id, else the newest; overrides."),
]


def logs(
    spec: Spec,
    words: RunAndOverrides = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Stay until it ends.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="KFP's and the engine's messages.")] = False,
    as_json: Json = False,
) -> None:
    """Show how far a run has come."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.pipelines import following
        from tpuline.pipelines.history import describe_run
        from tpuline.specs.results import StepSummary

        run = following.find_run(*_output_and_run(spec, words))
        if raw:
            for line in following.log_text(run, follow):
                terminal.say(line)
        else:
            for event in following.events(run, follow):
                views.event(terminal, event)
            views.standing(terminal, describe_run(run), run.result())
        shown = set(StepSummary.model_fields)
        steps = [record.model_dump(mode="json", include=shown) for record in run.steps().values()]
        entry = describe_run(run).model_dump(mode="json")
        terminal.emit({**entry, "timeline": steps, "log": str(run.log)})


def cancel(spec: Spec, words: RunAndOverrides = None, as_json: Json = False) -> None:
    """Stop a run. Training saves first, so the same command resumes it."""
    with session(as_json) as terminal:
        from tpuline.pipelines import following
        from tpuline.pipelines.history import describe_run

        run = following.find_run(*_output_and_run(spec, words))
        terminal.bars.wait("stopping")
        following.cancel(run)
        entry = describe_run(run)
        terminal.say(f"Run {run.id} has stopped. {entry.reason}")
        terminal.emit(entry.model_dump(mode="json"))


def _output_and_run(spec: Path, words: list[str] | None) -> tuple[Path, str | None]:
    if words and "=" not in words[0]:
        return _output(spec, words[1:]), words[0]
    return _output(spec, words), None


def runs(spec: Spec, overrides: Overrides = None, as_json: Json = False) -> None:
    """List a spec's runs, its versions and its champion."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.pipelines.history import read_history

        history = read_history(_output(spec, overrides))
        views.history(terminal, history)
        terminal.emit(history.model_dump(mode="json"))


def promote(
    spec: Spec,
    target: Annotated[
        str, typer.Argument(metavar="VERSION", help="A version number, or a rejected run's id.")
    ],
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Make a version the champion, without the gate."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.pipelines import history

        views.champion(terminal, history.promote(_output(spec, overrides), target))


def rollback(spec: Spec, overrides: Overrides = None, as_json: Json = False) -> None:
    """Go back to the champion before this one."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.pipelines import history

        views.champion(terminal, history.rollback(_output(spec, overrides)))


def _output(spec: Path, overrides: list[str] | None) -> Path:
    from tpuline.specs import load_spec

    return Path(load_spec(spec, overrides or ()).output)
