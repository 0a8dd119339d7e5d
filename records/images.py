"""Decodes an image file, and makes it a JPEG that TensorFlow reads as a viewer shows the file."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
# A file with one of these endings was meant as an example, so failing to read it is a loss.
_IMAGE_ENDINGS = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".jxl"}
    | {".mpo", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_JPEG_MAX_SIDE = 65_500

REPAIRS = {
    "exif_rotation": "turned upright, as its EXIF orientation says",
    "cmyk": "converted from CMYK to RGB",
    "alpha": "its transparent parts were laid on white",
    "deep_colour": "scaled from 16 bits to 8",
    "frames": "only its first frame is used",
    "irregular_jpeg": "an irregular JPEG, encoded afresh",
}


class UnreadableImageError(Exception):
    """Its message is the cause, in words that can follow the file's name."""


@dataclass(frozen=True)
class ImageFacts:
    width: int
    height: int
    clean_jpeg: bool
    """It is stored byte for byte."""
    repairs: tuple[str, ...] = ()


def is_meant_as_image(path: Path) -> bool:
    """By its ending or, failing that, by its first bytes."""
    if path.suffix.lower() in _IMAGE_ENDINGS:
        return True
    if not path.is_file():
        return False
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's readers raise many kinds on bytes that are not theirs.
        return False


def read_file(path: Path) -> bytes:
    if not path.is_file():  # Opening a pipe would wait for ever.
        raise UnreadableImageError("not a regular file, or a link that leads nowhere")
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImageError(f"cannot be read ({error.strerror})") from None


def inspect(content: bytes) -> ImageFacts:
    """Decode the whole image, or raise `UnreadableImageError`."""
    return _decode(content)[0]


def to_jpeg(content: bytes) -> bytes:
    """The bytes that a record holds for this file."""
    _, picture = _decode(content)
    if picture is None:
        return content
    encoded: bytes = simplejpeg.encode_jpeg(
        np.ascontiguousarray(picture), quality=100, colorsubsampling="444"
    )
    return encoded


def _decode(content: bytes) -> tuple[ImageFacts, Image.Image | None]:
    """The facts, and the RGB pixels unless the file can be stored as it is."""
    if not content:
        raise UnreadableImageError("the file is empty")
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if max(image.size) > _JPEG_MAX_SIDE:
            raise UnreadableImageError(f"a side is longer than {_JPEG_MAX_SIDE:,} pixels")
        is_jpeg = image.format in ("JPEG", "MPO")
        repairs = []
        if not is_jpeg:
            image.load()
        elif not _is_regular_jpeg(content):
            repairs.append("irregular_jpeg")
        if turned := _is_turned(image):
            repairs.append("exif_rotation")
        if image.mode == "CMYK":
            repairs.append("cmyk")
        if is_jpeg and not repairs:
            return ImageFacts(*image.size, clean_jpeg=True), None
        if not is_jpeg and getattr(image, "is_animated", False):
            repairs.append("frames")
        picture = _to_rgb(ImageOps.exif_transpose(image) if turned else image, repairs)
        return ImageFacts(*picture.size, clean_jpeg=False, repairs=tuple(repairs)), picture
    except UnreadableImageError:
        raise
    except UnidentifiedImageError:
        raise UnreadableImageError(
            f"not an image in a format that is read ({', '.join(_FORMATS)})"
        ) from None
    except Exception as error:  # Pillow's readers raise many kinds on damaged bytes.
        raise UnreadableImageError(f"cannot be decoded ({error})") from None


def _is_turned(image: Image.Image) -> bool:
    try:
        return image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
    except Exception:  # A viewer shows a picture whose metadata is damaged, as it is stored.
        return False


def _is_regular_jpeg(content: bytes) -> bool:
    """Whether every decoder takes it. Raises if part of the picture is lost."""
    try:
        # An eighth of the size still reads every coefficient, at a fraction of the cost.
        simplejpeg.decode_jpeg(content, colorspace=_colorspace(content), min_height=1, min_width=1)
    except ValueError as error:
        cause = str(error)
        damaged = "Corrupt JPEG data" in cause and "extraneous bytes" not in cause
        if damaged or "Premature end" in cause:
            raise UnreadableImageError(f"truncated or damaged ({cause})") from None
        return False
    return _frame_marker(content) in (0xC0, 0xC1, 0xC2)  # Huffman coded, and not lossless.


def _colorspace(content: bytes) -> str:
    return "CMYK" if simplejpeg.decode_jpeg_header(content)[2] in ("CMYK", "YCCK") else "GRAY"


def _frame_marker(content: bytes) -> int | None:
    at = 2
    while at + 4 <= len(content) and content[at] == 0xFF:
        marker = content[at + 1]
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):
            return marker
        at += 1 if marker == 0xFF else 2 + int.from_bytes(content[at + 2 : at + 4])
    return None


def _to_rgb(image: Image.Image, repairs: list[str]) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_eight_bits(image)
        repairs.append("deep_colour")
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    if image.getchannel("A").getextrema()[0] != 255:
        repairs.append("alpha")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 65_535:
        raise UnreadableImageError("its pixels have no fixed range; save it with 8 or 16 bits")
    grey = Image.fromarray(np.rint(values / 257).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey
