"""One training, described so that another process can do it. It imports no TensorFlow."""

from tpuline.specs.manifests import Manifest
from tpuline.specs.model import ModelSpec
from tpuline.specs.training import TrainSpec


class Job(Manifest):
    records: str
    """The folder that `convert` wrote."""
    model: ModelSpec
    training: TrainSpec
    folder: str
    """The model's, which is named after its key. The chief leaves the model there."""
