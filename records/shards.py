"""Writes examples as TFRecord shards in the schema of tensorflow/tpu's `imagenet_to_gcs.py`."""

import functools
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tpuline.cloud import storage
from tpuline.records import images, tfrecord
from tpuline.records.examples import Example
from tpuline.records.parallel import ordered_map
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Inventory, Records, Shard, Split
from tpuline.specs.progress import Progress, Tick, silent

SHARD_BYTES = 128 << 20
# Raise it when the same files would give other records, so that old ones are not reused.
_CONVERSION = 1
_FIRST_LABEL = 1


def records_key(inventory: Inventory, seed: int) -> str:
    return storage.key_of("records", _CONVERSION, inventory.fingerprint, seed)


def find_records(folder: Path) -> Records | None:
    """The finished records in `folder`, if every shard is still as it was written."""
    records = storage.find_manifest(folder, Records)
    if records is None:
        return None
    digests = {shard.name: shard.digest for shard in records.shards}
    return None if storage.first_damaged(folder, digests) else records


def write_records(
    folder: Path,
    inventory: Inventory,
    examples: Sequence[Example],
    seed: int,
    progress: Progress = silent,
) -> Records:
    labels = {name: label for label, name in enumerate(inventory.classes, _FIRST_LABEL)}
    # Sorting by a seeded hash is a shuffle that no version of Python or NumPy can change.
    shuffled = sorted(examples, key=lambda example: storage.key_of(seed, example.identity))
    shards: list[Shard] = []
    written = itertools.count(1)
    with storage.replacing_folder(folder) as partial:
        for split in inventory.examples:
            for name, members in _shards(split, [e for e in shuffled if e.split == split]):
                path, digest = partial / name, storage.new_digest()
                with storage.replacing(path) as file:
                    for record in ordered_map(functools.partial(_record, labels), members):
                        file.write(record)
                        digest.update(record)
                        progress(Tick("writing", next(written), len(examples), "images"))
                shards.append(
                    Shard(
                        name=name,
                        split=split,
                        examples=len(members),
                        size=path.stat().st_size,
                        digest=digest.hexdigest(),
                    )
                )
        records = Records(
            key=records_key(inventory, seed),
            classes=inventory.classes,
            first_label=_FIRST_LABEL,
            examples=inventory.examples,
            shards=tuple(shards),
        )
        storage.write_manifest(partial, records)
    return records


def _shards(split: Split, examples: list[Example]) -> Iterator[tuple[str, list[Example]]]:
    """Equal runs of examples, none of them empty."""
    count = min(len(examples), math.ceil(sum(e.size for e in examples) / SHARD_BYTES))
    for index in range(count):
        start, end = index * len(examples) // count, (index + 1) * len(examples) // count
        yield f"{split}-{index:05d}-of-{count:05d}", examples[start:end]


def _record(labels: Mapping[str, int], example: Example) -> bytes:
    try:
        content = images.read_file(Path(example.path))
    except images.UnreadableImageError:
        content = b""
    if storage.digest_bytes(content) != example.digest:
        raise TpulineError(
            f"{example.path} changed or went away after it was validated. "
            "Run again once nothing is writing to the data."
        )
    features: dict[str, bytes | int] = {
        "image/encoded": content if example.clean_jpeg else images.to_jpeg(content),
        "image/class/label": labels[example.label],
        "image/class/synset": example.label.encode(),
        "image/height": example.height,
        "image/width": example.width,
        "image/channels": 3,
        "image/colorspace": b"RGB",
        "image/format": b"JPEG",
        "image/filename": os.fsencode(os.path.basename(example.path)),
    }
    return tfrecord.frame(tfrecord.encode_example(features))
