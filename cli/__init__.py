"""The `tpuline` command: arguments, progress and printing."""
