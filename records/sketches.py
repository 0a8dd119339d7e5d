"""A picture in a kilobyte, which stays alike when the picture is resized or encoded again."""

import mmap
import tempfile

import numpy as np
from PIL import Image

SIDE = 32
_COLOUR_SIDE = 4
GREY_BYTES = SIDE * SIDE
_SKETCH_BYTES = GREY_BYTES + 3 * _COLOUR_SIDE**2
_IN_MEMORY_BYTES = 256 << 20


def sketch(picture: Image.Image, box: tuple[float, float, float, float] | None = None) -> bytes:
    """32x32 grey levels, then 4x4 colours."""
    small = picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box, reducing_gap=4)
    return small.convert("L").tobytes() + small.reduce(SIDE // _COLOUR_SIDE).tobytes()


class Sketches:
    """One row for each image. Many of them lie in a temporary file, which the system can page."""

    def __init__(self, count: int) -> None:
        size = max(1, count) * _SKETCH_BYTES
        if size <= _IN_MEMORY_BYTES:
            self._bytes = mmap.mmap(-1, size)
        else:
            with tempfile.TemporaryFile() as file:
                # Written out, so that a full disk is an error now and not a crash later.
                for start in range(0, size, 1 << 20):
                    file.write(bytes(min(1 << 20, size - start)))
                file.flush()
                self._bytes = mmap.mmap(file.fileno(), size)
        self.rows = np.frombuffer(self._bytes, np.uint8).reshape(-1, _SKETCH_BYTES)

    def put(self, index: int, sketch: bytes) -> None:
        start = index * _SKETCH_BYTES
        self._bytes[start : start + len(sketch)] = sketch
