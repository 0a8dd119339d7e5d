from typing import TYPE_CHECKING

from tpuline.cli.arguments import Overrides, Runner, Spec, Yes, read_spec
from tpuline.cli.terminal import Terminal

if TYPE_CHECKING:
    from tpuline.specs.deploy import DeploySpec, EndpointStatus
    from tpuline.storage.workspace import Workspace


def deploy(terminal: Terminal, spec: Spec, overrides: Overrides = None, yes: Yes = False) -> None:
    """Put the cloud's champion on a Vertex AI endpoint."""
    run_spec = read_spec(spec, overrides)
    from tpuline.cli.workspace import open_workspace
    from tpuline.pipelines.vertex import deployments
    from tpuline.specs.costs import endpoint_cost
    from tpuline.specs.deploy import DeploySpec

    with open_workspace(run_spec, Runner.vertex) as workspace:
        assert workspace.vertex
        number = deployments.require_champion(workspace)
        settings = run_spec.deploy or deployments.current_settings(workspace) or DeploySpec()
        cost = endpoint_cost(workspace.vertex.cloud, settings)
        terminal.say(f"{settings.machine} costs {cost} a month, until `tpuline undeploy`.")
        if not yes:
            project = workspace.vertex.project
            terminal.confirm(f"Deploy version {number} in the project {project}?", "deployed")
        status = roll_out(terminal, workspace, number, settings)
    if not run_spec.deploy:
        terminal.say("The spec has no `deploy` section, so runs will not deploy.", "yellow")
    terminal.emit({**status.model_dump(mode="json"), "cost_usd_a_month": cost.model_dump()})


def roll_out(
    terminal: Terminal, workspace: "Workspace", number: int, settings: "DeploySpec"
) -> "EndpointStatus":
    from tpuline.cli.tf_logs import redirect_tf_logs
    from tpuline.pipelines.vertex import deployments

    with redirect_tf_logs(terminal):
        status = deployments.deploy(workspace, number, settings, terminal.progress, terminal.notify)
    terminal.table({"endpoint": status.endpoint, "url": status.url})
    return status
