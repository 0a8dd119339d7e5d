from tpuline.cli.arguments import On, Overrides, Runner, Spec, read_spec
from tpuline.cli.terminal import Terminal, plain


def runs(
    terminal: Terminal, spec: Spec, overrides: Overrides = None, on: On = Runner.local
) -> None:
    """List a spec's runs, what changed in each, and its versions."""
    from tpuline.cli.run_view import COLOURS
    from tpuline.cli.workspace import open_workspace
    from tpuline.pipelines.history import read_history
    from tpuline.specs.errors import join_some
    from tpuline.specs.results import format_metrics
    from tpuline.specs.settings import format_change

    run_spec = read_spec(spec, overrides)
    with open_workspace(run_spec, on) as workspace:
        history = read_history(workspace)
    if history.runs or history.versions:
        terminal.say("Runs", "bold")
        records = None
        for run in history.runs:
            line = plain(f"  {run.run_id}  ")
            line.append(f"{run.outcome:<11}", COLOURS.get(run.outcome, ""))
            scores = run.metrics and f"{format_metrics(run.metrics)} on {run.evaluated:,}"
            detail = scores or run.reason.partition("\n")[0]
            line.append(plain(f"{detail}  version {run.version}" if run.version else detail))
            terminal.say(line)
            changes = [format_change(*change) for change in run.settings.items()]
            if records and run.records not in (None, records):
                data = run.data_changes
                counts = (
                    data and data.counts() and f": {data.counts()} since version {data.version}"
                )
                changes.insert(0, f"other data{counts or ''}")
            if changes:
                terminal.say(f"{'':>{len(run.run_id) + 4}}{join_some(changes, 6)}", "dim")
            records = run.records or records
        if len({run.records for run in history.runs if run.metrics}) > 1:
            advice = (
                "Scores on other data do not compare. `tpuline compare` uses the same examples."
            )
            terminal.say(advice, "dim")
        terminal.say("Versions" if history.versions else "No versions yet.", "bold")
        for entry in history.versions:
            mark = "  champion" if entry.version == history.champion else ""
            detail = entry.run_id and f"run {entry.run_id}  {format_metrics(entry.metrics)}"
            terminal.say(f"  {entry.version}  {detail or 'not registered by tpuline'}{mark}")
    else:
        terminal.say("No runs yet. `tpuline run` starts one.")
    if on == Runner.local and run_spec.cloud and run_spec.cloud.bucket:
        terminal.say("These are local runs. For the runs on Vertex AI, add --on vertex.", "dim")
    terminal.emit(history.model_dump(mode="json"))
