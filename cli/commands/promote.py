from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tpuline.cli.arguments import On, Overrides, Runner, Spec, read_spec
from tpuline.cli.commands.deploy import roll_out
from tpuline.cli.terminal import Terminal, short_path

if TYPE_CHECKING:
    from tpuline.pipelines.history import VersionEntry
    from tpuline.specs import RunSpec
    from tpuline.storage.workspace import Workspace


def promote(
    terminal: Terminal,
    spec: Spec,
    target: Annotated[str, Argument(metavar="VERSION", help="A version number, or a run's id.")],
    overrides: Overrides = None,
    on: On = Runner.local,
    register_again: Annotated[
        bool, Option("--register-again", help="Make a new version, with the latest serving image.")
    ] = False,
) -> None:
    """Make a version the champion, skipping the gate."""
    from tpuline.cli.workspace import open_workspace
    from tpuline.pipelines import history

    action = history.register_again if register_again else history.promote
    run_spec = read_spec(spec, overrides)
    with open_workspace(run_spec, on) as workspace:
        announce_champion(terminal, run_spec, workspace, action(workspace, target))


def announce_champion(
    terminal: Terminal, spec: "RunSpec", workspace: "Workspace", entry: "VersionEntry"
) -> None:
    """If the spec's endpoint is serving, its traffic moves to the new champion first."""
    serving: dict[str, object] = {}
    if workspace.vertex:
        from tpuline.pipelines.vertex.deployments import current_settings

        if current := current_settings(workspace):
            status = roll_out(terminal, workspace, entry.version, spec.deploy or current)
            serving = status.model_dump(mode="json")
        elif spec.deploy:
            terminal.say("Nothing is deployed. `tpuline deploy` starts the endpoint.", "yellow")
    terminal.say(f"Version {entry.version} is the champion: {short_path(entry.export)}")
    terminal.emit({"champion": entry.version, **entry.model_dump(mode="json"), **serving})
