"""Checkpoints: one safetensors file each, written atomically."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from tpuline.specs.addresses import in_bucket
from tpuline.specs.errors import TpulineError
from tpuline.specs.fields import Manifest
from tpuline.specs.manifests import EvalPoint, LossPoint
from tpuline.specs.progress import Notice, Notify
from tpuline.storage import uris
from tpuline.storage.digests import new_digest
from tpuline.storage.manifests import check_format
from tpuline.storage.workspace import KERAS_FILE
from tpuline.trainers.shared_tensors import Shared, leave_out_shared, put_back_shared

_NAME = re.compile(r"step-(\d+)\.safetensors")
_LARGE_BYTES = 10 << 20


class TrainProgress(Manifest):
    """How far training had come. The step also gives the position in the data."""

    format_version: int = 3
    step: int = 0
    history: tuple[LossPoint, ...] = ()
    recent: tuple[float, ...] = ()
    """The losses since the last point of the history."""
    scores: tuple[EvalPoint, ...] = ()
    best_step: int | None = None
    shared: Shared = {}
    """The tensors that are left out, because the finished `model.keras` has them."""


@dataclass(frozen=True)
class Checkpoint:
    progress: TrainProgress
    arrays: dict[str, list[np.ndarray]]
    """The variables by group: model (with its random states), optimizer, average and best."""

    def to_bytes(self) -> bytes:
        tensors = {
            f"{group}/{index:05d}": array
            for group, arrays in self.arrays.items()
            for index, array in enumerate(arrays)
        }
        progress = self.progress.model_dump_json()
        metadata = {"position": progress, "digest": _digest(tensors, progress)}
        return safetensors.numpy.save(tensors, metadata)

    @classmethod
    def parse(cls, content: bytes, uri: str) -> Self:
        """Raises `ValueError` if `content` is damaged. `uri` names it in messages."""
        try:
            tensors = safetensors.numpy.load(content)
            metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            text, digest = (metadata["__metadata__"][key] for key in ("position", "digest"))
        except (KeyError, SafetensorError, TypeError) as error:
            raise ValueError(error) from None
        version = Manifest.model_validate_json(text).format_version
        check_format(uri, version, TrainProgress().format_version)
        if version == 1:
            raise TpulineError(
                f"{uri} has checkpoint format version 1, which this tpuline no longer reads. "
                "Delete it to train from the start."
            )
        if _digest(tensors, text) != digest:
            raise ValueError("its content has changed")
        arrays: dict[str, list[np.ndarray]] = {}
        for name in sorted(tensors):
            arrays.setdefault(name.rpartition("/")[0], []).append(tensors[name])
        progress = TrainProgress.model_validate_json(text)  # Version 2 shared no tensors.
        return cls(progress.model_copy(update={"format_version": 3}), arrays)


class Checkpoints:
    """Saves and finds the checkpoints of one training run."""

    def __init__(self, folder: str, every: int | None = None, shorter: Sequence[str] = ()) -> None:
        """`shorter` are the folders of runs that differ only in having fewer steps."""
        self.folder, self.every, self._shorter = folder, every, shorter
        self._started_at = self._saved_at = time.monotonic()
        self._save_seconds = 0.0
        self._last_good = ""

    def due(self, step: int) -> bool:
        if self.every:
            return step % self.every == 0
        # Risk about a fifth of the work so far, and spend under a twentieth of the time saving.
        interval = max(5.0, (self._saved_at - self._started_at) / 5, 20 * self._save_seconds)
        return time.monotonic() - self._saved_at >= min(600.0, interval)

    def save(self, checkpoint: Checkpoint) -> None:
        started, step = time.monotonic(), checkpoint.progress.step
        uri = f"{self.folder}/step-{step:09d}.safetensors"
        uris.write(uri, checkpoint.to_bytes())
        self._remove_all_but(uri, self._last_good)
        self._last_good = uri
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - started

    def keep_last(self) -> None:
        if self._last_good:
            self._remove_all_but(self._last_good)

    def shrink_last(self, *, keep_optimizer: bool) -> None:
        """Rewrite a finished run's large checkpoint without what the model beside it has too."""
        if not self._last_good or (path := Path(self._last_good)).stat().st_size < _LARGE_BYTES:
            return
        checkpoint = Checkpoint.parse(path.read_bytes(), self._last_good)
        if not keep_optimizer:
            checkpoint.arrays.pop("optimizer", None)
        shared = leave_out_shared(checkpoint.arrays, path.parents[1] / KERAS_FILE)
        progress = checkpoint.progress.model_copy(update={"shared": shared})
        uris.write(self._last_good, Checkpoint(progress, checkpoint.arrays).to_bytes())

    def newest(self, notify: Notify) -> bytes:
        """The content of the newest intact checkpoint, or no bytes if there is none."""
        shorter = [entry for folder in self._shorter for entry in list_checkpoints(folder)]
        for step, uri in reversed(sorted(shorter) + sorted(list_checkpoints(self.folder))):
            content = uris.read(uri)
            try:
                content = _complete(content, uri)
            except ValueError as error:
                notify(Notice(f"{uri} is damaged ({error}), so it is skipped."))
                if not in_bucket(uri):
                    Path(uri).rename(Path(uri).with_suffix(".damaged"))
                continue
            if (step, uri) in shorter:
                notify(Notice(f"Continuing a shorter run from its step {step:,}."))
            else:
                notify(Notice(f"Resuming from step {step:,}."))
                self._last_good = uri
            return content
        return b""

    def _remove_all_but(self, *kept: str) -> None:
        newest = max(kept)
        for name in uris.contents(self.folder)[1]:
            uri = f"{self.folder}/{name}"
            unfinished = name.endswith(".partial") or name.startswith(".tmp")
            if unfinished or (_NAME.fullmatch(name) and uri < newest and uri not in kept):
                uris.remove(uri)


def _complete(content: bytes, uri: str) -> bytes:
    """A checkpoint with all its tensors. Raises `ValueError` if it is damaged."""
    checkpoint = Checkpoint.parse(content, uri)
    if not checkpoint.progress.shared:
        return content
    put_back_shared(
        checkpoint.arrays, checkpoint.progress.shared, Path(uri).parents[1] / KERAS_FILE
    )
    progress = checkpoint.progress.model_copy(update={"shared": {}})
    return Checkpoint(progress, checkpoint.arrays).to_bytes()


def list_checkpoints(folder: str) -> list[tuple[int, str]]:
    """The step and the URI of each checkpoint in `folder`."""
    matches = map(_NAME.fullmatch, uris.contents(folder)[1])
    return [(int(match[1]), f"{folder}/{match[0]}") for match in matches if match]


def _digest(tensors: dict[str, np.ndarray], progress: str) -> str:
    digest = new_digest()
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    digest.update(progress.encode())
    return digest.hexdigest()
