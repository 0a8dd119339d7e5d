"""Converts a function of pixels to ONNX and LiteRT, and runs the results in their own runtimes."""

import gc
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import loky
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import convert_phase
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tpuline.specs.errors import first_line

ConverterError = convert_phase.ConverterError
INPUT, OUTPUT = "pixels", "probabilities"
_OPSET = 17

Network = Callable[[tf.Tensor], tf.Tensor]
Runtime = Callable[[np.ndarray], np.ndarray]


def write_onnx(network: Network, size: int, path: Path) -> None:
    """The file takes batches of any size."""
    from tf2onnx import optimizer, tf_loader, tfonnx

    function = _traced(network, (None, size, size, 3))
    source, result = function.inputs[0].name, function.outputs[0].name
    frozen = tf_loader.from_function(function, [source], [result])
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen, name="")
        converted = tfonnx.process_tf_graph(
            graph,
            continue_on_error=True,  # The runtime then names the op that it lacks.
            opset=_OPSET,
            custom_op_handlers={"Erfc": (_erfc_as_erf, [])},
            input_names=[source],
            output_names=[result],
            tensors_to_rename={source: INPUT, result: OUTPUT},
        )
    # Every pass keeps a copy of the weights, or two if it catches errors. With all of tf2onnx's,
    # ConvNeXt-tiny takes over 16 GB. A runtime does the others when it loads the file.
    passes = {"transposes": optimizer.TransposeOptimizer, "constants": optimizer.ConstFoldOptimizer}
    converted = optimizer.optimize_graph(converted, catch_errors=False, optimizers=passes)
    path.write_bytes(converted.make_model("").SerializeToString())


def _erfc_as_erf(graph: Any, node: Any, name: str, arguments: object) -> None:
    """Keras writes GELU with Erfc, which ONNX lacks."""
    erf = graph.make_node("Erf", list(node.input))
    one = graph.make_const(f"{name}/one", np.float32(1))
    node.type, node.domain = "Sub", ""
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def load_onnx(path: Path) -> Runtime:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run([OUTPUT], {INPUT: pixels})[0]


def write_litert(network: Network, size: int, path: Path) -> None:
    path.write_bytes(_litert_converter(network, size).convert())


def write_int8(
    network: Network, size: int, path: Path, images: Callable[[], Iterable[np.ndarray]] | None
) -> None:
    """`images` fix the ranges of the activations. The input and the output stay floats."""
    converter = _litert_converter(network, size)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if images:
        converter.representative_dataset = lambda: ([image[None]] for image in images())
    path.write_bytes(converter.convert())


def _litert_converter(network: Network, size: int) -> Any:
    """The file takes one image at a time, since a device's accelerators need fixed shapes."""
    frozen = convert_variables_to_constants_v2(_traced(network, (1, size, size, 3)))
    return tf.lite.TFLiteConverter.from_concrete_functions([frozen])


def _traced(network: Network, shape: tuple[int | None, ...]) -> Any:
    gc.collect()  # The last conversion may have left gigabytes in cycles.
    signature = [tf.TensorSpec(shape, tf.float32, name=INPUT)]
    return tf.function(network, signature, autograph=False).get_concrete_function()


def load_litert(path: Path) -> Runtime:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=loky.cpu_count())
    interpreter.allocate_tensors()
    [source], [result] = interpreter.get_input_details(), interpreter.get_output_details()

    def run_one(image: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(source["index"], image[None])
        interpreter.invoke()
        return np.asarray(interpreter.get_tensor(result["index"])[0])

    return lambda pixels: np.stack([run_one(image) for image in pixels])


def describe_failure(error: Exception) -> str:
    """The op that a format lacks, if the converter's pages of text name one."""
    named = re.search(
        r"'tf\.(\w+)' op|No Op registered for (\w+)|:(\w+)\(-?\d+\) is not a", str(error)
    )
    return f"it lacks the op {named[named.lastindex or 0]}" if named else first_line(error)[:300]
