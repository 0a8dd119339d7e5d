"""Multi-label classification: label files in which an image has any number of classes."""
