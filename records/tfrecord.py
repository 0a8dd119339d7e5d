"""The TFRecord framing and the `tf.train.Example` encoding, without TensorFlow's slow import."""

import struct
from collections.abc import Mapping

import google_crc32c


def frame(record: bytes) -> bytes:
    """One record as it lies in a file: length, its checksum, the bytes, their checksum."""
    length = struct.pack("<Q", len(record))
    return b"".join((length, _masked_crc(length), record, _masked_crc(record)))


def encode_example(features: Mapping[str, bytes | int]) -> bytes:
    """A `tf.train.Example` with one value in each feature. Keys are sorted, so bytes repeat."""
    entries = (
        _field(1, _field(1, name.encode()) + _field(2, _feature(value)))
        for name, value in sorted(features.items())
    )
    return _field(1, b"".join(entries))


def _feature(value: bytes | int) -> bytes:
    if isinstance(value, bytes):
        return _field(1, _field(1, value))  # Feature.bytes_list
    return _field(3, _field(1, _varint(value % 2**64)))  # Feature.int64_list, packed


def _field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _masked_crc(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
