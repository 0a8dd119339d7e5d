from typing import Annotated

from typer import Option

from tpuline.cli.arguments import On, Overrides, Runner, Spec, read_spec
from tpuline.cli.terminal import Terminal, short_path


def clean(
    terminal: Terminal,
    spec: Spec,
    overrides: Overrides = None,
    on: On = Runner.local,
    yes: Annotated[bool, Option("--yes", "-y", help="Remove what is listed.")] = False,
) -> None:
    """List the old runs, models, records and cache entries. With --yes, remove them.

    The spec's `keep` says how many runs and versions stay. The champion and whatever a rollback,
    the gate or a live run needs always stay.
    """
    from tpuline.cli.workspace import open_workspace
    from tpuline.components import cleanup
    from tpuline.specs.retention import Retention

    run_spec = read_spec(spec, overrides)
    retention = Retention.of(run_spec)
    with open_workspace(run_spec, on) as workspace:
        cleaning = cleanup.clean(workspace, retention, dry_run=not yes)
    for address, size in zip(cleaning.removed, cleaning.sizes, strict=True):
        place = address if "://" in address else short_path(address)
        terminal.say(f"{size / 1e6:>10,.1f} MB  {place}")
    terminal.say(cleaning.summary, "bold")
    limits = f"keep.runs is {retention.keep.runs}, and keep.versions {retention.keep.versions}."
    advice = " Add --yes to remove them." if cleaning.removed and not yes else ""
    terminal.say(limits + advice, "dim")
    terminal.emit(cleaning.model_dump(mode="json"))
