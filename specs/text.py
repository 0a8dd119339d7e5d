"""Converts between bytes and text, in the same way under every locale."""

import codecs
from collections.abc import Iterable, Iterator

import webencodings

from tpuline.specs.errors import InvalidInputError

DEFAULT_ENCODING = "utf-8"


class UndecodableError(InvalidInputError):
    """A file's bytes are not text in the encoding that it is read with."""


def name_bytes(name: str) -> bytes:
    """A file's name as UTF-8. Bytes that were not UTF-8 on the disk come back as they were."""
    return name.encode(errors="surrogateescape")


def decode(content: bytes, path: str, encoding: str | None = None) -> str:
    return "".join(decode_chunks([content], path, encoding))


def decode_chunks(chunks: Iterable[bytes], path: str, encoding: str | None = None) -> Iterator[str]:
    """Decode as the byte order mark says, or else as `encoding`.

    `encoding` is the spec's `data.encoding`. It is None for a file that the key does not apply to,
    such as the spec itself, which must be UTF-8.
    """
    name, line = encoding or DEFAULT_ENCODING, 1
    codec = webencodings.Encoding(name, codecs.lookup(name))
    try:
        for text in webencodings.iter_decode(chunks, codec, "strict")[0]:
            line += text.count("\n")
            yield text
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += len((error.object[: error.start] + b".").splitlines()) - 1
        raise undecodable_error(path, line, encoding) from None


def undecodable_error(path: str, line: int, encoding: str | None) -> UndecodableError:
    advice = ", or set data.encoding to the one it has, such as cp1252" if encoding else ""
    return UndecodableError(
        f"{path}:{line}: this line is not valid {(encoding or DEFAULT_ENCODING).upper()}. Save the "
        f"file as UTF-8{advice}."
    )


def escape_formula(cell: str) -> str:
    """Put ' before text that a spreadsheet would run as a formula, or that starts with ' itself."""
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@'")) else cell
