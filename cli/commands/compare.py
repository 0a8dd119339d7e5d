from typing import Annotated

from typer import Argument

from tpuline.cli.arguments import On, Overrides, Runner, Spec, read_spec
from tpuline.cli.terminal import Terminal


def compare(
    terminal: Terminal,
    spec: Spec,
    a: Annotated[str, Argument(metavar="A", help="A run's id, a version number, or champion.")],
    b: Annotated[str, Argument(metavar="B", help="Another. Both are tested on its examples.")],
    overrides: Overrides = None,
    on: On = Runner.local,
) -> None:
    """Show how two runs or versions differ, and which is better."""
    from tpuline.cli.tf_logs import redirect_tf_logs
    from tpuline.cli.workspace import open_workspace
    from tpuline.specs.errors import join_some
    from tpuline.specs.settings import format_change

    run_spec = read_spec(spec, overrides)
    with open_workspace(run_spec, on) as workspace, redirect_tf_logs(terminal):
        from tpuline.pipelines import comparison

        result = comparison.compare(workspace, a, b, run_spec.gate.metric, terminal.progress)
    terminal.say(f"From {result.a} to {result.b}", "bold")
    data = result.data_changes
    by_class = data and join_some(row.summary() for row in data.by_class if row.changed)
    counts = (
        data and f"{data.counts() or 'the same'} ({data.before:,} {data.unit}, then {data.after:,})"
    )
    rows = {
        "spec": ", ".join(format_change(*change) for change in result.settings.items()),
        "training": ", ".join(format_change(*change) for change in result.recipe.items())
        or "the same",
        "data": counts or "not known, since an export has no index of its examples",
        "classes": by_class,
    }
    terminal.table(rows)
    terminal.say(result.reason)
    terminal.emit(result.model_dump(mode="json"))
