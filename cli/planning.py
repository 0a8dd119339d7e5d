"""The commands that say what can be trained, and on what."""

from typing import Annotated

import typer

from tpuline.cli.arguments import Json, Overrides, Spec
from tpuline.cli.terminal import session


def plan(
    spec: Spec,
    overrides: Overrides = None,
    examples: Annotated[
        int | None,
        typer.Option(min=1, help="Plan for this many training examples, without reading the data."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compile the run for its TPU, offline, and say whether it fits and what it may cost."""
    with session(as_json) as terminal:
        from tpuline.cli import views
        from tpuline.cli.chatter import diverted
        from tpuline.pipelines import planning
        from tpuline.specs import load_spec
        from tpuline.specs.results import EXIT_CODES

        loaded = load_spec(spec, overrides or ())
        with diverted(terminal):
            made = planning.plan(
                loaded, examples, terminal.progress, lambda notice: views.event(terminal, notice)
            )
        rows = {
            "slice": f"{made.accelerator}, topology {made.topology}: {made.hardware.summary()}",
            "run": f"{made.steps:,} steps of {made.batch_size:,}, on {made.examples:,} examples "
            f"of {made.classes:,} classes",
            "compute": made.flops_per_step and f"{made.flops_per_step / 1e12:,.3g} TFLOPs a step",
            "time": made.hours and f"about {made.hours:,.2g} hours of steps, as an estimate",
            "cost": made.cost_usd and f"about ${made.cost_usd:,.2f} on demand, as an estimate",
        }
        views.table(terminal, rows)
        for note in made.notes:
            terminal.say(views.note(note))
        if made.fits is False:
            terminal.complain(made.reason)
        else:
            terminal.say(made.reason, "green" if made.fits else "yellow")
        terminal.emit(made.model_dump(mode="json"))
        raise typer.Exit(EXIT_CODES["invalid"] if made.fits is False else 0)


def models(as_json: Json = False) -> None:
    """List the networks that model.name takes."""
    with session(as_json) as terminal:
        from tpuline.specs.architectures import MODELS

        rows = [
            {"name": name, "image_size": model.image_size, "weights": model.weights}
            for name, model in MODELS.items()
        ]
        if not as_json:
            terminal.say(f"{'Name':<20}{'Size':>4}  Pretrained weights", "bold")
            for name, model in MODELS.items():
                terminal.say(f"{name:<20}{model.image_size:>4}  {model.weights or 'none'}")
        terminal.emit({"models": rows})
