"""Lets a task's code use a model that runs behind a server, as if it were loaded here."""

import base64
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tpuline.specs.errors import TpulineError, first_line
from tpuline.specs.manifests import ServingInfo
from tpuline.specs.serving import DEFAULT_SIGNATURE, IMAGE_INPUT
from tpuline.storage.manifests import read_manifest
from tpuline.storage.workspace import GRAPH_FILE, SERVING_FILE

# Given a signature's name and instances in the row format, it returns their predictions.
Ask = Callable[[str, list[dict[str, Any]]], list[Any]]


class RemoteRunner:
    """An `ExportRunner`. Of the SavedModel in `folder`, it reads only the graph and the classes."""

    def __init__(self, folder: Path, ask: Ask) -> None:
        self.info, self._ask = read_manifest(folder, ServingInfo, SERVING_FILE), ask
        [graph] = SavedModel.FromString((folder / GRAPH_FILE).read_bytes()).meta_graphs
        self._signatures = graph.signature_def
        [self.input_name] = self._signatures[DEFAULT_SIGNATURE].inputs

    def __call__(self, inputs: Sequence[bytes] | tf.Tensor) -> dict[str, np.ndarray]:
        return self.run(DEFAULT_SIGNATURE, **{self.input_name: inputs})

    def run(self, signature: str, /, **inputs: object) -> dict[str, np.ndarray]:
        columns = (tf.convert_to_tensor(values, tf.string).numpy() for values in inputs.values())
        instances = [
            {name: to_json(name, value) for name, value in zip(inputs, row, strict=True)}
            for row in zip(*columns, strict=True)
        ]
        rows, outputs = self._ask(signature, instances), self._signatures[signature].outputs
        try:
            if len(rows) != len(instances):
                raise ValueError(f"{len(rows)} predictions for {len(instances)} instances")
            if len(outputs) == 1:
                rows = [dict.fromkeys(outputs, row) for row in rows]
            return {
                name: _to_array([row[name] for row in rows], tf.as_dtype(output.dtype))
                for name, output in outputs.items()
            }
        except (KeyError, IndexError, TypeError, ValueError) as error:
            message = f"The server's answer is not this model's ({first_line(error)})."
            raise TpulineError(message) from error


def to_json(name: str, value: bytes | np.ndarray) -> Any:
    """One instance's value for the input `name`."""
    if not isinstance(value, bytes):
        return [to_json(name, part) for part in value]
    return {"b64": base64.b64encode(value).decode()} if name == IMAGE_INPUT else value.decode()


def _to_array(values: list[Any], dtype: tf.DType) -> np.ndarray:
    """Vertex AI turns every number into a float, and the server writes NaN as null."""
    if dtype == tf.string:
        return np.strings.encode(np.array(values, str), "utf-8").astype(object)
    return np.array(values, float).astype(dtype.as_numpy_dtype)
