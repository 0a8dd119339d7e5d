"""One input of `predict`, and a run of them from one file or folder."""

from collections.abc import Iterable
from typing import NamedTuple

from tpuline.records.images import decoder
from tpuline.records.sources.tree import File
from tpuline.storage import byte_ranges


class Item(NamedTuple):
    input: str
    """What the user knows it by: an image's place, or the text itself."""
    id: str
    content: File | bytes = b""
    error: str = ""
    """Why it gets no prediction."""


class Source(NamedTuple):
    items: Iterable[Item]
    size: int | None
    """How many items there are. None if that shows only once they have been read."""


def load_image(item: Item) -> Item:
    """The item with the JPEG that training would have made of it, or with an error."""
    if item.error:
        return item
    try:
        if isinstance(content := item.content, File):
            content.check()
            content = byte_ranges.read(content.place)
        return item._replace(content=decoder.to_jpeg(content))
    except OSError as error:
        return item._replace(content=b"", error=f"cannot be read ({error.strerror})")
    except decoder.UnreadableImageError as error:
        return item._replace(content=b"", error=str(error))
