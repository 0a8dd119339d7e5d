"""The arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from tpuline.specs import RunSpec


class Runner(StrEnum):
    local = "local"
    vertex = "vertex"


Spec = Annotated[Path, Argument(metavar="SPEC", help="The spec file.")]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Changes to the spec, such as train.epochs=10."),
]
RunAndOverrides = Annotated[
    list[str] | None,
    Argument(metavar="[RUN] [KEY=VALUE]...", help="A run's id (default: the newest); overrides."),
]
EXPORT_HELP = "An exported model's folder, local or gs://. A spec stands for its champion."
Smoke = Annotated[
    bool, Option("--smoke", help="Smoke test: try every step on a few examples, on the CPU.")
]
Detach = Annotated[bool, Option("--detach", help="Run in the background, even after you log out.")]
Wait = Annotated[bool, Option("--wait", help="On Vertex AI, wait for the run to end.")]
On = Annotated[Runner, Option("--on", help="This machine, or Vertex AI.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before spending money or deleting.")]
Ignore = Annotated[
    list[str] | None, Option(metavar="CHECK", help="Go ahead even if this check of `doctor` fails.")
]
Examples = Annotated[
    int | None, Option(min=1, help="Assume this many training examples, without reading the data.")
]


def read_spec(spec: Path, overrides: list[str] | None) -> "RunSpec":
    from tpuline.specs import load_spec

    return load_spec(spec, overrides or ())


def spec_arguments(spec: Path, overrides: list[str] | None, *keys: str) -> list[str]:
    """The arguments to repeat in a suggested command. `keys` keep only overrides that start so."""
    return [str(spec), *(word for word in overrides or () if word.startswith(keys or ""))]


def split_run_id(words: list[str] | None) -> tuple[str | None, list[str] | None]:
    """Split `RunAndOverrides` into the run's id and the overrides."""
    return (words[0], words[1:]) if words and "=" not in words[0] else (None, words)
