"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import gc
import io
import json
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from tpuline import __version__
from tpuline.cli.terminal import Terminal, session

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Spec = Annotated[Path, typer.Argument(metavar="SPEC", help="The spec file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as train.epochs=10."),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON object; the rest goes to standard error.")
]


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
    """From images to a scored, exported model, through a Kubeflow pipeline.

    Exit status: 0 promoted or unchanged, 1 failed, 2 invalid spec or data, 3 rejected.
    """


@app.command()
def demo(
    overrides: Overrides = None,
    folder: Annotated[
        Path, typer.Option("--dir", help="Where the data, the spec and the output go.")
    ] = Path("tpuline-demo"),
    as_json: Json = False,
) -> None:
    """Run the whole pipeline on built-in handwritten digits."""
    with session(as_json) as terminal:
        from tpuline.pipelines.starter import prepare_demo

        spec = prepare_demo(folder)
        terminal.say(f"The demo's spec is {spec}.")
        _run(terminal, spec, overrides, example=folder / "digits" / "7" / "0007.png")


@app.command()
def init(
    path: Annotated[str, typer.Argument(metavar="PATH", help="The data, as data.source takes it.")],
    file: Annotated[
        Path | None, typer.Option("--output", "-o", help="The spec to write; else <name>.yaml.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Look at a dataset and write a commented spec for it."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.pipelines.starter import write_starter

        file, found = write_starter(path, file, force, terminal.progress)
        views.inventory(terminal, found.inventory)
        terminal.say(f"Wrote {file}. Next: {views.command('run', file)}")
        terminal.emit({"spec": str(file.absolute()), **views.inventory_json(found.inventory)})


@app.command()
def check(
    spec: Spec,
    overrides: Overrides = None,
    remember: Annotated[
        bool, typer.Option("--remember", help="Fill the cache, so that the next check is quick.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check the spec and every image, and look for duplicates and leaks."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.specs import load_spec

        loaded = load_spec(spec, overrides or ())
        from tpuline.pipelines.converting import check_spec

        inventory = check_spec(loaded, remember, terminal.progress)
        views.inventory(terminal, inventory)
        if as_json:
            terminal.emit(views.inventory_json(inventory))


@app.command()
def convert(
    spec: Spec,
    overrides: Overrides = None,
    bigtable: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Also fill bigtable://PROJECT/INSTANCE/TABLE."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check the data and write it as TFRecords."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.specs import load_spec

        loaded = load_spec(spec, overrides or ())
        from tpuline.pipelines.converting import convert_spec

        views.conversion(terminal, convert_spec(loaded, bigtable, terminal.progress))


@app.command()
def run(spec: Spec, overrides: Overrides = None, as_json: Json = False) -> None:
    """Validate, convert, train, evaluate, export, gate and register."""
    with session(as_json) as terminal:
        _run(terminal, spec, overrides)


def _run(
    terminal: Terminal, spec: Path, overrides: list[str] | None, example: Path | None = None
) -> None:
    from tpuline.cli import views
    from tpuline.pipelines.local import run_local
    from tpuline.specs import load_spec
    from tpuline.specs.results import EXIT_CODES

    loaded = load_spec(spec, overrides or ())
    if unused := [key for key in ("cloud", "schedule", "notify") if getattr(loaded, key)]:
        terminal.say(f"Running on this machine. Checked but not used: {', '.join(unused)}.", "dim")
    result = run_local(loaded, lambda event: views.event(terminal, event))
    views.result(terminal, result, example)
    terminal.emit(result.model_dump(mode="json"))
    raise typer.Exit(EXIT_CODES[result.outcome])


@app.command()
def predict(
    export: Annotated[
        Path, typer.Argument(metavar="EXPORT", help="An export; or a spec, for its champion.")
    ],
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Image files, or folders of them.")
    ],
    as_json: Json = False,
) -> None:
    """Classify images with an exported model."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.cli.chatter import diverted
        from tpuline.pipelines import prediction

        with diverted(terminal):
            predictions = prediction.predict(export, inputs, terminal.progress)
        views.predictions(terminal, predictions)
        terminal.emit({"predictions": [p.model_dump(mode="json") for p in predictions]})
        raise typer.Exit(2 if any(p.error for p in predictions) else 0)


@app.command(name="compile")
def compile_(
    spec: Spec,
    file: Annotated[Path, typer.Option("--output", "-o", help="The pipeline's YAML file.")],
    overrides: Overrides = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and fail if the file is stale.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write the Kubeflow pipeline as YAML, offline."""
    with session(as_json) as terminal:
        from tpuline.specs import InvalidInputError, load_spec

        loaded = load_spec(spec, overrides or (), anchor=False)
        if file.exists() and file.samefile(spec):
            raise InvalidInputError(f"{file} is the spec itself. Name another file with -o.")
        from tpuline.pipelines.compiler import check_pipeline, write_pipeline

        (check_pipeline if check else write_pipeline)(loaded, file)
        terminal.say(f"{file} is up to date." if check else f"Wrote {file}.")
        terminal.emit({"pipeline": str(file.absolute())})


@app.command()
def runs(spec: Spec, overrides: Overrides = None, as_json: Json = False) -> None:
    """List a spec's runs, its versions and its champion."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.pipelines.history import read_history

        history = read_history(_output(spec, overrides))
        views.history(terminal, history)
        terminal.emit(history.model_dump(mode="json"))


@app.command()
def promote(
    spec: Spec,
    target: Annotated[
        str, typer.Argument(metavar="VERSION", help="A version number, or a rejected run's id.")
    ],
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Make a version the champion, without the gate."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.pipelines import history

        views.champion(terminal, history.promote(_output(spec, overrides), target))


@app.command()
def rollback(spec: Spec, overrides: Overrides = None, as_json: Json = False) -> None:
    """Go back to the champion before this one."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.pipelines import history

        views.champion(terminal, history.rollback(_output(spec, overrides)))


def _output(spec: Path, overrides: list[str] | None) -> Path:
    from tpuline.specs import load_spec

    return Path(load_spec(spec, overrides or ()).output)


@app.command()
def schema(as_json: Json = False) -> None:
    """Print the spec's JSON Schema, for editors."""
    from tpuline.specs.schema import json_schema

    typer.echo(json.dumps(json_schema(), indent=2))


def main() -> None:
    # Ending like Ctrl-C lets a run stop its steps and write its report.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.filterwarnings("ignore", module="PIL")  # They name no file; findings do.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a letter of a class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ["PYTHONSAFEPATH"] = "1"  # No worker may import a `queue.py` of the working folder.
    gc.set_threshold(100_000)  # A survey makes millions of objects, and no cycles.
    app(prog_name="tpuline")
