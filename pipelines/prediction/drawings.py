"""Saves each image with a detector's boxes drawn on it."""

import os
from collections.abc import Sequence
from pathlib import Path

from tpuline.records.images.overlays import Overlay, draw_overlays
from tpuline.specs.predictions import Prediction
from tpuline.storage.atomic import atomic_write


def drawing_paths(images: Sequence[str], folder: Path) -> dict[str, Path]:
    """Keeps the images' subfolders and extensions, so that no drawing overwrites another file."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {image: Path(os.path.abspath(image)) for image in images}
    root = os.path.commonpath([path.parent for path in paths.values()] or [Path("/")])
    return {image: folder / f"{paths[image].relative_to(root)}.predicted.jpg" for image in images}


def draw(jpeg: bytes, prediction: Prediction, classes: Sequence[str], path: Path) -> None:
    marks = [
        Overlay(o.label, f"{o.label} {o.score:.2f}", o.box, o.mask.model_dump() if o.mask else None)
        for o in prediction.objects or ()
    ]
    with atomic_write(path, durable=False) as file:
        draw_overlays(jpeg, marks, classes).save(file, "JPEG", quality=90)
