"""Multi-label classification: its loss, thresholds, metrics and outputs."""
