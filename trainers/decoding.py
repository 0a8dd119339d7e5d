"""Decodes image files inside a TensorFlow graph, the way conversion does outside one.

TensorFlow's decoders ignore EXIF orientation and drop alpha. An export that relied on them alone
would see a phone's photos sideways, although the model was scored on upright ones.
"""

import tensorflow as tf

# The default, fast method is several levels off on JPEGs of quality 100, which conversion writes.
ACCURATE_DCT = "INTEGER_ACCURATE"

_ORIENTATION_TAG = 0x0112
_EXIF_SEGMENT, _START_OF_SCAN = 0xE1, 0xDA


def decode_upright(encoded: tf.Tensor) -> tf.Tensor:
    """RGB pixels, as uint8, of a JPEG, PNG, GIF, BMP or WebP file."""
    image = tf.case(
        [
            (_has(encoded, 0, b"\xff\xd8"), lambda: _jpeg(encoded)),
            (_has(encoded, 0, b"\x89PNG"), lambda: _on_white(tf.io.decode_png(encoded))),
            (_has(encoded, 8, b"WEBP"), lambda: _on_white(tf.io.decode_webp(encoded)[0])),
        ],
        default=lambda: tf.io.decode_image(encoded, channels=3, expand_animations=False),
    )
    return tf.ensure_shape(image, (None, None, 3))


def _has(encoded: tf.Tensor, at: tf.Tensor | int, expected: bytes) -> tf.Tensor:
    return tf.equal(_slice(encoded, at, len(expected)), expected)


def _slice(encoded: tf.Tensor, at: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    return tf.strings.substr(encoded, tf.minimum(at, tf.strings.length(encoded)), length)


def _bytes(encoded: tf.Tensor, at: tf.Tensor | int, length: int) -> tf.Tensor:
    """`length` bytes as integers. Those past the end are zero."""
    piece = tf.strings.join([_slice(encoded, at, length), b"\0" * length])
    return tf.cast(tf.io.decode_raw(piece, tf.uint8)[:length], tf.int32)


def _on_white(image: tf.Tensor) -> tf.Tensor:
    """From a file's own channels: grey or RGB, with or without alpha.

    Asking the PNG decoder for four would not do: below 8 bits it adds an almost clear alpha.
    """
    channels = tf.shape(image)[-1]
    pixels = tf.cast(image, tf.float32)
    colour = tf.gather(pixels, tf.where(channels < 3, [0, 0, 0], [0, 1, 2]), axis=-1)
    opacity = tf.where(tf.equal(channels % 2, 0), pixels[..., -1:] / 255, 1.0)
    return tf.cast(tf.round(colour * opacity + 255 * (1 - opacity)), tf.uint8)


def _jpeg(encoded: tf.Tensor) -> tf.Tensor:
    image = tf.io.decode_jpeg(encoded, channels=3, dct_method=ACCURATE_DCT)
    orientation = _orientation(encoded)

    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(tf.equal(orientation, values))

    def turned() -> tf.Tensor:
        axes = tf.where(among(5, 6, 7, 8), [1, 0, 2], [0, 1, 2])
        mirrored = tf.where(tf.stack([among(3, 4, 7, 8), among(2, 3, 6, 7)]))[:, 0]
        return tf.reverse(tf.transpose(image, axes), mirrored)

    return tf.cond(orientation > 1, turned, lambda: image)


def _orientation(encoded: tf.Tensor) -> tf.Tensor:
    """The JPEG's EXIF orientation, or 0."""

    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return _has(encoded, at, bytes([0xFF, _EXIF_SEGMENT])) & _has(encoded, at + 4, b"Exif\0")

    def is_other_header(at: tf.Tensor) -> tf.Tensor:
        marker = _bytes(encoded, at, 2)
        return tf.equal(marker[0], 0xFF) & tf.not_equal(marker[1], _START_OF_SCAN) & ~is_exif(at)

    def following(at: tf.Tensor) -> list[tf.Tensor]:
        head = _bytes(encoded, at, 4)
        return [at + tf.where(tf.equal(head[1], 0xFF), 1, 2 + head[2] * 256 + head[3])]

    [at] = tf.while_loop(is_other_header, following, [tf.constant(2)])
    return tf.cond(is_exif(at), lambda: _tiff_orientation(encoded, at + 10), lambda: tf.constant(0))


def _tiff_orientation(encoded: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """EXIF is a TIFF file: a byte order, the place of a table, and there 12 bytes for each tag."""
    little = _has(encoded, start, b"II")
    place_values = tf.where(little, [1, 256], [256, 1])

    def short(pairs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(pairs * place_values, axis=-1)

    # The segment is under 64 KiB, so the low half of a 32-bit offset is all of it.
    table = start + short(_bytes(encoded, start + tf.where(little, 4, 6), 2))
    count = short(_bytes(encoded, table, 2))
    most = 256
    entries = short(tf.reshape(_bytes(encoded, table + 2, most * 12), (most, 6, 2)))[:count]
    # The value is a 16-bit number, or from some writers a 32-bit one with a zero half.
    values = tf.where(tf.equal(entries[:, 1], 4), entries[:, 4] + entries[:, 5], entries[:, 4])
    return tf.reduce_sum(tf.boolean_mask(values, tf.equal(entries[:, 0], _ORIENTATION_TAG))[:1])
