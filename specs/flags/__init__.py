"""The command line of tensorflow/tpu's `resnet_main.py` and EfficientNet `main.py`."""
