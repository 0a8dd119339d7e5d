"""Swaps a method of some Keras layers for a while, so that a trace uses another implementation."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras


@contextmanager
def overriding(
    model: keras.Model,
    applies: Callable[[keras.Layer], bool],
    method: str,
    replacement: Callable[..., Any],
) -> Iterator[None]:
    """Inside, each layer that `applies` calls `replacement(layer, ...)` as its `method`."""
    layers = [layer for layer in model._flatten_layers() if applies(layer)]
    for layer in layers:
        setattr(layer, method, functools.partial(replacement, layer))
    try:
        yield
    finally:
        for layer in layers:
            delattr(layer, method)
