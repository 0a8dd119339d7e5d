"""The interface of the TensorFlow and JAX engines. Importing this file imports neither."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tpuline.specs.manifests import Hardware
from tpuline.specs.sections import TrainSpec
from tpuline.specs.train import Precision

if TYPE_CHECKING:
    import numpy as np

    from tpuline.trainers.train_step import TrainStep
    from tpuline.trainers.workload import Batch, InputContext


class Steps(Protocol):
    """A `TrainStep` compiled for the devices, with the values of its variables there."""

    def train(self, batches: Sequence[Batch], scalars: np.ndarray) -> np.ndarray:
        """Take a step on each batch, with its (learning rate, EMA decay), and return the losses."""

    def update_statistics(self, batch: Batch) -> None:
        """Run a forward pass in training mode, which updates the batch norms' statistics."""

    def eval_step(self, batch: Batch) -> Any:
        """`TrainStep.eval_step` as NumPy arrays, with the rows from all devices of all hosts."""

    def read(self, group: str) -> list[np.ndarray]: ...

    def write(self, group: str, arrays: Sequence[np.ndarray]) -> None: ...


class Engine(Protocol):
    hardware: Hardware
    context: InputContext

    def scope(self) -> AbstractContextManager[Any]:
        """The scope in which to create variables."""

    def compile(self, train_step: TrainStep) -> Steps: ...

    def to_device(self, batch: Batch) -> Any:
        """Start copying a batch to the devices."""

    def profile(self, folder: Path) -> AbstractContextManager[Any]: ...

    def any_host(self, flag: bool) -> bool:
        """True if `flag` is true on any host. All hosts wait for each other here."""

    def broadcast(self, content: bytes) -> bytes:
        """The chief host's `content`, on every host."""


def connect(training: TrainSpec, batch_size: int, cpu_bfloat16: bool = False) -> Engine:
    """Start the spec's engine. Keras must be on that backend, with the devices still unused.

    `cpu_bfloat16` is the workload's.
    """
    if training.engine == "jax":
        from tpuline.trainers.engines.jax_engine import JaxEngine

        return JaxEngine(training, batch_size)
    from tpuline.trainers.engines.tensorflow_engine import TensorFlowEngine

    return TensorFlowEngine(training, batch_size, cpu_bfloat16)


def precision_of(training: TrainSpec, prefer_bfloat16: bool) -> Precision:
    if training.precision != "auto":
        return training.precision
    return "bfloat16" if prefer_bfloat16 else "float32"
