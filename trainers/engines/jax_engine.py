"""The JAX engine: data parallel over every device of one host or of several."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import multihost_utils

from tpuline.specs.errors import InvalidInputError, first_line
from tpuline.specs.manifests import Hardware
from tpuline.specs.sections import TrainSpec
from tpuline.trainers.engines import precision_of
from tpuline.trainers.engines.hardware import gpus_to_use
from tpuline.trainers.engines.jax_steps import JaxSteps, Program, shardings
from tpuline.trainers.train_step import TrainStep
from tpuline.trainers.workload import Batch, InputContext

# Hosts convert their records before they join, and one may be much slower than another.
_JOIN_TIMEOUT_SECONDS = 1800


class JaxEngine:
    def __init__(self, training: TrainSpec, batch_size: int) -> None:
        tf.config.set_visible_devices([], "GPU")  # TensorFlow only reads the records.
        if training.devices:
            jax.config.update("jax_num_cpu_devices", training.devices)
        cluster = training.cluster
        self.context = InputContext(cluster.host, cluster.hosts) if cluster else InputContext()
        if cluster:
            jax.distributed.initialize(
                cluster.coordinator,
                cluster.hosts,
                cluster.host,
                cluster_detection_method="deactivate",
                initialization_timeout=_JOIN_TIMEOUT_SECONDS,
            )
        self._devices = _devices(training, batch_size)
        self._sharded = shardings(self._devices)[1]
        first = self._devices[0]
        # On a CPU, XLA's convolutions are three times slower inside a loop.
        looped = first.platform != "cpu" or training.steps_per_call
        self._max_steps = training.most_steps if looped else None
        self.hardware = Hardware(
            engine="jax",
            devices=len(self._devices),
            kind="CPU" if first.platform == "cpu" else first.device_kind,
            hosts=self.context.hosts,
            precision=precision_of(training, prefer_bfloat16=first.platform == "tpu"),
        )

    def scope(self) -> Any:
        """Keras's own copy of each variable stays in the host's memory."""
        return jax.default_device(jax.local_devices(backend="cpu")[0])

    def compile(self, train_step: TrainStep) -> JaxSteps:
        return JaxSteps(Program(train_step, self._devices), self._max_steps)

    def to_device(self, batch: Batch) -> Any:
        put = functools.partial(jax.make_array_from_process_local_data, self._sharded)
        return jax.tree.map(lambda tensor: put(np.asarray(tensor)), batch)

    def profile(self, folder: Path) -> Any:
        return jax.profiler.trace(folder)

    def any_host(self, flag: bool) -> bool:
        if self.context.hosts == 1:
            return flag
        return bool(multihost_utils.process_allgather(np.array(flag)).any())

    def broadcast(self, content: bytes) -> bytes:
        if self.context.hosts == 1:
            return content
        chief = self.context.host == 0
        # The length goes as two numbers, since JAX has no 64-bit integers by default.
        length = np.array(divmod(len(content), 1 << 30), np.int32)
        high, low = map(int, multihost_utils.broadcast_one_to_all(length, chief))
        size = (high << 30) + low
        if not size:
            return b""
        data = np.frombuffer(content, np.uint8) if chief else np.zeros(size, np.uint8)
        return bytes(multihost_utils.broadcast_one_to_all(data, chief).astype(np.uint8))


def _devices(training: TrainSpec, batch_size: int) -> list[Any]:
    try:
        devices: list[Any] = jax.devices("tpu" if training.tpu else None)
    except RuntimeError as error:
        cause = first_line(error)
        raise InvalidInputError(
            f"train.tpu: JAX finds no TPU ({cause}). Check that no other process holds it, and "
            "that JAX_PLATFORMS is not set."
            if training.tpu
            else f"train.backend: JAX finds no device ({cause}). Set JAX_PLATFORMS to cpu."
        ) from error
    if devices[0].platform == "gpu" and not training.cluster:
        return devices[: gpus_to_use(training.devices, len(devices), batch_size)]
    return devices
