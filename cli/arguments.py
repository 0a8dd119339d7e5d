"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Spec = Annotated[Path, typer.Argument(metavar="SPEC", help="The spec file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as train.epochs=10."),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON object; the rest goes to standard error.")
]
Smoke = Annotated[
    bool, typer.Option("--smoke", help="Rehearse every step in miniature, on four CPU devices.")
]
Detach = Annotated[
    bool, typer.Option("--detach", help="Keep running after this terminal has closed.")
]
