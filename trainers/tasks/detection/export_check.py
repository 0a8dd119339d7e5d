"""Checks that an export gives the same detections as the evaluated model.

Batch shapes change the order of float sums, and a near tie in NMS may then fall the other way.
So only most of the top detections must match, and one with a tied score may have another box.
"""

from collections.abc import Sequence

import numpy as np

from tpuline.trainers.tasks import ExportMismatchError
from tpuline.trainers.tasks.detection.detections import ImageDetections
from tpuline.trainers.tasks.detection.nms import SCORE_THRESHOLD

_TOP_STORED, _TOP_COMPARED = 20, 10
_MIN_MATCHING_FRACTION = 0.9
_TOLERANCE, _TIE_TOLERANCE = 2e-3, 1e-6
_MASK_SIDE = 4


def summarise(image: ImageDetections, classes: Sequence[str]) -> np.ndarray:
    """A row for each top detection: its score, class, normalised box and average-pooled mask."""
    rows = np.zeros((_TOP_STORED, 6 + _MASK_SIDE**2), np.float32)
    for n, label in enumerate(image.labels[:_TOP_STORED]):
        class_index = classes.index(label) if label in classes else -1
        rows[n, :6] = image.scores[n], class_index, *image.boxes[n] / (image.size * 2)
        if image.masks is not None:
            blocks = image.masks[n].reshape((_MASK_SIDE, len(image.masks[n]) // _MASK_SIDE) * 2)
            rows[n, 6:] = blocks.mean(axis=(1, 3)).ravel()
    return rows


def require_match(actual: np.ndarray, expected: np.ndarray) -> float | None:
    """Raise unless the images' summaries agree. Returns the largest difference among matches."""
    actual_nan, expected_nan = (~np.isfinite(rows).all(axis=(1, 2)) for rows in (actual, expected))
    differences = [
        (image, difference)
        for image in np.flatnonzero(~actual_nan & ~expected_nan)
        for rows, candidates in ((actual, expected), (expected, actual))
        for difference in _nearest_differences(rows[image], candidates[image])
    ]
    # A model that gives NaN is exported faithfully; refusing it is the gate's job.
    nan_in_one = np.flatnonzero(actual_nan != expected_nan).tolist()
    unmatched = [image for image, difference in differences if difference > _TOLERANCE]
    if nan_in_one or len(unmatched) > (1 - _MIN_MATCHING_FRACTION) * len(differences):
        raise ExportMismatchError(
            f"validation example {min(nan_in_one + unmatched)}: {len(unmatched):,} of "
            f"{len(differences):,} detections appear in only one of them"
        )
    matched = (difference for _, difference in differences if difference <= _TOLERANCE)
    return None if actual_nan.any() else max(matched, default=0.0)


def _nearest_differences(rows: np.ndarray, candidates: np.ndarray) -> list[float]:
    differences = []
    for row in rows[:_TOP_COMPARED]:
        if row[0] > SCORE_THRESHOLD + _TOLERANCE:
            tied = np.count_nonzero(np.abs(rows[:, 0] - row[0]) <= _TIE_TOLERANCE) > 1
            columns = slice(1 if tied else None)
            differences.append(float(np.abs(candidates - row)[:, columns].max(axis=1).min()))
    return differences
