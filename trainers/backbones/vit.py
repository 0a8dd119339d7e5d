"""The Vision Transformer (Dosovitskiy et al. 2020), and its variant in DINOv2 (Oquab et al. 2023).

Its layers have the names that the transformers library gives them.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from tpuline.specs.architectures import VisionTransformer
from tpuline.trainers.backbones import (
    Backbone,
    Features,
    layer_name,
    learned_tensor,
    load_by_name,
    ones_per_example,
)
from tpuline.trainers.weights.layouts import POSITIONS
from tpuline.trainers.weights.pretrained import Pretrained


class VisionTransformerBackbone(Backbone[VisionTransformer]):
    def build(self, pixels: Any, settings: dict[str, Any]) -> Features:
        width, patch = self.architecture.width, self.architecture.patch
        x, grid = self.normalise(pixels), self._grid(pixels.shape[1])
        if pixels.shape[1] != grid * patch:  # Otherwise the last rows and columns would be unseen.
            x = layers.Resizing(grid * patch, grid * patch, dtype="float32")(x)
        name = layer_name("embeddings.patch_embeddings.projection")
        x = layers.Conv2D(width, patch, strides=patch, name=name)(x)
        one = ones_per_example(pixels)
        class_token = learned_tensor(one, (1, width), _initializer(), "embeddings.cls_token")
        x = layers.Concatenate(axis=1)([class_token, layers.Reshape((grid**2, width))(x)])
        x += learned_tensor(one, (1 + grid**2, width), _initializer(), POSITIONS)
        for index in range(self.architecture.depth):
            x = self._block(x, one, f"encoder.layer.{index}")
        x = self._norm(x, "layernorm")
        return Features(x[:, 0], [layers.Reshape((grid, grid, width))(x[:, 1:])])

    def load_weights(self, model: keras.Model) -> None:
        if isinstance(self.init, Pretrained):
            weights = dict(self.init.layers())
            [[table]] = weights[POSITIONS]
            weights[POSITIONS] = [resize_positions(table, self._grid(model.input_shape[1]))]
            load_by_name(model, weights.items())

    def _grid(self, image_size: int) -> int:
        """The number of patches along a side."""
        return max(1, round(image_size / self.architecture.patch))

    def _block(self, x: Any, one: Any, name: str) -> Any:
        network = self.architecture

        def scaled(branch: Any, number: int) -> Any:
            if not network.layer_scale:
                return branch
            scale_name = f"{name}.layer_scale{number}.lambda1"
            return branch * learned_tensor(one, (1, network.width), "ones", scale_name)

        normed = self._norm(x, f"{name}.{network.norm_names[0]}")
        x += scaled(self._attention(normed, f"{name}.attention"), 1)
        normed = self._norm(x, f"{name}.{network.norm_names[1]}")
        hidden = _dense(normed, 4 * network.width, f"{name}.{network.mlp_names[0]}", "gelu")
        return x + scaled(_dense(hidden, network.width, f"{name}.{network.mlp_names[1]}"), 2)

    def _attention(self, x: Any, name: str) -> Any:
        width, heads = self.architecture.width, self.architecture.heads

        def project(x: Any, equation: str, shape: tuple[int, ...], part: str) -> Any:
            return layers.EinsumDense(
                equation,
                (None, *shape),
                bias_axes=equation[-len(shape) :],
                kernel_initializer=_initializer(),
                name=layer_name(f"{name}.{part}"),
            )(x)

        query, key, value = (
            project(x, "btw,whd->bthd", (heads, width // heads), f"attention.{part}")
            for part in ("query", "key", "value")
        )
        mixed = ops.dot_product_attention(query, key, value)
        return project(mixed, "bthd,hdw->btw", (width,), "output.dense")

    def _norm(self, x: Any, name: str) -> Any:
        epsilon = self.architecture.epsilon
        return layers.LayerNormalization(epsilon=epsilon, name=layer_name(name))(x)


def resize_positions(table: np.ndarray, grid: int) -> np.ndarray:
    """A table of position embeddings for `grid` patches a side. Its first row is the class's."""
    old_grid = round((len(table) - 1) ** 0.5)
    matrix, patches = _bicubic_matrix(old_grid, grid), table[1:].reshape(old_grid, old_grid, -1)
    resized = np.einsum("ay,bx,yxc->abc", matrix, matrix, patches, optimize=True)
    return np.concatenate([table[:1], resized.reshape(grid**2, -1)], dtype=np.float32)


def _bicubic_matrix(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic resizing, which has a = -0.75. Pillow and Keras's backends have -0.5."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d, a = np.abs(centres - taps), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix


def _dense(x: Any, units: int, name: str, activation: str | None = None) -> Any:
    dense = layers.Dense(
        units, activation, kernel_initializer=_initializer(), name=layer_name(name)
    )
    return dense(x)


def _initializer() -> keras.Initializer:
    return keras.initializers.TruncatedNormal(stddev=0.02)
