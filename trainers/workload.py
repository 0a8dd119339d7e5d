"""What a task gives the training loop: its model, loss, metrics and batches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import keras

from tpuline.specs.manifests import FeatureAnalysis, Metrics
from tpuline.specs.progress import Progress

if TYPE_CHECKING:
    from tpuline.trainers.engines import Engine

# Inputs and targets, each a tensor or a nest of them, with examples along the first axis.
Batch = tuple[Any, Any]


class InputContext(NamedTuple):
    """Which host this is, and how many hosts share each batch."""

    host: int = 0
    hosts: int = 1


SINGLE_HOST = InputContext()


class TrainContext(NamedTuple):
    """What a workload may use to prepare itself."""

    engine: "Engine"
    feature_cache: str | None
    """The address of the folder in which features are kept from run to run."""
    progress: Progress


class Finished(NamedTuple):
    """The model to save, and the fields of `TrainedModel` that have the same names."""

    model: keras.Model
    temperature: float | None = None
    thresholds: tuple[float, ...] = ()
    analysis: FeatureAnalysis | None = None


@dataclass(frozen=True)
class Workload:
    build: Callable[[], keras.Model]
    loss: Callable[[Any, Any], tuple[Any, Any]]
    """From outputs and targets to the loss's sum, and the weight to divide it by."""
    eval_step: Callable[[Any, Any], Any]
    """On the devices: from outputs and validation targets to a row for each example."""
    reduce_metrics: Callable[[Iterable[Any]], Metrics]
    """On the host: from the `eval_step` outputs of all batches to the metrics."""
    metrics: tuple[str, ...]
    """The metrics' names. The first is the main one, where higher is better. Any loss is last."""
    batches: Callable[[InputContext, int], Iterable[Batch]]
    """Endless training batches, starting at the given step."""
    validation: Callable[[InputContext, int], Iterable[Batch]]
    """The validation split in batches of the given global size. All hosts get equally many."""
    freeze: Callable[[keras.Model, bool], None] | None = None
    """Freezes or unfreezes the backbone."""
    prepare: Callable[["Workload", TrainContext], "Workload"] | None = None
    """Turns this workload into the one to train, once the engine is known."""
    finish: Callable[[keras.Model, Sequence[Any], Path], Finished] | None = None
    """On the chief: takes the trained model, the `eval_step` outputs of the first validation
    batches, and the model's folder."""
    head_only: bool = False
    """True if the model is only the last layers of the network that `finish` gives."""
    cpu_bfloat16: bool = False
    """True if bfloat16 is quicker, and as accurate, on a CPU that has it."""
