"""The arithmetic of a training step and an evaluation step, which both engines trace."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
from keras import ops

from tpuline.specs.recipe import Recipe
from tpuline.specs.train import Precision
from tpuline.trainers.optimizers import build_optimizer
from tpuline.trainers.workload import Workload


class TrainStep:
    """A model with its optimizer and the exponential moving average (EMA) of its weights."""

    def __init__(self, model: keras.Model, workload: Workload, recipe: Recipe) -> None:
        self.model = model
        self._workload = workload
        self._rate: Any = 0.0
        self._bias_gradient = recipe.bias_gradient
        self.clip_norm = recipe.clip_norm
        self._optimizer = build_optimizer(recipe, model, lambda: self._rate)
        # Keras's own `use_ema` leaves out the batch norms' statistics.
        self._averaged = [v for v in model.variables if recipe.ema and is_weight(v)]
        self.variables: dict[str, list[keras.Variable]] = {
            "model": model.variables,
            "optimizer": self._optimizer.variables,
            "average": [keras.Variable(v.numpy(), trainable=False) for v in self._averaged],
        }

    def loss(self, inputs: Any, targets: Any) -> tuple[Any, Any, Any]:
        """The loss's sum, its weight, and what the model's own regularizers add to the mean."""
        total, weight = self._workload.loss(self._outputs(inputs, training=True), targets)
        return total, weight, sum(ops.sum(ops.cast(x, "float32")) for x in self.model.losses)

    def clipped(self, gradients: Sequence[Any]) -> Sequence[Any]:
        """Clip by the global norm. `gradients` must be those of the global batch."""
        if not self.clip_norm:
            return gradients
        norm = ops.sqrt(sum(ops.sum(ops.square(gradient)) for gradient in gradients))
        factor = self.clip_norm / ops.maximum(norm, self.clip_norm)
        return [gradient * factor for gradient in gradients]

    def update(self, gradients: Sequence[Any], rate: Any, decay: Any) -> None:
        self._rate = rate
        variables = self.model.trainable_variables
        if factor := self._bias_gradient:
            pairs = zip(gradients, variables, strict=True)
            gradients = [g * factor if v.name in ("bias", "beta") else g for g, v in pairs]
        self._optimizer.apply(gradients, variables)
        for average, variable in zip(self.variables["average"], self._averaged, strict=True):
            average.assign(average + (1 - decay) * (variable - average))

    def eval_step(self, inputs: Any, targets: Any) -> Any:
        return self._workload.eval_step(self._outputs(inputs, training=False), targets)

    def _outputs(self, inputs: Any, *, training: bool) -> Any:
        return keras.tree.map_structure(_to_float32, self.model(inputs, training=training))


class ForwardStep(TrainStep):
    """A model that is only run. Its `eval_step` gives its outputs, and ignores the targets."""

    def __init__(self, model: keras.Model) -> None:
        self.model, self.variables = model, {"model": model.variables}

    def eval_step(self, inputs: Any, targets: Any) -> Any:
        return self._outputs(inputs, training=False)


def _to_float32(output: Any) -> Any:
    return ops.cast(output, "float32") if keras.backend.is_float_dtype(output.dtype) else output


def is_weight(variable: keras.Variable) -> bool:
    """False for counters and for the states of random generators."""
    return bool(keras.backend.is_float_dtype(variable.dtype))


def trainable_batch_norms(model: keras.Model) -> list[keras.layers.BatchNormalization]:
    norms = [x for x in model._flatten_layers() if isinstance(x, keras.layers.BatchNormalization)]
    return [norm for norm in norms if norm.trainable]


@contextmanager
def computing_in(precision: Precision) -> Iterator[None]:
    """Layers created inside compute in `precision`. Their weights are float32 either way."""
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bfloat16" else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)
