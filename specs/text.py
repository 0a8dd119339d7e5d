"""Between bytes and text, in the same way under every locale."""

import codecs


def name_bytes(name: str) -> bytes:
    """A file's name as UTF-8. Bytes that were not UTF-8 on the disk come back as they were."""
    return name.encode(errors="surrogateescape")


def decode(raw: bytes) -> str:
    """UTF-8, UTF-16 or Windows-1252, as editors and spreadsheets save them."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", "replace")
    if raw[:4].count(0) == 2:  # UTF-16 without its mark: every other byte of plain letters is 0.
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be", "replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")
