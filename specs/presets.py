"""Named starting points for a spec, and the rule by which one layer of settings covers another."""

from collections.abc import Mapping
from typing import Any

DEFAULT_WEIGHTS = "hf://timm/resnet18.a1_in1k"

_PAPER = {"min_crop_area": 0.08, "flip": True, "preprocessing": "paper"}
_RESNET = {**_PAPER, "epochs": 90, "weight_decay": 1e-4}
_EFFICIENTNET = {
    **_PAPER,
    "epochs": 350,
    "batch_size": 2048,
    "optimizer": "rmsprop",
    "weight_decay": 1e-5,
    "label_smoothing": 0.1,
    "ema": 0.9999,
}
_B0 = {"name": "efficientnet-b0", "head_init": "uniform"}

# The optimizer brings its recipe's rate and schedule: see `recipe.py`.
PRESETS: dict[str, dict[str, Any]] = {
    "finetune": {
        "model": {"name": "resnet18", "weights": DEFAULT_WEIGHTS},
        "train": {"flip": True},
    },
    "frozen": {
        "model": {
            "name": "resnet18",
            "weights": DEFAULT_WEIGHTS,
            "image_size": 160,
            "freeze": "backbone",
        },
        "train": {"epochs": 5, "flip": True},
    },
    "small-images": {
        "model": {"name": "resnet18", "image_size": 32, "centre_crop": 1.0},
        "train": {"min_crop_area": 1.0},
    },
    "resnet50": {
        "model": {"name": "resnet50"},
        "train": {**_RESNET, "batch_size": 1024, "optimizer": "nesterov", "label_smoothing": 0.0},
    },
    "resnet50-lars": {
        "model": {"name": "resnet50"},
        "train": {**_RESNET, "batch_size": 16_384, "optimizer": "lars", "label_smoothing": 0.1},
    },
    "efficientnet": {"model": _B0, "train": _EFFICIENTNET},
    "efficientnet-autoaugment": {
        "model": _B0,
        "train": {**_EFFICIENTNET, "augment": "autoaugment"},
    },
    "efficientnet-randaugment": {
        "model": _B0,
        "train": {**_EFFICIENTNET, "augment": "randaugment"},
    },
}

# Each of these is given one way or the other, so the later layer's way wins.
TWO_WAYS = (("steps", "epochs"), ("base_learning_rate", "learning_rate"))
_REPLACES = {key: other for pair in TWO_WAYS for key, other in (pair, pair[::-1])}


def merge(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    replaced = {_REPLACES[key] for key in _REPLACES if above.get(key) is not None}
    merged = {key: value for key, value in below.items() if key not in replaced}
    for key, value in above.items():
        both_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_sections else value
    return merged
