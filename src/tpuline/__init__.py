"""One short spec takes a dataset to a scored, exported model, through a Kubeflow pipeline."""

__version__ = "0.1.0"
