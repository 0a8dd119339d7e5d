from typing import Annotated

from typer import Option

from tpuline.cli import arguments
from tpuline.cli.arguments import Runner, read_spec
from tpuline.cli.terminal import Terminal


def run(
    terminal: Terminal,
    spec: arguments.Spec,
    overrides: arguments.Overrides = None,
    smoke: arguments.Smoke = False,
    detach: arguments.Detach = False,
    no_promote: Annotated[
        bool, Option("--no-promote", help="Train and compare, but leave the champion as it is.")
    ] = False,
    on: arguments.On = Runner.local,
    yes: arguments.Yes = False,
    wait: arguments.Wait = False,
    ignore: arguments.Ignore = None,
    examples: arguments.Examples = None,
) -> int:
    """Train a model, and promote it if it passes the gate.

    The steps are validate, convert, train, evaluate, export, gate and register.
    """
    from tpuline.cli.launch import LaunchOptions, launch

    options = LaunchOptions(spec, overrides, on, detach, yes, wait, ignore, examples)
    promote = smoke or not no_promote
    return launch(terminal, read_spec(spec, overrides), options, smoke=smoke, promote=promote)
