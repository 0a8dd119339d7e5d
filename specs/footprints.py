"""What `plan` asks the TPU compiler, and what it answers."""

from tpuline.specs.manifests import Manifest, Part
from tpuline.specs.recipe import Recipe


class Question(Part):
    accelerator: str
    recipe: Recipe
    classes: int
    eval_batch_size: int
    most_steps: int
    code: str | None = None
    """The folder of a model function's module."""


class Footprint(Manifest):
    hbm_bytes: int
    """On each device, at the peak of the step that needs most."""
    largest: str
    """That step: training or evaluation."""
    compiled: bool = True
    """False if the compiler gave up for lack of memory."""
    flops: float | None = None
    """Of one training step, on all devices together."""
    traffic_bytes: float | None = None
    """What that step reads from and writes to memory."""
