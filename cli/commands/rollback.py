from tpuline.cli.arguments import On, Overrides, Runner, Spec, read_spec
from tpuline.cli.commands.promote import announce_champion
from tpuline.cli.terminal import Terminal


def rollback(
    terminal: Terminal, spec: Spec, overrides: Overrides = None, on: On = Runner.local
) -> None:
    """Go back to the previous champion."""
    from tpuline.cli.workspace import open_workspace
    from tpuline.pipelines import history

    run_spec = read_spec(spec, overrides)
    with open_workspace(run_spec, on) as workspace:
        announce_champion(terminal, run_spec, workspace, history.rollback(workspace))
