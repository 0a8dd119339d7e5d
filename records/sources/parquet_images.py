"""Reads Parquet files that hold the images themselves, as Hugging Face's datasets do.

The images are copied end to end into one file in the cache, from which any of them can be read.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa

from tpuline.records.cache import Cache
from tpuline.records.images.decoder import starts_as_image
from tpuline.records.sources.image_tables import ImageTable, open_table
from tpuline.records.sources.label_columns import Entry, read_entries
from tpuline.records.sources.listing import (
    SPLIT_NAMES,
    Candidate,
    Listing,
    class_name,
    split_in_name,
)
from tpuline.records.sources.tree import File, Folder, walk
from tpuline.records.tables import parquet_reader
from tpuline.specs.dataset import Split
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.image_sections import ImageDataSpec
from tpuline.storage.byte_ranges import ByteRange

_UNLABELLED = "-1"


def find_files(source: Folder | File, cache: Cache) -> list[tuple[File, Split | None]]:
    """The source's Parquet files of images. Their names or their folders give their splits."""
    if isinstance(source, File):
        is_parquet = source.head().startswith(parquet_reader.MAGIC)
        return [(source, None)] if is_parquet and image_column(source, cache) else []
    inner = source.folders()
    near = [f for f in inner if len(inner) == 1 or f.name.lower() in ("data", *SPLIT_NAMES)]
    folders = [source, *(below for folder in near for below in walk(folder))]
    files = [
        (file, split_in_name(file.name) or (None if f is source else split_in_name(f.name)))
        for f in folders
        for file in f.files()
        if file.name.lower().endswith((".parquet", ".pq"))
    ]
    return files if files and image_column(files[0][0], cache) else []


def add_images(
    listing: Listing, file: File, split: Split | None, data: ImageDataSpec, cache: Cache
) -> None:
    listing.used.add("columns")
    listing.documents.append(file)
    if not (column := image_column(file, cache)):
        raise InvalidInputError(f"{file.path} has no images, unlike the files beside it. Move it.")
    local_path = file.local_copy(cache)

    def images() -> Iterator[tuple[bytes, str]]:
        for table in parquet_reader.read_typed(file.path, local_path):
            name = f"{column.removesuffix('.bytes')}.path"
            names = table[name].to_pylist() if name in table.column_names else [""] * len(table)
            for content, name in zip(table[column].to_pylist(), names, strict=True):
                yield content or b"", str(name or "").rpartition("/")[2]

    def write(copy: BinaryIO) -> None:
        copy.writelines(content for content, _ in images())

    uri, start = cache.copy(f"{file.path} images", file.stamp, write), 0
    entries = _read_labels(file, column, data, cache)
    for number, (content, name) in enumerate(images(), 1):
        path = f"{file.path}#{number}" + (f" ({name})" if name else "")
        image = File(path, ByteRange(uri, len(content), "slice", start), file.stamp)
        start += len(content)
        if entry := entries.get(number):
            details = entry.label, entry.split or split, name or f"{number}.jpg", entry.group
            listing.candidates.append(Candidate(image, *details))
        else:
            report = listing.ignore if split == "test" else listing.exclude
            report(path, "no_label", "its row gives it no label")


def _read_labels(file: File, column: str, data: ImageDataSpec, cache: Cache) -> dict[int, Entry]:
    """The rows that have a label, by their number. A class's number is replaced by its name."""
    data = data.model_copy(update={"columns": data.columns.model_copy(update={"path": column})})
    table = open_table(file, cache, data)
    if split_in_name(file.name) == "test" and all(map(_names_image, table.headings)):
        return {}
    rows, _, chosen = read_entries(ImageTable(table, data), data)
    names = _class_names(_first_rows(file, cache), chosen.get("label", ""), file.path)
    is_signed = not names and {entry.label for entry in rows} == {"-1", "1"}
    return {
        entry.line: entry._replace(label=names.get(entry.label, entry.label))
        for entry in rows
        if entry.label and (entry.label != _UNLABELLED or is_signed)
    }


def _names_image(heading: str) -> bool:
    return heading.endswith((".bytes", ".path")) or heading in ("id", "image")


def _class_names(table: Any, column: str, path: str) -> dict[str, str]:
    """The names that Hugging Face's library stores in the file's metadata."""
    with suppress(LookupError, TypeError, ValueError):
        features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
        names = [class_name(name, path) for name in features[column]["names"]]
        uses = Counter(names)  # ImageNet has two classes called crane.
        return {
            str(n): name if uses[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)
        }
    return {}


def image_column(file: File, cache: Cache) -> str | None:
    table = _first_rows(file, cache)
    columns = [
        name
        for name, kind in zip(table.column_names, table.schema.types, strict=True)
        if kind in (pa.binary(), pa.large_binary())
        and any(starts_as_image(value or b"") for value in table[name][:10].to_pylist())
    ]
    return next((name for name in columns if name.startswith("im")), next(iter(columns), None))


def _first_rows(file: File, cache: Cache) -> Any:
    return next(parquet_reader.read_typed(file.path, file.local_copy(cache)), pa.table({}))
