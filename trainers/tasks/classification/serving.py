"""The SavedModel: encoded images in, class names and scores out."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tpuline.cloud import storage
from tpuline.cloud.workspace import SERVING_FILE
from tpuline.specs.errors import TpulineError, first_line
from tpuline.specs.manifests import Serving
from tpuline.specs.recipe import Recipe
from tpuline.trainers.tasks.classification.scores import TOP_K
from tpuline.trainers.tasks.classification.views import centre_view

_SIGNATURE = "serving_default"
# Vertex decodes base64 for an input whose name ends in "_bytes".
_INPUT = "image_bytes"


def write_saved_model(
    model: keras.Model, classes: Sequence[str], recipe: Recipe, folder: Path
) -> None:
    view = tf.TensorSpec((recipe.image_size, recipe.image_size, 3), tf.float32)

    def serve(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels = tf.map_fn(
            lambda one: centre_view(one, recipe), image_bytes, fn_output_signature=view
        )
        probabilities = tf.nn.softmax(model(pixels, training=False))
        best = tf.math.top_k(probabilities, min(TOP_K, len(classes)))
        return {
            "labels": tf.gather(tf.constant(list(classes)), best.indices),
            "scores": best.values,
            "probabilities": probabilities,
        }

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(_SIGNATURE, serve, [tf.TensorSpec((None,), tf.string, name=_INPUT)])
    archive.write_out(str(folder), verbose=False)
    storage.write_manifest(
        folder, Serving(task="classification", classes=tuple(classes)), SERVING_FILE
    )


@dataclass(frozen=True)
class Answers:
    labels: list[list[str]]
    """For each image the likeliest classes, best first."""
    scores: np.ndarray
    probabilities: np.ndarray


class ServedModel:
    """A SavedModel, called as a server would call it."""

    def __init__(self, folder: Path) -> None:
        self.classes = storage.read_manifest(folder, Serving, SERVING_FILE).classes
        try:
            # TensorFlow reads the path as a pattern, and finds nothing under one with brackets.
            with tempfile.TemporaryDirectory() as scratch:
                link = Path(scratch, "model")
                link.symlink_to(folder.absolute())
                self._loaded = tf.saved_model.load(str(link))
        except Exception as error:  # Damage surfaces as many kinds, from protobuf and TensorFlow.
            cause = first_line(error)
            raise TpulineError(
                f"{folder} does not load ({cause}). Copy the folder again, whole."
            ) from error

    def __call__(self, images: Sequence[bytes] | tf.Tensor) -> Answers:
        outputs = self._loaded.signatures[_SIGNATURE](**{_INPUT: tf.convert_to_tensor(images)})
        return Answers(
            labels=[[name.decode() for name in row] for row in outputs["labels"].numpy()],
            scores=outputs["scores"].numpy(),
            probabilities=outputs["probabilities"].numpy(),
        )
