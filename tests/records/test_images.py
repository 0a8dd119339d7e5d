import io

import numpy as np
import pytest
import tensorflow as tf
from pictures import encoded, quadrants, swatch
from PIL import Image

from tpuline.records import images

UPRIGHT = np.asarray(quadrants())


def stored_pixels(content):
    return tf.io.decode_jpeg(images.to_jpeg(content), channels=3).numpy().astype(int)


@pytest.mark.parametrize(("mode", "progressive"), [("RGB", False), ("RGB", True), ("L", False)])
def test_a_clean_jpeg_is_stored_byte_for_byte(mode, progressive):
    content = encoded(quadrants().convert(mode), progressive=progressive)
    assert images.to_jpeg(content) == content
    assert images.inspect(content) == images.ImageFacts(48, 32, clean_jpeg=True)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGB", kind) for kind in ("PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")]
    + [("CMYK", "JPEG"), ("RGBA", "PNG")],
)
def test_other_formats_keep_their_colours(mode, kind):
    content = encoded(quadrants().convert(mode), kind, quality=100)
    assert np.abs(stored_pixels(content) - UPRIGHT).mean() < 4


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was turned: a viewer turns the pixels clockwise.
    content = encoded(Image.fromarray(np.rot90(UPRIGHT)), exif=exif, quality=100, subsampling=0)
    assert images.inspect(content) == images.ImageFacts(48, 32, False, ("exif_rotation",))
    assert np.abs(stored_pixels(content) - UPRIGHT).mean() < 4


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
def test_other_formats_are_turned_exactly_once(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(Image.fromarray(np.rot90(UPRIGHT)), kind, exif=exif, lossless=True)
    assert np.abs(stored_pixels(content) - UPRIGHT).mean() < 4


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\0\0", b"Exif\0\0II"])
def test_damaged_metadata_does_not_cost_the_picture(kind, exif):
    content = encoded(quadrants(), kind, exif=exif, dpi=(72, 72), quality=100)
    assert np.abs(stored_pixels(content) - UPRIGHT).mean() < 6


def test_transparency_becomes_white_and_16_bits_are_scaled():
    clear = encoded(Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG")
    assert stored_pixels(clear).min() >= 254
    deep = encoded(Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), "PNG")
    assert np.abs(stored_pixels(deep) - 100).max() <= 1
    assert [images.inspect(c).repairs for c in (clear, deep)] == [("alpha",), ("deep_colour",)]


JPEG = encoded(swatch("red", 0, (128, 128)), quality=95)
PNG = encoded(swatch("red", 0), "PNG")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (JPEG[: len(JPEG) // 2], "truncated"),
        (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "damaged"),
        (PNG[: len(PNG) // 2], "truncated"),
        (encoded(Image.new("F", (4, 4)), "TIFF"), "no fixed range"),
    ],
    ids=["empty", "html", "cut", "cut and closed", "cut png", "float"],
)
def test_unreadable_files_give_their_cause(content, cause):
    with pytest.raises(images.UnreadableImageError, match=cause):
        images.inspect(content)


def test_stray_bytes_between_segments_are_repaired_not_refused():
    at = JPEG.index(b"\xff\xdb")
    content = JPEG[:at] + b"\x01\x02\x03" + JPEG[at:]
    assert images.inspect(content).repairs == ("irregular_jpeg",)
    assert np.abs(stored_pixels(content) - np.asarray(Image.open(io.BytesIO(JPEG)))).mean() < 3


def test_tensorflow_decodes_what_is_stored_of_every_real_format(real_images):
    for path in real_images:
        facts = images.inspect(path.read_bytes())
        assert stored_pixels(path.read_bytes()).shape == (facts.height, facts.width, 3), path


def test_a_real_jpeg_with_headers_and_no_picture_is_unreadable(real_data):
    with pytest.raises(images.UnreadableImageError, match="truncated"):
        images.inspect((real_data / "formats/jpeg_variants/ultrahdr.jpg").read_bytes())
