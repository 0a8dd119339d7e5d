"""An image's classes, in the form that the shared code for images takes."""

from typing import Any, NamedTuple, Self


class Tags(NamedTuple):
    labels: tuple[str, ...]
    """Sorted, and without repeats."""
    altered: bool = False
    has_masks: bool = False

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        return cls(tuple(stored or ()))

    @property
    def digest(self) -> str:
        return "\0".join(self.labels)

    @property
    def identity(self) -> tuple[str, ...]:
        return self.labels

    def resembles(self, other: Any) -> bool:
        """Similar images with other labels may be a fixed camera's frames."""
        return bool(self.labels == other.labels)

    def to_json(self) -> tuple[str, ...]:
        return self.labels
