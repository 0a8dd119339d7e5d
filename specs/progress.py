"""How long-running work says how far it has come."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Tick:
    activity: str
    done: int
    total: int
    unit: str
    note: str = ""


Progress = Callable[[Tick], None]


def silent(tick: Tick) -> None:
    """The default `Progress`: it shows nothing."""
