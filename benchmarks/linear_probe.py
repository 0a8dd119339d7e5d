"""Scores a frozen backbone's features with scikit-learn's logistic regression.

    python benchmarks/linear_probe.py SPEC [key=value ...]

It is an independent reference for the head that tpuline trains, and a way to compare backbones and
image sizes without touching the validation split.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

from tpuline.components.convert import convert
from tpuline.components.validate import validate
from tpuline.specs import load_spec
from tpuline.specs.classifier import ClassifierRecipe
from tpuline.specs.progress import silent
from tpuline.storage.workspace import Workspace
from tpuline.trainers.classifiers.features import FeatureExtractor, Images
from tpuline.trainers.classifiers.inputs import encoded_examples
from tpuline.trainers.classifiers.network import build_classifier, split_network
from tpuline.trainers.cpu_kernels import has_fast_bfloat16
from tpuline.trainers.weights.model_init import find_model_init


def features_of(path: str, overrides: list[str]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The features and the labels of the training split, and those of the validation split."""
    spec = load_spec(path, overrides)
    scan = validate(spec, remember=True)
    recipe, stored = scan.recipe, convert(scan, spec.data, spec.output)
    assert isinstance(recipe, ClassifierRecipe)
    init, cache = find_model_init(spec.task, spec.model), Workspace(Path(spec.output)).feature_cache

    def build() -> object:
        return build_classifier(recipe, len(stored.manifest.classes), init)

    backbone = split_network(build()).backbone
    extractor = FeatureExtractor.local(
        backbone, recipe, cache, build if has_fast_bfloat16() else None
    )
    splits = (
        Images.read(encoded_examples(stored.folder, stored.manifest, split))
        for split in ("train", "validation")
    )
    return [(extractor.features(images, silent), images.labels) for images in splits]


if __name__ == "__main__":
    train, validation = features_of(sys.argv[1], sys.argv[2:])
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0)
    for strength in (0.01, 0.1, 1):
        probe = LogisticRegression(C=strength, max_iter=2000)
        folded = cross_val_score(probe, *train, cv=folds).mean()
        held_out = probe.fit(*train).score(*validation)
        print(f"C={strength}: top-1 {folded:.3f} in five folds, {held_out:.3f} on validation")
