"""Detects the format of a classification source, and calls the reader for it."""

import functools
import os

from tpuline.records.cache import Cache
from tpuline.records.sources import (
    bigtable_rows,
    folders,
    mixed_folders,
    parquet_images,
    shard_names,
)
from tpuline.records.sources.class_lists import read_class_list
from tpuline.records.sources.label_files import LabelFile, add_rows
from tpuline.records.sources.listing import SPLIT_NAMES, Listing
from tpuline.records.sources.path_resolver import PathResolver
from tpuline.records.sources.stored_examples import (
    KnownClasses,
    StoredExample,
    add_stored_examples,
    parse,
)
from tpuline.records.sources.tfrecords import find_records_manifest, read_shards
from tpuline.records.sources.tree import File, Folder
from tpuline.specs.addresses import in_bigtable
from tpuline.specs.dataset import Split
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.image_sections import ImageDataSpec
from tpuline.specs.progress import Progress, silent


def list_source(data: ImageDataSpec, cache: Cache, progress: Progress = silent) -> Listing:
    listing = Listing()
    finder = PathResolver(cache, listing)
    validation = None
    if isinstance(data.validation, str):
        validation = unwrap_archive(listing, finder.require(data.validation, "data.validation"))
    source = None
    if not in_bigtable(data.source):
        source = unwrap_archive(listing, finder.require(data.source, "data.source"))
        listing.root = source.path if isinstance(source, Folder) else os.path.dirname(source.path)
    shards = shard_names.find_shards(listing, source) if isinstance(source, Folder) else []
    if validation and (shards or source is None):
        raise InvalidInputError(
            f"data.validation: existing records bring their own splits. Put the validation records "
            f"beside the training records in {data.source}, and remove data.validation."
        )
    if source is None:
        bigtable_rows.list_rows(listing, data, cache, progress)
    elif not shards and (tables := parquet_images.find_files(source, cache)):
        splits = {split for _, split in tables}
        for file, split in tables:
            if split is None and "train" in splits:
                listing.ignore(file.path, "not_a_split", "its name has no split, so it is unused")
            else:
                parquet_images.add_images(listing, file, split, data, cache)
    elif isinstance(source, File):
        if shard_names.is_shard(source):
            raise InvalidInputError(
                f"data.source: {source.path} is one shard. Name the folder that holds the shards, "
                "which are called train-* and validation-*."
            )
        add_rows(listing, LabelFile.read(source, data, finder))
    elif shards:
        _list_shards(listing, source, shards, data, cache, progress)
    else:
        validation_path = validation.real if isinstance(validation, Folder) else None
        mixed_folders.list_folder(listing, source, validation_path, data, finder)
    if validation:
        _replace_validation(listing, validation, data, finder)
    _drop_unlabelled_test(listing)
    return listing


def _list_shards(
    listing: Listing,
    source: Folder,
    shards: list[tuple[File, Split]],
    data: ImageDataSpec,
    cache: Cache,
    progress: Progress,
) -> None:
    listing.used.add("columns")
    manifest, image, label = find_records_manifest(source), data.columns.path, data.columns.label
    parser = functools.partial(parse, image_feature=image, label_feature=label)
    records = read_shards(listing, shards, manifest, parser, StoredExample, cache, progress)
    if manifest:
        known = KnownClasses(
            "their manifest", dict(enumerate(manifest.classes, manifest.first_label))
        )
    else:
        known = KnownClasses(
            *read_class_list(listing, source, cache, data.encoding, label or "label")
        )
    add_stored_examples(listing, source.path, records, data, known)


def unwrap_archive(listing: Listing, entry: Folder | File) -> Folder | File:
    """Descend into the single top-level folder that an archive usually holds."""
    while isinstance(entry, Folder) and entry.is_packed and len(entry.folders()) == 1:
        [inner] = entry.folders()
        data_files = (
            mixed_folders.is_label_file(f) or shard_names.is_shard(f) for f in entry.files()
        )
        if any(data_files) or inner.name.lower() in SPLIT_NAMES:
            break
        if not inner.folders() and all(file.looks_like_image() for file in inner.files()):
            break  # It is a class folder.
        folders.subfolders(listing, entry)  # Reports the files beside the folder.
        entry = inner
    return entry


def _drop_unlabelled_test(listing: Listing) -> None:
    """Drop a test split whose only label is not a class, as in competition data."""
    test_labels = {c.label for c in listing.candidates if c.split == "test"}
    if len(test_labels) != 1 or any(
        c.label in test_labels for c in listing.candidates if c.split != "test"
    ):
        return
    for file, label, split, *_ in listing.candidates:
        if split == "test":
            detail = f"the whole test split is '{label}', which is not a class"
            listing.ignore(file.path, "no_label", detail)
    listing.candidates = [c for c in listing.candidates if c.split != "test"]


def _replace_validation(
    listing: Listing, source: Folder | File, data: ImageDataSpec, finder: PathResolver
) -> None:
    extra = Listing(findings=listing.findings, used=listing.used, columns=listing.columns)
    if tables := parquet_images.find_files(source, finder.cache):
        for file, split in tables:
            parquet_images.add_images(extra, file, split or "validation", data, finder.cache)
    elif isinstance(source, File):
        add_rows(extra, LabelFile.read(source, data, finder, "validation"))
    else:
        if source.is_packed and [f.name.lower() in SPLIT_NAMES for f in source.folders()] == [True]:
            source = source.folders()[0]
        parent = finder.folder(source.path.rpartition("/")[0]) if not source.folders() else None
        folders.list_validation(
            extra, source, parent, finder.cache, data.encoding, "data.validation"
        )
    chosen = [candidate for candidate in extra.candidates if candidate.split == "validation"]
    if not chosen:
        raise InvalidInputError(
            f"data.validation: {source.path} has no validation row. Mark some, or remove its split "
            "column.",
            listing.findings,
        )
    listing.replace_validation(chosen)
