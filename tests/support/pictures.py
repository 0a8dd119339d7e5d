"""Small images and datasets, made on the spot."""

import io
import zlib

import numpy as np
from PIL import Image

COLOURS = {
    "red": (200, 40, 40),
    "green": (40, 200, 40),
    "blue": (40, 40, 200),
    "amber": (220, 180, 30),
}


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def swatch(colour, seed, size=(40, 36)):
    """A noisy patch of one colour: different for each seed, and easy to classify."""
    noise = np.random.default_rng(seed).integers(-30, 30, (size[1], size[0], 3))
    return Image.fromarray((np.array(COLOURS[colour]) + noise).clip(0, 255).astype(np.uint8))


def write_classes(folder, counts, salt=""):
    """`counts` maps a colour to its number of files."""
    for colour, count in counts.items():
        (folder / colour).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            seed = zlib.crc32(f"{folder.name}/{colour}/{index}{salt}".encode())
            (folder / colour / f"{salt}{index}.jpg").write_bytes(encoded(swatch(colour, seed)))
    return folder


def write_colours(folder):
    """24 training images and 13 validation images."""
    write_classes(folder / "train", {"red": 8, "green": 8, "blue": 8})
    write_classes(folder / "validation", {"red": 6, "green": 4, "blue": 3})
    return folder


def quadrants(width=48, height=32):
    """Four flat colours, so that any turn or mirroring shows."""
    pixels = np.zeros((height, width, 3), np.uint8)
    top, left = height // 2, width // 2
    pixels[:top, :left], pixels[:top, left:] = COLOURS["red"], COLOURS["green"]
    pixels[top:, :left], pixels[top:, left:] = COLOURS["blue"], COLOURS["amber"]
    return Image.fromarray(pixels)


def reference_image():
    """160x160 rings and stripes. Integer arithmetic gives the same pixels on every machine."""
    y, x = np.mgrid[:160, :160]
    rings = ((x - 60) ** 2 + (y - 90) ** 2) // 12
    return (np.stack([rings, 3 * x + y, (x // 20 + y // 16) % 2 * 200 + x // 4], -1) % 256).astype(
        np.uint8
    )
