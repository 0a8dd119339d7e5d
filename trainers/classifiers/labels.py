"""Writes an image's classes as one text, for tables and the report."""

from collections.abc import Iterable, Sequence


def describe_labels(classes: Sequence[str], indices: Iterable[int]) -> str:
    return "; ".join(classes[index] for index in indices)
