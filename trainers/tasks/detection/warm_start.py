"""Finds the weights of a detector that have a row for each class."""

from collections.abc import Iterator

import numpy as np

from tpuline.trainers.tasks.detection.mask_rcnn import MaskRcnn
from tpuline.trainers.tasks.detection.model import Detector
from tpuline.trainers.warm_start import Rows


def class_rows(model: Detector, sources: np.ndarray, old_classes: int) -> Iterator[Rows]:
    """`sources` has each class's position among the champion's `old_classes`, or -1."""
    with_background = np.r_[0, np.where(sources >= 0, sources + 1, -1)]
    if isinstance(model, MaskRcnn):
        corners = np.where(sources[:, None] >= 0, 4 * sources[:, None] + np.arange(4), -1)
        layers = [
            (model.box_head.get_layer("box_classes"), with_background),
            (model.box_head.get_layer("box_deltas"), corners.ravel()),
            (model.mask_head.get_layer("mask_logits"), sources),
        ]
    else:
        layers = []
        for layer in (layer for layer in model.body.layers if layer.name.startswith("classes")):
            # Each shape of anchor has a block of channels: the background, and then the classes.
            starts = np.arange(layer.filters // len(with_background))[:, None] * (old_classes + 1)
            layers.append((layer, np.where(with_background >= 0, starts + with_background, -1)))
    return (Rows(weight, rows.ravel()) for layer, rows in layers for weight in layer.weights)
