"""Starts a run or a search where the command line says, and gives the exit status."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tpuline.cli.arguments import Runner, spec_arguments
from tpuline.cli.local_run import run_detached, run_in_terminal
from tpuline.cli.submission import prepare_submission
from tpuline.cli.terminal import Terminal, command_line
from tpuline.specs import InvalidInputError, RunSpec
from tpuline.specs.search_space import Search

if TYPE_CHECKING:
    from tpuline.pipelines.vertex.submitting import Submission

# The overrides that decide where a run is kept, which `logs` and `cancel` therefore need too.
_LOCAL_KEYS = ("output=", "name=")
_VERTEX_KEYS = ("name=", "cloud=", "cloud.project=", "cloud.region=", "cloud.bucket=")


class LaunchOptions(NamedTuple):
    """The arguments that `run` and `tune` share."""

    spec: Path
    overrides: list[str] | None
    on: Runner
    detach: bool
    yes: bool
    wait: bool
    ignore: list[str] | None
    examples: int | None


def launch(
    terminal: Terminal,
    spec: RunSpec,
    options: LaunchOptions,
    *,
    smoke: bool = False,
    promote: bool = True,
    search: Search | None = None,
) -> int:
    path, overrides, on, detach, yes, wait, ignore, examples = options
    if wait and detach:
        raise InvalidInputError("--wait and --detach are opposites. Remove one.")
    if on == Runner.local:
        if ignore or examples:
            raise InvalidInputError("--ignore and --examples are for Vertex AI. Add --on vertex.")
        space = search.space if search else None
        if detach:
            spec_args = spec_arguments(path, overrides, *_LOCAL_KEYS)
            return run_detached(terminal, spec, spec_args, smoke, promote, search=space)
        return run_in_terminal(terminal, spec, smoke, promote, search=space)
    if smoke:
        raise InvalidInputError("--smoke: a smoke test runs on this machine. Remove --on vertex.")
    spec_args = spec_arguments(path, overrides)
    submission = prepare_submission(terminal, spec, spec_args, examples, ignore, promote, search)
    if not yes:
        work = "search" if search else "run"
        terminal.confirm(submission.question(f"Start the {work}"))
    return _submit(terminal, spec, submission, spec_arguments(path, overrides, *_VERTEX_KEYS), wait)


def _submit(
    terminal: Terminal, spec: RunSpec, submission: "Submission", spec_args: list[str], wait: bool
) -> int:
    from tpuline.cli.run_view import show_event, show_result
    from tpuline.cloud.vertex import pipeline_jobs
    from tpuline.pipelines import run_events
    from tpuline.pipelines.vertex.runs import cloud_output
    from tpuline.specs import TpulineError
    from tpuline.specs.results import EXIT_CODES

    run_id = submission.start()
    console, reason = pipeline_jobs.console(submission.vertex, run_id), f"Submitted run {run_id}."
    terminal.say(reason, "bold")
    run_args = (spec_args[0], run_id, *spec_args[1:], "--on", "vertex")
    follow, stop = command_line("logs", *run_args, "--follow"), command_line("cancel", *run_args)
    terminal.table({"console": console, "follow": not wait and follow, "stop": stop})
    extra = submission.plan.model_dump(mode="json", include={"estimate"})
    extra["upload"] = submission.upload.model_dump(mode="json")
    submitted = {"outcome": "submitted", "reason": reason, "run_id": run_id, "console": console}
    if not wait:
        terminal.emit({**submitted, **extra})
        return EXIT_CODES["submitted"]
    try:
        with cloud_output(submission.vertex) as workspace:
            cloud_run = workspace.submitted_run(run_id)
            for event in run_events.events(cloud_run, follow=True):
                show_event(terminal, event)
            result = cloud_run.final_result(spec)
    except (KeyboardInterrupt, TpulineError) as error:
        cause = f" ({error})" if isinstance(error, TpulineError) else ""
        reason = f"Stopped waiting{cause}. The run continues; follow it with: {follow}"
        terminal.error(reason)
        terminal.emit({**submitted, "reason": reason, **extra})
        return EXIT_CODES["failed"]
    show_result(terminal, result)
    terminal.emit({**result.model_dump(mode="json"), **extra})
    return EXIT_CODES[result.outcome]
