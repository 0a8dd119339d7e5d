"""What the tasks that label whole images share: their records' features, and `init`'s model."""

from typing import Any

from tpuline.records.images.examples import Example
from tpuline.records.scan import ScanResult
from tpuline.specs.classifier import DEFAULT_MODEL
from tpuline.specs.text import name_bytes

# Images up to this size are icons or characters, for which a photo network's features do not help.
_SMALL_SIDE = 48
# A class is very rare if it has at most this share of the largest class's images.
_VERY_RARE = 0.1

_PHOTOS = """\
model:
  name: {name}  # `tpuline models` lists the others
  weights: {weights}  # downloaded once; null starts from random weights
  image_size: {image_size}  # more sees finer detail, and takes longer
  freeze: {freeze}  # runs the backbone once for each image; `none` trains every layer
train:
  flip: false  # true also trains on mirror images, which takes a second pass of the backbone
""".format(**DEFAULT_MODEL)

_SMALL_IMAGES = """\
preset: small-images  # ResNet-18 from random weights at 32 pixels, with no crops or flips
train:
  epochs: 10
  min_steps: 100
  flip: false  # true if a mirrored image means the same
"""
_BALANCE = "  balance: true  # some classes are very rare, so train as if all were equally common\n"


def image_features(example: Example, image: bytes) -> dict[str, Any]:
    """A record's features other than its labels, as `imagenet_to_gcs.py` names them."""
    return {
        "image/encoded": image,
        "image/height": example.height,
        "image/width": example.width,
        "image/channels": 3,
        "image/colorspace": b"RGB",
        "image/format": b"JPEG",
        "image/filename": name_bytes(example.name),
    }


def model_settings(scan: ScanResult, short_side: int) -> str:
    settings = _SMALL_IMAGES if short_side <= _SMALL_SIDE else _PHOTOS
    return settings + _BALANCE * has_very_rare_classes(scan)


def has_very_rare_classes(scan: ScanResult) -> bool:
    counts = [count for count in scan.inventory.class_counts["train"] if count]
    return min(counts) <= _VERY_RARE * max(counts)
