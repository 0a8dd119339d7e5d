"""The result of `predict` for one input. Its fields are the keys of `predict --json`."""

from typing import Self

from tpuline.specs.fields import FrozenModel

# Below this score, an object is not printed or drawn unless that is asked for.
DEFAULT_MIN_SCORE = 0.3
# How many items an export recommends, and how many of them are shown unless that is asked for.
MAX_ITEMS, DEFAULT_TOP = 100, 10


class ScoredLabel(FrozenModel):
    label: str
    score: float


class RunLengths(FrozenModel):
    """A mask as COCO's files hold it, and as `pycocotools.mask.decode` takes it."""

    size: tuple[int, int]
    """The image's height and width."""
    counts: str


class DetectedObject(FrozenModel):
    label: str
    category_id: int | str
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in pixels of the upright image."""
    mask: RunLengths | None = None


class Prediction(FrozenModel):
    input: str
    id: str | None = None
    """From its table or record. Otherwise a file's path in its folder without the ending, or a
    line's number."""
    label: str | None = None
    """The likeliest class, or the class of the most confident object."""
    score: float | None = None
    top: tuple[ScoredLabel, ...] = ()
    """The likeliest classes, or the items to recommend, best first."""
    labels: tuple[ScoredLabel, ...] | None = None
    """The classes that reach their thresholds. None unless an image may have several."""
    unfamiliar: bool | None = None
    """True if the image is unlike the training images. None if the model cannot tell."""
    objects: tuple[DetectedObject, ...] | None = None
    """The most confident first. None unless the model is a detector."""
    drawing: str | None = None
    translation: str | None = None
    truncated: bool | None = None
    """True if the sentence was too long to be translated to its end."""
    known_user: bool | None = None
    """False if the user is new, in which case `top` holds the most popular items."""
    error: str | None = None
    """Why there is no prediction."""

    def from_score(self, min_score: float) -> Self:
        """The prediction without the classes and objects that score below `min_score`."""
        if not min_score:
            return self
        kept: dict[str, object] = {
            name: tuple(entry for entry in entries if entry.score >= min_score)
            for name in ("top", "labels", "objects")
            if (entries := getattr(self, name))
        }
        if (self.score or 0) < min_score:
            kept |= {"label": None, "score": None}
        return self.model_copy(update=kept)


NOT_A_NUMBER = "the model's output is not a number"
