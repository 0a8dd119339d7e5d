"""The result of testing a new model against a registered one, on the same examples."""

from tpuline.specs.fields import FrozenModel

# An image is unfamiliar beyond this multiple of the model's limit. The excess absorbs rounding.
UNFAMILIAR = 1.001


class Comparison(FrozenModel):
    metric: str
    version: int
    """The registered version that the new model was compared with."""
    examples: int
    """The number of examples that were compared."""
    excluded: int
    """Validation examples that were left out, because `version` was trained on them."""
    groups: int | None = None
    """How many groups the examples form, if the test counts groups."""
    score: float | None = None
    """The new model's metric. This and the fields below are unset if no example is left."""
    version_score: float | None = None
    difference: float | None = None
    """Above 0 if the new model is better."""
    low: float | None = None
    """The lower end of the difference's confidence interval. `high` is the upper end."""
    high: float | None = None
    won: int = 0
    """The number of examples on which the new model did better."""
    lost: int = 0

    @property
    def worse(self) -> bool:
        """True if the new model is significantly worse."""
        return self.high is not None and self.high < 0

    @property
    def better(self) -> bool:
        return self.low is not None and self.low > 0

    def details(self) -> str:
        """The difference and its interval in words, for a test that had examples."""
        text = (
            f"The difference is {self.difference:+.4f} ({self.low:+.4f} to {self.high:+.4f}): it "
            f"does better on {self.won:,} and worse on {self.lost:,}."
        )
        if self.excluded:
            text += (
                f" One of the two models was trained on {self.excluded:,} more of the validation "
                "examples, or on copies of them, so those were left out."
            )
        return text


class Distances(FrozenModel):
    """How far some validation images lie from a model's training images."""

    images: int
    median: float
    """As a multiple of the distance at which the model calls an image unfamiliar."""
    unfamiliar: int


class Drift(FrozenModel):
    """Compares the validation images that a registered version's data had with the new ones."""

    version: int
    known: Distances | None
    new: Distances
