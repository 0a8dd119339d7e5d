"""Lists a classifier's mistakes for the report, the most confident first."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tpuline.records.images.thumbnails import names_and_thumbnails
from tpuline.specs.manifests import Records, Sample
from tpuline.trainers.tasks import ErrorAnalysis


class Mistake(NamedTuple):
    position: int
    """The example's index in its split."""
    label: str
    answer: str
    confidence: float


def analyse_errors(mistakes: Sequence[Mistake], folder: Path, records: Records) -> ErrorAnalysis:
    ranked = sorted(mistakes, key=lambda mistake: -mistake.confidence)
    positions = [mistake.position for mistake in ranked]
    names, thumbnails = names_and_thumbnails(folder, records, "validation", positions)
    rows = [(names[i], label, answer, round(score, 4)) for i, label, answer, score in ranked]
    samples = [
        Sample(jpeg=thumbnails[i], name=names[i], label=label, answer=answer, confidence=score)
        for i, label, answer, score in ranked
        if i in thumbnails
    ]
    return ErrorAnalysis(("file", "label", "answer", "confidence"), rows, samples)
