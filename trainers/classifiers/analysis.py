"""What a frozen backbone's features show about a dataset, for little more work."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tpuline.records.index.table import ExampleIndex
from tpuline.specs.manifests import FeatureAnalysis, Records
from tpuline.storage.digests import digest_file
from tpuline.storage.workspace import INDEX_FILE, SUSPECTS_FILE
from tpuline.trainers.classifiers.familiarity import FAMILIAR_FILE, Familiarity
from tpuline.trainers.classifiers.leaks import find_leaks
from tpuline.trainers.classifiers.suspects import find_suspects, tabulate
from tpuline.trainers.error_analysis import write_error_analysis


class LabelledFeatures(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    """A class index for each image, or a row of zeros and ones."""


def analyse_features(
    train: LabelledFeatures,
    validation: LabelledFeatures,
    folder: Path,
    records: Records,
    destination: Path,
) -> FeatureAnalysis | None:
    """Write the analysis's files into `destination`. `folder` holds the shards."""
    if not (np.isfinite(train.features).all() and np.isfinite(validation.features).all()):
        return None
    suspects = find_suspects(train.features, train.labels, len(records.classes))
    write_error_analysis(tabulate(suspects, folder, records), destination, SUSPECTS_FILE)
    index = ExampleIndex.read(folder / INDEX_FILE)
    exact_copies_only = index and not index.near_duplicates
    leaks = (
        ()
        if exact_copies_only
        else find_leaks(train.features, validation.features, folder, records)
    )
    familiarity = Familiarity.fit(train.features, validation.features)
    familiarity.write(destination)
    return FeatureAnalysis(
        unfamiliar_distance=familiarity.limit,
        suspects=len(suspects),
        leaks=tuple(leaks),
        files={FAMILIAR_FILE: digest_file(destination / FAMILIAR_FILE)},
    )
