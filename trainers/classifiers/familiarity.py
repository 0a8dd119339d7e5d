"""Tells whether an image is unlike the training images, by its nearest one (Sun et al. 2022)."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from tpuline.specs.comparison import UNFAMILIAR
from tpuline.specs.manifests import FeatureAnalysis
from tpuline.storage.atomic import atomic_write

FAMILIAR_FILE = "familiar.npy"
_MAX_IMAGES, _MAX_PROBES = 16_384, 2_048
# The share of held-out images that count as familiar.
_FAMILIAR_SHARE = 0.98
_MIN_LIMIT = 1e-3
_SIMILARITIES_AT_ONCE = 1 << 25


class Familiarity(NamedTuple):
    known: np.ndarray
    """The features of training images, scaled to length 1."""
    limit: float
    """The cosine distance beyond which an image is unfamiliar."""

    @classmethod
    def fit(cls, train: np.ndarray, validation: np.ndarray) -> Self:
        """The limit is the larger of two estimates, since each can be too low.

        One is from the validation images, which may be few. The other is from each training image's
        distance to the nearest other one, which may be its copy.
        """
        known = unit_rows(_sample(train, _MAX_IMAGES))
        held_out = nearest(unit_rows(_sample(validation, _MAX_PROBES)), known, 1)[1][:, 0]
        left_out = nearest(_sample(known, _MAX_PROBES), known, 2)[1][:, -1]
        limits = (np.quantile(d, _FAMILIAR_SHARE, method="higher") for d in (held_out, left_out))
        return cls(known, max(_MIN_LIMIT, *map(float, limits)))

    @classmethod
    def read(cls, folder: Path, analysis: FeatureAnalysis) -> Self:
        return cls(np.load(folder / FAMILIAR_FILE), analysis.unfamiliar_distance)

    def write(self, folder: Path) -> None:
        with atomic_write(folder / FAMILIAR_FILE) as file:
            np.save(file, self.known)

    def outputs(self, features: tf.Tensor) -> dict[str, tf.Tensor]:
        """For the export. The distance is given as a multiple of the limit."""
        similarities = tf.matmul(tf.math.l2_normalize(features, 1), self.known, transpose_b=True)
        distance = tf.maximum(0.0, 1 - tf.reduce_max(similarities, axis=1)) / self.limit
        return {"distance": distance, "unfamiliar": distance > UNFAMILIAR}


def unit_rows(features: np.ndarray) -> np.ndarray:
    scaled: np.ndarray = features / np.maximum(1e-12, np.linalg.norm(features, axis=1))[:, None]
    return scaled


def nearest(queries: np.ndarray, known: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each query, its `count` nearest rows of `known` and their cosine distances, in order."""

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        size = max(1, _SIMILARITIES_AT_ONCE // len(known))
        for start in range(0, len(queries), size):
            top = tf.math.top_k(queries[start : start + size] @ known.T, min(count, len(known)))
            yield top.indices.numpy(), 1 - top.values.numpy()

    rows, distances = map(np.concatenate, zip(*chunks(), strict=True))
    return rows, distances


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: math.ceil(len(rows) / most)]
