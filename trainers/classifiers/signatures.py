"""The SavedModel: encoded images in, class names and scores out."""

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from tpuline.specs.classifier import ClassifierRecipe
from tpuline.specs.manifests import ServingInfo
from tpuline.trainers.classifiers.familiarity import Familiarity
from tpuline.trainers.classifiers.network import split_network
from tpuline.trainers.classifiers.preprocessing import eval_crop
from tpuline.trainers.export.saved_model import write_signatures
from tpuline.trainers.tasks import KerasPredictor

Outputs = dict[str, tf.Tensor]


def write_saved_model(
    predictor: KerasPredictor, outputs: Callable[[tf.Tensor], Outputs], destination: Path
) -> None:
    """`outputs` makes the signature's outputs from the logits."""
    model, trained = predictor.model, predictor.trained
    recipe = trained.recipe_as(ClassifierRecipe)
    spec = tf.TensorSpec((recipe.image_size, recipe.image_size, 3), tf.float32)
    parts = feature_outputs(predictor, outputs) if trained.analysis else None
    backbone = split_network(model).backbone if parts else None

    def serve(image_bytes: tf.Tensor) -> Outputs:
        pixels = tf.map_fn(lambda x: eval_crop(x, recipe), image_bytes, fn_output_signature=spec)
        if parts and backbone:
            return parts(backbone(pixels, training=False))
        return outputs(model(pixels, training=False))

    info = ServingInfo(task=recipe.task, classes=trained.classes)
    write_signatures(model, serve, info, destination)


def feature_outputs(
    predictor: KerasPredictor, outputs: Callable[[tf.Tensor], Outputs]
) -> Callable[[tf.Tensor], Outputs]:
    """From features to the signature's outputs, for a model that was trained on features."""
    assert predictor.trained.analysis
    assert predictor.model_folder
    familiarity = Familiarity.read(predictor.model_folder, predictor.trained.analysis)
    head = split_network(predictor.model).head
    return lambda x: outputs(head(x, training=False)) | familiarity.outputs(x)
