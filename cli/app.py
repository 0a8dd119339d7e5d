"""Assembles the `tpuline` command from the modules in `commands/`."""

import gc
import importlib
import io
import os
import signal
import sys
import warnings
from typing import Annotated

import typer

from tpuline import __version__
from tpuline.cli.commands import schedule
from tpuline.cli.invocation import CommandGroup, with_terminal
from tpuline.trainers.process import reduce_gc_work

# In the order of `--help`. Each is a module in `commands/`, with a function of the same name.
_COMMANDS = (
    *("init", "check", "convert", "predict", "compile", "schema", "demo", "run", "train"),
    *("evaluate", "serve", "mlperf", "plan", "models", "runs", "logs", "cancel", "promote"),
    *("rollback", "compare", "tune", "clean", "doctor", "upload", "build_images"),
    *("deploy", "undeploy"),
)

app = typer.Typer(
    cls=CommandGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in _COMMANDS:
    module = importlib.import_module(f"tpuline.cli.commands.{name}")
    settings = getattr(module, "CONTEXT_SETTINGS", None)
    app.command(context_settings=settings)(with_terminal(getattr(module, name)))
app.add_typer(schedule.app, name="schedule")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tpuline {__version__}")
        raise typer.Exit


@app.callback()
def tpuline(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Train, evaluate and export a model, as a short YAML file (the spec) describes.

    Start with `tpuline demo`, or with `tpuline init PATH` for your own data. A new model replaces
    the current one (the champion) only if it passes the gate, which compares the two.

    Exit status: 0 success, 1 failed, 2 invalid spec, data or argument, 3 model or data rejected.
    """


def main() -> None:
    # Treating SIGTERM as Ctrl-C lets a run stop its steps and write its report.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.filterwarnings("ignore", module="PIL")  # They name no file; findings do.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a letter of a class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ["PYTHONSAFEPATH"] = "1"  # No worker may import a `queue.py` of the working folder.
    gc.set_threshold(100_000)  # Scanning a dataset makes millions of objects, and no cycles.
    reduce_gc_work()
    app(prog_name="tpuline")
