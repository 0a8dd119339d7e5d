"""Times a ResNet-18 training step with tpuline's engine against the same step on stock Keras."""

import argparse
import functools
import statistics
import time

import keras
import tensorflow as tf

from tpuline.trainers import engine
from tpuline.trainers.tasks.classification.model import build_classifier, cross_entropy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=64)
    arguments = parser.parse_args()
    size, batch = arguments.image_size, arguments.batch_size
    pixels = tf.random.uniform((batch, size, size, 3), 0, 255)
    labels = tf.range(batch) % 10

    ours, stock = (build_classifier("resnet18", 10, size) for _ in range(2))
    optimizer = keras.optimizers.AdamW()
    optimizer.build(ours.trainable_variables)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    stock.compile(keras.optimizers.AdamW(), loss, jit_compile=False)
    steps = {
        "tpuline": engine.train_step(
            ours, optimizer, functools.partial(cross_entropy, smoothing=0)
        ),
        "keras": stock.train_on_batch,
    }

    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(8):
        for name, step in steps.items():
            started = time.perf_counter()
            step(pixels, labels)
            seconds[name].append(time.perf_counter() - started)
    median = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    for name, value in median.items():
        print(f"{name}: {value:.3f} s a step")
    print(f"ratio: {median['keras'] / median['tpuline']:.1f}")


if __name__ == "__main__":
    main()
