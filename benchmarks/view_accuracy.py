"""What each kind of preprocessing costs a pretrained network, on the same random crops."""

import argparse
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file

from tpuline.records.images.decoder import to_jpeg
from tpuline.specs import ModelSpec, TrainSpec
from tpuline.specs.dataset import DatasetInfo
from tpuline.specs.sections import resolve_recipe
from tpuline.trainers.classifiers.network import HEAD, build_classifier
from tpuline.trainers.classifiers.preprocessing import random_crop
from tpuline.trainers.engines.tensorflow_engine import forward_step
from tpuline.trainers.weights.model_init import find_model_init

CASES = (("smooth", None), ("fast", None), ("fast", 320))
MODEL = ModelSpec(weights="hf://timm/resnet18.a1_in1k")
DATASET = DatasetInfo(task="classification", examples={"train": 1})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="one JPEG of each ImageNet class, in their order")
    files = [path.read_bytes() for path in sorted(parser.parse_args().photos.glob("*.JPEG"))]
    pretrained = find_model_init(DATASET.task, MODEL)
    model = build_classifier(resolve_recipe(MODEL, TrainSpec(), DATASET), len(files), pretrained)
    tensors = load_file(pretrained.path)
    model.get_layer(HEAD).set_weights([tensors["fc.weight"].T, tensors["fc.bias"]])
    forward = forward_step(model)

    for preprocessing, max_side in CASES:
        recipe = resolve_recipe(MODEL, TrainSpec(preprocessing=preprocessing), DATASET)
        stored = tf.data.Dataset.from_tensor_slices([to_jpeg(file, max_side) for file in files])
        crops = stored.enumerate().map(lambda n, jpeg, r=recipe: random_crop(jpeg, r, [n, n]))
        logits = np.concatenate([forward(batch) for batch in crops.batch(50)])
        top1 = np.mean(logits.argmax(axis=1) == np.arange(len(files)))
        loss = -np.mean(np.diag(tf.nn.log_softmax(logits)))
        print(f"{preprocessing}, max_side {max_side}: top1 {top1:.3f}, loss {loss:.3f}")


if __name__ == "__main__":
    main()
