"""What a JPEG's segments say, read without decoding the picture."""

from typing import NamedTuple

START, END = b"\xff\xd8", b"\xff\xd9"
_START_OF_SCAN, _EXIF = 0xDA, 0xE1
# Huffman coded and not lossless: the kinds that every decoder takes.
_REGULAR_FRAMES = (0xC0, 0xC1, 0xC2)
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Header(NamedTuple):
    width: int
    height: int
    channels: int
    regular: bool
    exif: bytes


def read_header(content: bytes) -> Header | None:
    """None unless well-formed segments lead from the start of the file to the picture."""
    if not content.startswith(START):
        return None
    at, frame, kind, exif = 2, b"", 0, b""
    while at + 4 <= len(content) and content[at] == 0xFF:
        marker = content[at + 1]
        if marker == _START_OF_SCAN and len(frame) == 6:
            regular = kind in _REGULAR_FRAMES and frame[0] == 8
            height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
            return Header(width, height, frame[5], regular, exif)
        end = at + (1 if marker == 0xFF else 2 + int.from_bytes(content[at + 2 : at + 4]))
        if marker in _FRAMES and not frame:
            frame, kind = content[at + 4 : at + 10], marker
        elif marker == _EXIF and not exif and content.startswith(b"Exif\0", at + 4):
            exif = content[at + 4 : end]
        at = end
    return None


def without_trailer(content: bytes) -> bytes:
    """Phones and downloaders append bytes after the picture's end. Other files stay whole."""
    if not content.startswith(START) or content.endswith(END):
        return content
    return content[: content.rfind(END) + 2] if END in content else content
