"""Named starting points for a spec, and the rule by which one layer of settings covers another."""

from collections.abc import Mapping
from typing import Any

DEFAULT_WEIGHTS = "hf://timm/resnet18.a1_in1k"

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
}

# A run's length is given one way or the other, so the later layer's way wins.
_REPLACES = {"epochs": "steps", "steps": "epochs"}


def merge(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    replaced = {_REPLACES[key] for key in _REPLACES if above.get(key) is not None}
    merged = {key: value for key, value in below.items() if key not in replaced}
    for key, value in above.items():
        both_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_sections else value
    return merged
