"""The rewrites for speed on a CPU give what plain Keras gives."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tpuline.specs.architectures import DinoV2, VisionTransformer
from tpuline.trainers import fused_norms
from tpuline.trainers.backbones.vit import VisionTransformerBackbone
from tpuline.trainers.backbones.vit_inference import class_token_function
from tpuline.trainers.cpu_kernels import has_fast_bfloat16

needs_bfloat16 = pytest.mark.skipif(not has_fast_bfloat16(), reason="the CPU has no bfloat16")


@pytest.mark.parametrize("family", [VisionTransformer, DinoV2])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.15)])
def test_the_fast_transformer_gives_the_keras_models_features(family, precision, tolerance):
    network, pixels = family(32, heads=2, depth=2), keras.Input((30, 30, 3))
    model = keras.Model(pixels, VisionTransformerBackbone(network, None).build(pixels, {}).pooled)
    random = np.random.default_rng(0)
    # The activations are small, so that a wrong epsilon shows.
    model.set_weights([w * 0.3 + random.normal(0, 0.005, w.shape) for w in model.get_weights()])
    images = tf.constant(random.uniform(0, 255, (4, 30, 30, 3)), tf.float32)
    fast = class_token_function(model, network, precision)(images)
    np.testing.assert_allclose(fast, model(images), atol=tolerance * 0.3)


@needs_bfloat16
@pytest.mark.parametrize("training", [True, False])
def test_a_fused_batch_norm_has_the_outputs_gradients_and_statistics_of_keras(training):
    random = np.random.default_rng(0)
    images, slopes = tf.constant(random.normal(1, 2, (2, 2, 3, 3, 4)), tf.float32)

    def run(fuse):
        norm = keras.layers.BatchNormalization(momentum=0.5, dtype="mixed_bfloat16")
        model = keras.Sequential([keras.Input((3, 3, 4)), norm])
        norm.set_weights([np.full(4, value) for value in (1.5, 0.5, 0.2, 2)])
        with (
            fused_norms.in_bfloat16(model if fuse else keras.Sequential()),
            tf.GradientTape() as tape,
        ):
            assert ("call" in vars(norm) and norm.call.__class__.__name__ == "partial") == fuse
            outputs = tf.cast(model(images, training=training), tf.float32)
            loss = tf.reduce_mean(outputs * slopes)
        return outputs, tape.gradient(loss, model.trainable_variables), norm.get_weights()

    for fused, plain in zip(run(True), run(False), strict=True):
        np.testing.assert_allclose(fused, plain, rtol=0.02, atol=0.02)
