"""Prints what a user sees before spending money on Vertex AI: checks, uploads and the plan."""

from pathlib import Path
from typing import TYPE_CHECKING

from tpuline.cli.dataset_view import show_findings
from tpuline.cli.terminal import Terminal, plain
from tpuline.cli.tf_logs import redirect_tf_logs
from tpuline.specs import RunSpec
from tpuline.specs.errors import join_some
from tpuline.specs.search_space import Search

if TYPE_CHECKING:
    from tpuline.pipelines.training_plan import Plan
    from tpuline.pipelines.vertex.check_result import Check
    from tpuline.pipelines.vertex.data_upload import Upload
    from tpuline.pipelines.vertex.submitting import Submission

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red", "not checked": "dim"}


def prepare_submission(
    terminal: Terminal,
    spec: RunSpec,
    spec_args: list[str],
    examples: int | None,
    ignore: list[str] | None,
    promote: bool = True,
    search: Search | None = None,
) -> "Submission":
    """Check and upload what the run needs, and print it all. Nothing is started yet."""
    from tpuline.pipelines.vertex.submitting import prepare

    with redirect_tf_logs(terminal):  # Checking a model function imports TensorFlow.
        submission = prepare(
            spec,
            examples=examples,
            ignore=ignore or (),
            spec_args=spec_args,
            base=Path(spec_args[0]).parent,
            promote=promote,
            search=search,
            progress=terminal.progress,
            notify=terminal.notify,
        )
    show_findings(terminal, submission.plan.findings)
    for check in submission.checks:
        if check.status in ("warning", "failed"):
            show_check(terminal, check)
    if unchecked := [check.name for check in submission.checks if check.status == "not checked"]:
        terminal.say(f"Not checked: {', '.join(unchecked)}. `tpuline doctor` says why.", "dim")
    show_upload(terminal, submission.upload)
    show_plan(terminal, submission.plan)
    return submission


def show_check(terminal: Terminal, check: "Check") -> None:
    status = plain(f"{check.status:<12}", _STYLES[check.status])
    terminal.say(plain(f"{check.name:<17}") + status + plain(check.detail))
    if check.fix:
        terminal.say(f"{'':<29}{check.fix}", "bold")


def show_upload(terminal: Terminal, upload: "Upload") -> None:
    if not upload.addresses:
        return
    size = f"{upload.files:,} files ({upload.bytes / 1e6:,.1f} MB)"
    terminal.say(f"Uploaded {size}; {upload.unchanged:,} were in the bucket already.")
    for uris, fate in (
        (upload.stale, "you deleted locally will be deleted from the bucket once you confirm"),
        (upload.foreign, "tpuline did not upload will stay in the bucket, and runs will read them"),
    ):
        if uris:
            terminal.say(f"{len(uris):,} files that {fate}: {join_some(uris, 3)}", "yellow")
    terminal.table({f"{key}:": address for key, address in upload.addresses.items()})


def show_plan(terminal: Terminal, plan: "Plan") -> None:
    topology = f", topology {plan.topology}" if plan.topology else ""
    classes = f" of {plan.classes:,} classes" if plan.classes else ""
    steps = f"{plan.steps:,} steps at batch size {plan.batch_size:,}"
    hardware = f"{plan.accelerator}{topology}: {plan.hardware.summary()}"
    rows: dict[str, object] = {
        "slice" if topology else "machine": hardware,
        "run": f"{steps}, on {plan.examples:,} examples{classes}",
        "compute": plan.flops_per_step and f"{plan.flops_per_step / 1e12:,.3g} TFLOPs per step",
        "time": plan.hours and f"{plan.hours:,.2g} hours of training (estimated)",
    }
    if estimate := plan.estimate:
        rate, hours = estimate.hourly and estimate.hourly.high, estimate.timeout_hours
        max_cost = f", or ${rate * hours:,.2f}" if rate else ""
        rows["cost"] = f"{estimate.per_run} per run (estimated)"
        rows["of which"] = "; ".join(f"{name} {usd}" for name, usd in estimate.parts.items())
        rows["timeout"] = f"training is stopped after {hours:,.3g} hours{max_cost}"
        if endpoint := estimate.endpoint_per_month:
            rows["endpoint"] = f"{endpoint} per month, until `tpuline undeploy`"
        if estimate.runs_a_month is not None:
            included = ", with the endpoint" if endpoint else ""
            rows["schedule"] = f"{estimate.per_month} per month{included}"
    terminal.table(rows)
    for note in (*(estimate.assumptions if estimate else ()), *plan.notes):
        terminal.say(f"  {note}", "dim")
    if plan.fits is False:
        terminal.error(plan.reason)
    else:
        terminal.say(plan.reason, "green" if plan.fits else "yellow")
