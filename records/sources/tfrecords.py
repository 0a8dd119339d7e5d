"""Existing TFRecord shards: finds them, verifies every record, and notes where each image lies."""

import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from tpuline.cloud import storage
from tpuline.cloud.gcs import CONNECTIONS
from tpuline.cloud.places import DECOMPRESSION_ERRORS, Place
from tpuline.records import tfrecord
from tpuline.records.cache import Cache
from tpuline.records.images import has_image_ending, starts_as_image
from tpuline.records.parallel import ordered_map, process_map
from tpuline.records.sources import stored
from tpuline.records.sources.listing import SPLIT_NAMES, ExistingShard, Listing, Numbering
from tpuline.records.sources.numbering import Found, add_stored
from tpuline.records.sources.stored import StoredExample
from tpuline.records.sources.tree import File, Folder
from tpuline.specs.data import DataSpec
from tpuline.specs.errors import InvalidInputError, TpulineError, some_of
from tpuline.specs.manifests import Records, Split
from tpuline.specs.progress import Progress, Tick

_NAME = re.compile(
    rf"(?P<split>{'|'.join(SPLIT_NAMES)})([-._](?P<index>\d+)(-of-(?P<count>\d+))?"
    r"|\.tfrec(ords?)?|\.gz|\.gzip)+",
    re.IGNORECASE,
)
_GZIP = b"\x1f\x8b\x08"
_MIXED_FROM = 100


class _Index(NamedTuple):
    digest: str
    gzip: bool
    examples: list[StoredExample]


def find_shards(folder: Folder) -> list[tuple[File, Split]]:
    """Directly in `folder`, or in its split folders, as `imagenet_to_gcs.py` leaves them."""
    inner = [one for one in folder.folders() if one.name.lower() in SPLIT_NAMES]
    found = []
    for file in (file for one in (folder, *inner) for file in one.files()):
        word = re.match("[a-z]*", file.name.lower())
        if word and word[0] in SPLIT_NAMES and is_shard(file):
            found.append((file, SPLIT_NAMES[word[0]]))
    # Images come before the records that were made of them.
    return [] if found and _has_class_folders(folder, inner) else found


def _has_class_folders(folder: Folder, splits: list[Folder]) -> bool:
    pictured = [f for f in folder.folders() if any(map(has_image_ending, f.entries.files))]
    return len(pictured) > 1 or any(split.folders() for split in splits)


def is_shard(file: File) -> bool:
    if found := _NAME.fullmatch(file.name):  # By its name, since its first bytes may be damaged.
        return bool(found["count"]) or not starts_as_image(file.head())
    return "." not in file.name.replace(".tfrec", "") and tfrecord.starts_as_record(file.head())


def list_shards(
    listing: Listing,
    folder: Folder,
    shards: list[tuple[File, Split]],
    data: DataSpec,
    cache: Cache,
    progress: Progress,
) -> None:
    _check_complete([file for file, _ in shards])
    manifest = _own_manifest(folder)
    expected = {shard.name: shard.digest for shard in manifest.shards} if manifest else {}
    found: list[Found] = []
    for (file, split), (uri, index) in zip(shards, _indexes(shards, cache, progress), strict=True):
        if expected.get(file.name, index.digest) != index.digest:
            raise InvalidInputError(
                f"{file.path} is not as its manifest describes it. Copy or convert it again."
            )
        own, count = uri == file.place.uri, len(index.examples)
        if count:  # tensorflow/tpu's script leaves empty shards at the end of a small set.
            facts = count, file.place.size, index.digest, index.gzip
            listing.shards.append(ExistingShard(file.path, uri, own, split, *facts))
        for number, example in enumerate(index.examples):
            place = Place(uri, example.size, "gzip slice" if index.gzip else "slice", example.start)
            name = f" ({example.file_name})" if example.file_name else ""
            found.append((File(f"{file.path}#{number}{name}", place, file.stamp), split, example))
    known = Numbering(manifest.first_label, manifest.classes) if manifest else None
    add_stored(listing, folder.path, found, data, known)
    _check_mixed(listing, folder)


def _indexes(
    shards: list[tuple[File, Split]], cache: Cache, progress: Progress
) -> Iterator[tuple[str, _Index]]:
    uris = list(ordered_map(lambda shard: shard[0].on_this_machine(cache), shards, CONNECTIONS))
    known = [cache.shard_index(file.path, file.stamp) for file, _ in shards]
    pending = [
        (file.path, uri)
        for (file, _), uri, text in zip(shards, uris, known, strict=True)
        if text is None
    ]
    scanned = process_map(_scan, pending)
    for done, ((file, _), uri, text) in enumerate(zip(shards, uris, known, strict=True), 1):
        if text is None:
            text = next(scanned)
            cache.remember_shard(file.path, file.stamp, text)
        progress(Tick("verifying", done, len(shards), "shards"))
        digest, packed, examples = json.loads(text)
        yield uri, _Index(digest, packed, [StoredExample(*example) for example in examples])


def _scan(shard: tuple[str, str]) -> str:
    """The shard's index, as JSON."""
    path, uri = shard
    examples: list[StoredExample] = []
    with open(uri, "rb") as raw:
        head = raw.peek(12)
        packed = head.startswith(_GZIP) and not tfrecord.starts_as_record(head)
        file = cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if packed else raw
        try:
            for offset, record in tfrecord.read_records(file):
                examples.append(stored.parse(record, offset))
        except (tfrecord.DamagedRecordError, *DECOMPRESSION_ERRORS) as error:
            raise InvalidInputError(
                f"{path}: record {len(examples):,} cannot be read: {error}. Copy the shard again, "
                "or write it afresh."
            ) from None
    return json.dumps(_Index(storage.digest_file(Path(uri)), packed, examples))


def _check_complete(files: list[File]) -> None:
    """Names such as train-00003-of-00008 say what must be there."""
    sets: dict[str, dict[int, dict[int, File]]] = {}
    for file in files:
        name = _NAME.fullmatch(file.name)
        if not name or not name["count"]:
            continue
        by_count = sets.setdefault(SPLIT_NAMES[name["split"].lower()], {})
        earlier = by_count.setdefault(int(name["count"]), {}).setdefault(int(name["index"]), file)
        if earlier is not file or len(by_count) > 1:
            other = earlier if earlier is not file else next(iter(by_count[min(by_count)].values()))
            raise InvalidInputError(
                f"{file.path} and {other.path} belong to two copies of the same split, so examples "
                "would be read twice. Move one copy away."
            )
    for split, by_count in sets.items():
        [(count, present)] = by_count.items()
        first = 1 if count in present else 0
        if missing := [str(n) for n in range(first, first + count) if n not in present]:
            home = next(iter(present.values())).path.rpartition("/")[0]
            raise InvalidInputError(
                f"data.source: {home} has {len(present):,} of its {count:,} {split} shards, and "
                f"lacks number {some_of(missing)}. Copy the missing ones."
            )


def _own_manifest(folder: Folder) -> Records | None:
    file = folder.entries.files.get(storage.MANIFEST)
    try:
        return storage.parse_manifest(file.read(), Records, file.path) if file else None
    except TpulineError:
        return None  # Another program's.


def _check_mixed(listing: Listing, folder: Folder) -> None:
    labels = [candidate.label for candidate in listing.candidates if candidate.split == "train"]
    changes = sum(map(str.__ne__, labels, labels[1:]))
    if len(labels) >= _MIXED_FROM and changes < len(set(labels)) <= len(labels) / 10:
        listing.warn(
            folder.path,
            "unmixed_records",
            "the training records are sorted by class, so batches may hold few classes; convert "
            "from the images to have them mixed",
        )
