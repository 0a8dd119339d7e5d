"""Thumbnails for the report: of the files that findings name, and of stored examples."""

import base64
import io
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from tpuline.records import tfrecord
from tpuline.records.images import decoder
from tpuline.records.scan import ScanResult
from tpuline.records.shard_reader import read_split
from tpuline.specs.dataset import Split
from tpuline.specs.errors import Finding, printable
from tpuline.specs.manifests import Gallery, Records, Sample
from tpuline.storage import byte_ranges

_SIDE = 192
_MAX_PER_KIND, _MAX_FINDINGS, _MAX_SAMPLES = 6, 36, 24


def thumbnail(content: bytes) -> str:
    """A base64 JPEG thumbnail of the image as training sees it."""
    with Image.open(io.BytesIO(decoder.to_jpeg(content, 2 * _SIDE))) as image:
        image.thumbnail((_SIDE, _SIDE))
        return to_base64_jpeg(image)


def to_base64_jpeg(image: Image.Image) -> str:
    small = io.BytesIO()
    image.convert("RGB").save(small, "JPEG", quality=80)
    return base64.b64encode(small.getvalue()).decode()


def findings_gallery(scan: ScanResult) -> Gallery:
    """Thumbnails for the first few findings of each kind, in the report's order."""
    shown: Counter[str] = Counter()
    paths: dict[str, None] = {}
    for finding in sorted(scan.inventory.findings, key=Finding.rank):
        has_room = shown[finding.kind] < _MAX_PER_KIND and shown.total() < _MAX_FINDINGS
        if has_room and finding.path in scan.finding_files and finding.kind != "unreadable":
            shown[finding.kind] += 1
            paths.update(dict.fromkeys({finding.path, finding.other} & scan.finding_files.keys()))
    samples = []
    for path in sorted(paths):
        with suppress(OSError, decoder.UnreadableImageError):
            content = byte_ranges.read(scan.finding_files[path])
            samples.append(Sample(name=path, jpeg=thumbnail(content)))
    return Gallery(exhibits=tuple(samples))


def stored_examples(
    folder: Path, records: Records, split: Split, positions: Collection[int]
) -> Iterator[tuple[int, str, bytes]]:
    """The position, file name and image of these examples, counted in the split's order."""
    for position, place, record in read_split(folder, records, split, positions):
        name, image = _name_and_image(record)
        yield position, name or place, image


def names_and_thumbnails(
    folder: Path, records: Records, split: Split, positions: Sequence[int]
) -> tuple[dict[int, str], dict[int, str]]:
    """By position: the file names of these examples, and thumbnails of the first few."""
    names, thumbnails, shown = {}, {}, set(positions[:_MAX_SAMPLES])
    for position, name, image in stored_examples(folder, records, split, set(positions)):
        names[position] = printable(name)
        if position in shown:
            with suppress(decoder.UnreadableImageError):
                thumbnails[position] = thumbnail(image)
    return names, thumbnails


def _name_and_image(record: bytes) -> tuple[str, bytes]:
    features = tfrecord.decode_example(record)
    name, image = (
        b"".join(record[span] for span in features.get(key, ())[:1] if isinstance(span, slice))
        for key in ("image/filename", "image/encoded")
    )
    return name.decode(errors="surrogateescape"), image
