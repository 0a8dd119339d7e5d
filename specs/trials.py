"""What a search records about itself and its trials."""

import json
import re
from typing import Any, Literal

from tpuline.specs.fields import FrozenModel, Manifest
from tpuline.specs.manifests import Metrics
from tpuline.specs.tune import Range

# No run's id has an underscore.
TRIAL_ID = re.compile(r"(?P<search>[0-9a-f]{16})_(?P<number>\d{3})")
TRIAL_FILE = "trial.json"

Dimensions = dict[str, Range | tuple[Any, ...]]


def trial_id(search_key: str, number: int) -> str:
    return f"{search_key}_{number:03d}"


def format_value(value: object) -> str:
    """A key's value, as an override on the command line takes it."""
    is_plain = isinstance(value, str) and re.fullmatch(r"[\w./][\w./:@-]*", value)
    return str(value) if is_plain else json.dumps(value, ensure_ascii=False)


class SearchPlan(FrozenModel):
    key: str
    """Changes with the data, the settings and the ranges, but not with the number of trials."""
    trials: int
    metric: str
    dimensions: Dimensions


class TrialSetup(Manifest):
    """Stored in a trial's folder before it trains."""

    number: int
    """From 1."""
    point: dict[str, float]
    """By key: the value in a range, or the position in a list of choices."""
    overrides: dict[str, Any]
    job_seconds: int = 0
    """On Vertex AI: how long its training jobs may run, which is its share of the budget."""


class Trial(FrozenModel):
    number: int
    status: Literal["scored", "failed", "unfinished"]
    overrides: dict[str, Any]
    metrics: Metrics = {}
    evaluated: int = 0
    reason: str = ""
    """Why it has no score."""
    seconds: float = 0

    def arguments(self) -> list[str]:
        """The overrides, as `tpuline run` takes them."""
        return [f"{key}={format_value(value)}" for key, value in self.overrides.items()]

    def rank(self, metric: str) -> tuple[float, ...]:
        """Higher is better. The other metrics break ties."""
        return tuple(self.metrics[name] or 0 for name in (metric, *self.metrics))
