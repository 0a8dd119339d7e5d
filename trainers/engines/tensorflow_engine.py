"""The TensorFlow engine: a `tf.distribute` strategy on CPUs, GPUs or a TPU.

XLA is used only on a TPU, because on a CPU it makes these networks two to seven times slower.
"""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import keras
import numpy as np
import tensorflow as tf

from tpuline.specs.errors import InvalidInputError, first_line
from tpuline.specs.manifests import Hardware
from tpuline.specs.sections import TrainSpec
from tpuline.trainers import fused_norms, small_convs
from tpuline.trainers.cpu_kernels import has_fast_bfloat16
from tpuline.trainers.engines import precision_of
from tpuline.trainers.engines.hardware import gpus_to_use
from tpuline.trainers.train_step import TrainStep, trainable_batch_norms
from tpuline.trainers.workload import Batch, InputContext

# A prime, so that no replica's random stream is another layer's.
_REPLICA_SEED_STRIDE = 104_729
_CONNECT_SECONDS = 15
# A strategy would run AutoGraph over the functions that it is given, which only costs time.
_without_autograph = tf.autograph.experimental.do_not_convert


class TensorFlowEngine:
    """One process drives every device, so it is the only host."""

    def __init__(self, training: TrainSpec, batch_size: int, cpu_bfloat16: bool = False) -> None:
        if training.tpu:
            self._strategy, kind = _tpu_strategy(training)
        else:
            self._strategy, kind = _local_strategy(training.devices, batch_size)
        self.context = InputContext()
        whole_cpu = kind == "CPU" and self._strategy.num_replicas_in_sync == 1
        fast_on_cpu = cpu_bfloat16 and whole_cpu and has_fast_bfloat16()
        self.hardware = Hardware(
            engine="tensorflow",
            devices=self._strategy.num_replicas_in_sync,
            kind=kind,
            precision=precision_of(training, prefer_bfloat16=bool(training.tpu) or fast_on_cpu),
        )

    def scope(self) -> Any:
        return self._strategy.scope()

    def compile(self, train_step: TrainStep) -> "TensorFlowSteps":
        return TensorFlowSteps(train_step, self._strategy, on_cpu=self.hardware.kind == "CPU")

    def to_device(self, batch: Batch) -> Any:
        return tf.nest.map_structure(tf.convert_to_tensor, batch)

    def profile(self, folder: Path) -> Any:
        return tf.profiler.experimental.Profile(str(folder))

    def any_host(self, flag: bool) -> bool:
        return flag

    def broadcast(self, content: bytes) -> bytes:
        return content


def _tpu_strategy(training: TrainSpec) -> tuple[tf.distribute.Strategy, str]:
    """Connect to the spec's TPU. Returns the strategy and the kind of its devices."""
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(
            training.tpu, training.tpu_zone, training.tpu_project
        )
        if training.tpu != "local":
            url = urlsplit(resolver.master())
            # TensorFlow would wait for ever for a worker that is not there.
            socket.create_connection((url.hostname, url.port or 0), _CONNECT_SECONDS).close()
            tf.config.experimental_connect_to_cluster(resolver)
    except Exception as error:  # The resolver passes on the errors of several clients.
        raise InvalidInputError(
            f"train.tpu: cannot reach {training.tpu} ({first_line(error)}). Check that it is "
            "running, and its name, train.tpu_zone and train.tpu_project. On a TPU VM, write local."
        ) from error
    if not tf.config.list_logical_devices("TPU"):
        raise InvalidInputError(
            f"train.tpu: TensorFlow finds no TPU at {training.tpu}. Its machine needs "
            "tensorflow-tpu; or run there with train.tpu: local and train.backend: jax."
        )
    tf.tpu.experimental.initialize_tpu_system(resolver)
    # TensorFlow does not report the TPU's generation, but Google's VM images set this.
    generation = os.environ.get("TPU_ACCELERATOR_TYPE", "").partition("-")[0]
    return tf.distribute.TPUStrategy(resolver), f"TPU {generation}".strip()


def _local_strategy(wanted: int | None, batch_size: int) -> tuple[tf.distribute.Strategy, str]:
    if gpus := tf.config.list_physical_devices("GPU"):
        count, device = gpus_to_use(wanted, len(gpus), batch_size), "GPU"
        kind = tf.config.experimental.get_device_details(gpus[0]).get("device_name", device)
    else:
        count, device, kind = wanted or 1, "CPU", "CPU"
        if count > 1:
            parts = [tf.config.LogicalDeviceConfiguration()] * count
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices()[0], parts)
    if count == 1:
        return tf.distribute.get_strategy(), kind
    return tf.distribute.MirroredStrategy([f"{device}:{n}" for n in range(count)]), kind


class TensorFlowSteps:
    def __init__(
        self, train_step: TrainStep, strategy: tf.distribute.Strategy, on_cpu: bool
    ) -> None:
        self._train_step, self._strategy, self._on_cpu = train_step, strategy, on_cpu
        self._replicas = strategy.num_replicas_in_sync
        for norm in trainable_batch_norms(train_step.model):
            norm.synchronized = self._replicas > 1
        self._train: Callable[..., Any] | None = None
        self._update_statistics = tf.function(self._forward_all, autograph=False)
        self._eval_step = tf.function(self._eval_all, autograph=False)

    def train(self, batches: Sequence[Batch], scalars: np.ndarray) -> np.ndarray:
        stacked = tf.nest.map_structure(lambda *parts: tf.stack(parts), *batches)
        arguments = stacked, tf.constant(scalars)
        if self._train is None:  # One trace serves any number of steps.
            signature = tf.nest.map_structure(
                lambda tensor: tf.TensorSpec((None, *tensor.shape[1:]), tensor.dtype), arguments
            )
            self._train = tf.function(self._train_all, signature, autograph=False)
        return np.asarray(self._train(*arguments))

    def update_statistics(self, batch: Batch) -> None:
        self._update_statistics(batch[0])

    def eval_step(self, batch: Batch) -> Any:
        return tf.nest.map_structure(np.asarray, self._eval_step(batch))

    def read(self, group: str) -> list[np.ndarray]:
        return [np.asarray(variable.numpy()) for variable in self._train_step.variables[group]]

    def write(self, group: str, arrays: Sequence[np.ndarray]) -> None:
        for variable, array in zip(self._train_step.variables[group], arrays, strict=True):
            variable.assign(array.astype(variable.dtype))

    def _train_all(self, batches: Batch, scalars: tf.Tensor) -> tf.Tensor:
        def step(index: tf.Tensor, losses: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            batch = tf.nest.map_structure(lambda stack: stack[index], batches)
            shares = self._strategy.run(self._replica_step, (*self._split(batch), scalars[index]))
            return index + 1, losses.write(index, self._strategy.reduce("SUM", shares, None))

        count = tf.shape(scalars)[0]
        start = 0, tf.TensorArray(tf.float32, count, element_shape=())
        with self._cpu_rewrites(small_convs.as_matmuls, fused_norms.in_bfloat16):
            done = tf.while_loop(lambda index, _: index < count, step, start, parallel_iterations=1)
        return done[1].stack()

    @contextmanager
    def _cpu_rewrites(self, *rewrites: Callable[[keras.Model], Any]) -> Iterator[None]:
        with ExitStack() as stack:
            for rewrite in rewrites if self._on_cpu else ():
                stack.enter_context(rewrite(self._train_step.model))
            yield

    @_without_autograph  # type: ignore[untyped-decorator]
    def _replica_step(self, inputs: Any, targets: Any, scalars: tf.Tensor) -> tf.Tensor:
        """Returns this replica's share of the loss. The optimizer sums the replicas' gradients."""
        model, replica = self._train_step.model, tf.distribute.get_replica_context()
        with self._replica_seeds(), tf.GradientTape() as tape:
            total, weight, penalty = self._train_step.loss(inputs, targets)
            weight = replica.all_reduce("SUM", tf.stop_gradient(weight))
            loss = total / weight + penalty / self._replicas
        gradients = tape.gradient(loss, model.trainable_variables, unconnected_gradients="zero")
        gradients = list(map(tf.convert_to_tensor, gradients))  # An embedding's are sparse.
        if self._train_step.clip_norm:
            clipped = self._train_step.clipped(replica.all_reduce("SUM", gradients))
            gradients = [g / self._replicas for g in clipped] if self._replicas > 1 else clipped
        self._train_step.update(gradients, scalars[0], scalars[1])
        return loss

    @contextmanager
    def _replica_seeds(self) -> Iterator[None]:
        """Offset the seeds on each replica, or all replicas would drop the same units."""
        if self._replicas == 1:
            yield
            return
        states = [v for v in self._train_step.model.variables if v.name == "seed_generator_state"]
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        offset = tf.stack([replica * _REPLICA_SEED_STRIDE, 0])
        for state in states:
            state.assign(state + tf.cast(offset, state.dtype))
        yield
        for state in states:
            state.assign(state - tf.cast(offset, state.dtype))

    def _forward_all(self, inputs: Any) -> None:
        @_without_autograph  # type: ignore[untyped-decorator]
        def forward(inputs: Any) -> None:
            self._train_step.model(inputs, training=True)

        with self._cpu_rewrites(fused_norms.in_bfloat16):
            self._strategy.run(forward, (self._split(inputs),))

    def _eval_all(self, batch: Batch) -> Any:
        eval_step = _without_autograph(self._train_step.eval_step)
        with self._cpu_rewrites(fused_norms.in_bfloat16):
            rows = self._strategy.run(eval_step, self._split(batch))
        replicas = self._strategy.experimental_local_results(rows)
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *replicas)

    def _split(self, tensors: Any) -> Any:
        def split(tensor: tf.Tensor) -> Any:
            parts = tf.split(tensor, self._replicas)
            return self._strategy.experimental_distribute_values_from_function(
                lambda context: parts[context.replica_id_in_sync_group]
            )

        return tf.nest.map_structure(split, tensors) if self._replicas > 1 else tensors


def forward_step(model: keras.Model) -> Any:
    """The model's inference function. Evaluation uses TensorFlow, whichever engine trained."""
    return tf.function(lambda inputs: model(inputs, training=False), autograph=False)
