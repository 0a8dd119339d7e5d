"""Small images and datasets, made on the spot."""

import io
import struct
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


def with_comment(jpeg):
    """The same picture in other bytes, as a tool that tags files leaves it."""
    return jpeg[:2] + b"\xff\xfe\x00\x08tagged" + jpeg[2:]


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


def write_stripes(folder, count=40):
    """Images with a stripe in the colour of each of their labels, and a label file."""
    (folder / "train").mkdir(parents=True)
    rows = ["path,labels,split"]
    for n in range(count):
        pixels = np.random.default_rng(n).integers(0, 40, (54, 54, 3), np.uint8)
        shown = [channel for channel in range(3) if (1 + n) >> channel & 1]
        for channel in shown:
            pixels[18 * channel : 18 * channel + 18, :, channel] += 200
        (folder / f"train/{n:02}.jpg").write_bytes(encoded(Image.fromarray(pixels)))
        labels = ";".join(("red", "green", "blue")[channel] for channel in shown)
        rows.append(f"train/{n:02}.jpg,{labels},{'train' if n % 5 else 'validation'}")
    (folder / "labels.csv").write_text("\n".join(rows))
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


def scene(seed, size=(160, 120)):
    """Smooth shapes that survive resizing, and differ for each seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def turned_by_exif(kind, orientation=6, **options):
    """`quadrants`, stored so that a viewer must turn it clockwise if the orientation is 6."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(Image.fromarray(np.rot90(quadrants())), kind, exif=exif.tobytes(), **options)


def grey_press_profile():
    """A CMYK profile by which any mix without black is a grey of L* 50, or 119 in sRGB."""
    identity = struct.pack(">9i", 65536, 0, 0, 0, 65536, 0, 0, 0, 65536)
    curves, grid = bytes(range(256)), bytes([128, 128, 128, 0, 128, 128]) * 2**3
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + curves * 4 + grid + curves * 3
    head = struct.pack(">I4xI12s12x4s", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return head.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
