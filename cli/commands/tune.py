from tpuline.cli import arguments
from tpuline.cli.arguments import Runner
from tpuline.cli.terminal import Terminal


def tune(
    terminal: Terminal,
    spec: arguments.Spec,
    overrides: arguments.Overrides = None,
    detach: arguments.Detach = False,
    on: arguments.On = Runner.local,
    yes: arguments.Yes = False,
    wait: arguments.Wait = False,
    ignore: arguments.Ignore = None,
    examples: arguments.Examples = None,
) -> int:
    """Search for better settings. Nothing is promoted.

    Trials are judged on a part of the training split. Run it again to resume a search that was
    stopped, or with a higher tune.trials to extend it.
    """
    from tpuline.cli.launch import LaunchOptions, launch
    from tpuline.specs.search_space import load_search

    search = load_search(spec, overrides or ())
    options = LaunchOptions(spec, overrides, on, detach, yes, wait, ignore, examples)
    return launch(terminal, search.spec, options, search=search)
