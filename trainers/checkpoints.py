"""Checkpoints: one safetensors file each, which appears whole or not at all."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from tpuline.cloud import storage
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import LossPoint, Manifest

_KEPT = 2
_PATTERN = "step-*.safetensors"

logger = logging.getLogger(__name__)


class Position(Manifest):
    """How far training had come. The step also gives the place in the data."""

    step: int = 0
    history: tuple[LossPoint, ...] = ()


@dataclass
class Checkpoints:
    """The checkpoints of one training, whose folder is named after its data and recipe."""

    folder: Path
    every: int | None = None

    def __post_init__(self) -> None:
        self._started = self._saved = time.monotonic()
        self._cost = 0.0

    def due(self, step: int) -> bool:
        if self.every:
            return step % self.every == 0
        # At risk is about a fifth of the work so far, and saving takes under a twentieth of it.
        interval = min(600.0, max(5.0, (self._saved - self._started) / 5, 20 * self._cost))
        return time.monotonic() - self._saved >= interval

    def save(self, variables: Sequence[keras.Variable], position: Position) -> None:
        began = time.monotonic()
        arrays = {f"{n:05d}": np.asarray(v.numpy()) for n, v in enumerate(variables)}
        metadata = {"position": position.model_dump_json(), "digest": _digest(arrays)}
        path = self.folder / f"step-{position.step:09d}.safetensors"
        with storage.replacing_path(path) as partial:
            try:
                safetensors.numpy.save_file(arrays, partial, metadata)
            except SafetensorError as error:
                raise TpulineError(
                    f"{path} could not be written ({error}). Free some space and run again; "
                    "training resumes from the checkpoint before."
                ) from None
        self.prune(_KEPT)
        self._saved = time.monotonic()
        self._cost = self._saved - began

    def prune(self, keep: int) -> None:
        # A killed save leaves our unfinished file, or safetensors' own.
        unfinished = [*self.folder.glob(".*.partial"), *self.folder.glob(".tmp*")]
        for path in (*sorted(self.folder.glob(_PATTERN))[:-keep], *unfinished):
            path.unlink()

    def restore(self, variables: Sequence[keras.Variable]) -> Position:
        """Load the newest whole checkpoint, if there is one."""
        for path in sorted(self.folder.glob(_PATTERN), reverse=True):
            try:
                with safe_open(path, framework="numpy") as file:
                    metadata = file.metadata()
                    version = Manifest.model_validate_json(metadata["position"]).format_version
                    storage.check_format(path, version, Position().format_version)
                    arrays = {name: file.get_tensor(name) for name in sorted(file.keys())}
                if _digest(arrays) != metadata["digest"]:
                    raise ValueError("its content has changed")
                position = Position.model_validate_json(metadata["position"])
            except (KeyError, SafetensorError, TypeError, ValueError) as error:
                logger.warning("%s is damaged (%s), and is set aside.", path, error)
                path.rename(path.with_suffix(".damaged"))
                continue
            for variable, array in zip(variables, arrays.values(), strict=True):
                variable.assign(array)
            return position
        return Position()


def _digest(arrays: dict[str, np.ndarray]) -> str:
    digest = storage.new_digest()
    for array in arrays.values():
        digest.update(array.tobytes())
    return digest.hexdigest()
