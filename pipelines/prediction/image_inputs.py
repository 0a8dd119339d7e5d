"""Finds the images that `predict` is given: files, folders, archives, tables and TFRecords."""

import gzip
import itertools
import os
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO, cast

from tpuline.pipelines.prediction.items import Item, Source
from tpuline.pipelines.prediction.tables import TableOptions, image_table, parquet_images
from tpuline.records import tfrecord
from tpuline.records.sources import archives, shard_names, stored_examples
from tpuline.records.sources.folders import images_below
from tpuline.records.sources.listing import Listing
from tpuline.records.sources.path_resolver import PathResolver, unwrap_archive
from tpuline.records.sources.tree import File, Folder, walk
from tpuline.records.tables.table import has_table_ending
from tpuline.specs.addresses import in_bucket
from tpuline.specs.errors import InvalidInputError
from tpuline.storage.byte_ranges import DECOMPRESSION_ERRORS, GZIP_MAGIC

_ADVICE = "Give image files, or folders, tables or TFRecords of them."


def image_source(argument: str, finder: PathResolver, options: TableOptions) -> Source:
    location = argument.rstrip("/") if in_bucket(argument) else os.path.normpath(argument)
    if ".." in argument.split("/"):  # Only the file system can follow it through a link.
        location = argument.rstrip("/")
    entry = finder.find(location)
    if entry is None:
        raise InvalidInputError(f"{argument} does not exist. {_ADVICE}")
    if isinstance(entry, Folder):
        return _folder_source(unwrap_archive(entry), finder, options)
    if has_table_ending(entry.name) or entry.name.lower().endswith(".txt"):
        return parquet_images(entry, finder.cache) or image_table(entry, finder, options)
    if _is_shard(entry):
        return Source(_records(entry, finder, options), None)
    return Source([Item(entry.path, _without_ending(entry.name), entry)], 1)


def _folder_source(folder: Folder | File, finder: PathResolver, options: TableOptions) -> Source:
    assert isinstance(folder, Folder)
    if files := list(images_below(Listing(), folder)):
        below = [file.path.removeprefix(f"{folder.path}/") for file in files]
        uses = Counter(map(_without_ending, below))
        ids = (name if uses[stem := _without_ending(name)] > 1 else stem for name in below)
        items = (
            Item(file.path.removeprefix("./"), name, file)
            for file, name in zip(files, ids, strict=True)
        )
        return Source(items, len(files))
    others = [file for subfolder in walk(folder) for file in subfolder.files()]
    if shards := list(filter(_is_shard, others)):
        records = (_records(shard, finder, options) for shard in shards)
        return Source(itertools.chain.from_iterable(records), None)
    if tables := [table for file in others if (table := parquet_images(file, finder.cache))]:
        return Source(itertools.chain(*(table.items for table in tables)), None)
    raise InvalidInputError(f"{folder.path} holds no image. {_ADVICE}")


def _is_shard(file: File) -> bool:
    if file.looks_like_image() or archives.is_archive(file):
        return False
    return shard_names.is_shard(file) or tfrecord.starts_as_record(file.head())


def _records(shard: File, finder: PathResolver, options: TableOptions) -> Iterator[Item]:
    number, path = 0, shard.local_copy(finder.cache)
    packed = shard.head().startswith(GZIP_MAGIC) and not tfrecord.starts_as_record(shard.head())
    try:
        with (gzip.open if packed else open)(path, "rb") as file:
            for number, (_, record) in enumerate(tfrecord.read_records(cast(BinaryIO, file)), 1):
                yield _record_item(f"{shard.path}#{number}", record, options.column)
    except (tfrecord.DamagedRecordError, *DECOMPRESSION_ERRORS, OSError) as error:
        cause = f"{error}, so the shard's later records are not read"
        yield Item(f"{shard.path}#{number + 1}", "", error=cause)
    finally:
        if path != shard.place.uri:  # The copies of a bucket's shards must not fill the disk.
            os.unlink(path)


def _record_item(place: str, record: bytes, feature: str | None) -> Item:
    try:
        example = stored_examples.parse(record, image_feature=feature)
    except tfrecord.DamagedRecordError as error:
        return Item(place, "", error=str(error).replace("data.columns.path", "--column"))
    name = stored_examples.find_id(record) or example.file_name or place.rpartition("/")[2]
    return Item(place, name, record[example.start : example.start + example.size])


def _without_ending(path: str) -> str:
    return os.path.splitext(path)[0]
