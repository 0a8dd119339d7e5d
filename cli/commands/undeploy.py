from tpuline.cli.arguments import Overrides, Runner, Spec, Yes, read_spec
from tpuline.cli.terminal import Terminal


def undeploy(terminal: Terminal, spec: Spec, overrides: Overrides = None, yes: Yes = False) -> None:
    """Stop serving on Vertex AI. The endpoint then costs nothing."""
    run_spec = read_spec(spec, overrides)
    from tpuline.cli.workspace import open_workspace
    from tpuline.pipelines.vertex import deployments

    with open_workspace(run_spec, Runner.vertex) as workspace:
        if not yes and deployments.current_settings(workspace):
            terminal.confirm("Every request to the endpoint will fail. Undeploy?", "undeployed")
        status = deployments.undeploy(workspace, terminal.notify)
    terminal.say("Nothing is deployed.")
    if run_spec.deploy:
        terminal.say("While the spec has `deploy`, a run deploys each new champion.", "yellow")
    terminal.emit(status.model_dump(mode="json"))
