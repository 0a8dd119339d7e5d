"""Tells what kind of source a spec names, and has the right reader list it."""

import os
from collections import Counter

from tpuline.records.cache import Cache
from tpuline.records.sources import folders, label_files, table_rows, tfrecords
from tpuline.records.sources.columns import read_entries
from tpuline.records.sources.finder import Finder
from tpuline.records.sources.label_files import LabelFile
from tpuline.records.sources.listing import SPLIT_NAMES, Listing
from tpuline.records.sources.tree import BucketFolder, File, Folder, LocalFolder
from tpuline.specs.addresses import in_bigtable
from tpuline.specs.data import DataSpec
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.progress import Progress, silent

_PAPERS = ("readme", "license", "licence", "thumbs.db", "desktop.ini")
# The share of rows whose label must follow from their folder, for the two to tell the same story.
_AGREEMENT = 0.9


def list_source(data: DataSpec, cache: Cache, progress: Progress = silent) -> Listing:
    listing = Listing()
    finder = Finder(cache, listing)
    held = None
    if isinstance(data.validation, str):
        held = _unwrapped(listing, finder.require(data.validation, "data.validation"))
    source = None
    if not in_bigtable(data.source):
        source = _unwrapped(listing, finder.require(data.source, "data.source"))
        listing.root = source.path if isinstance(source, Folder) else os.path.dirname(source.path)
    shards = tfrecords.find_shards(source) if isinstance(source, Folder) else []
    if held and (shards or source is None):
        raise InvalidInputError(
            f"data.validation: existing records bring their own splits. Put the validation records "
            f"beside the training records in {data.source}, and remove data.validation."
        )
    if source is None:
        table_rows.list_rows(listing, data, cache, progress)
    elif isinstance(source, File):
        _refuse_single_shard(source)
        label_files.add_rows(listing, LabelFile(source, read_entries(source, data)), data, finder)
    elif shards:
        tfrecords.list_shards(listing, source, shards, data, cache, progress)
    else:
        _list_folder(listing, source, held.real if isinstance(held, Folder) else None, data, finder)
    if held:
        _replace_validation(listing, held, data, finder)
    return listing


def _unwrapped(listing: Listing, found: Folder | File) -> Folder | File:
    """An archive usually holds the one folder that was packed."""
    while isinstance(found, Folder) and _is_packed(found) and len(found.folders()) == 1:
        [inner] = found.folders()
        has_more = any(not file.name.lower().startswith(_PAPERS) for file in found.files())
        if has_more or inner.name.lower() in SPLIT_NAMES:
            break
        if not inner.folders() and all(file.is_meant_as_image() for file in inner.files()):
            break  # One class.
        folders.subfolders(listing, found)  # Which reports what lies beside it.
        found = inner
    return found


def _is_packed(folder: Folder) -> bool:
    return not isinstance(folder, LocalFolder | BucketFolder)


def _refuse_single_shard(file: File) -> None:
    if tfrecords.is_shard(file):
        raise InvalidInputError(
            f"data.source: {file.path} is one shard. Name the folder that holds the shards, which "
            "are called train-* and validation-*."
        )


def _list_folder(
    listing: Listing, folder: Folder, held: str | None, data: DataSpec, finder: Finder
) -> None:
    """Class folders, unless the folder's label files are what gives the classes."""
    found = label_files.find_label_files(folder, data, finder)
    by_folder, refusal = Listing(), None
    try:
        folders.list_folders(by_folder, folder, held)
    except InvalidInputError as error:
        refusal = error
    has_classes = not refusal and len({c.label for c in by_folder.candidates}) > 1
    if found and (_is_packed(folder) or not has_classes):
        _list_label_files(listing, folder, found, data, finder)
        return
    if not has_classes:
        label_files.explain_label_files(folder, data, finder)
    if refusal:
        raise InvalidInputError(str(refusal), [*listing.findings, *refusal.findings])
    listing.candidates += by_folder.candidates
    unused = {labels.file.path for labels in found}
    listing.findings += [finding for finding in by_folder.findings if finding.path not in unused]
    for labels in found:
        _check_against_folders(listing, labels, data, finder)


def _list_label_files(
    listing: Listing, folder: Folder, found: list[LabelFile], data: DataSpec, finder: Finder
) -> None:
    label_files.require_one_reading(folder, found)
    for labels in found:
        alone = labels._replace(split=None)  # A file's name gives a split only beside others.
        label_files.add_rows(listing, labels if found[1:] else alone, data, finder)
    named = {candidate.file.path for candidate in listing.candidates}
    named.update(finding.path for finding in listing.findings)
    for file in folders.images_below(Listing(), folder):
        if file.path not in named:
            listing.ignore(file.path, "unlisted", "no row of a label file names it")


def _check_against_folders(
    listing: Listing, labels: LabelFile, data: DataSpec, finder: Finder
) -> None:
    """Folders such as part1/ and part2/ beside a label file must not pass for classes."""
    rows = Listing()
    label_files.add_rows(rows, labels, data, finder)
    folder_of = {candidate.file.path: candidate.label for candidate in listing.candidates}
    pairs = [(folder_of[c.file.path], c.label) for c in rows.candidates if c.file.path in folder_of]
    commonest = {name: count for (name, _), count in reversed(Counter(pairs).most_common())}
    if 4 * len(pairs) > len(folder_of) and sum(commonest.values()) < _AGREEMENT * len(pairs):
        raise InvalidInputError(
            f"data.source: {labels.file.path} and the folders beside it give the images different "
            "classes. To use the file, make it data.source; to use the folders, move it away."
        )
    detail = "the folders give the classes and splits; to use this file, make it data.source"
    listing.warn(labels.file.path, "unused_label_file", detail)


def _replace_validation(
    listing: Listing, held: Folder | File, data: DataSpec, finder: Finder
) -> None:
    own = Listing(findings=listing.findings, used=listing.used)
    if isinstance(held, File):
        labels = LabelFile(held, read_entries(held, data), "validation")
        label_files.add_rows(own, labels, data, finder)
    else:
        if _is_packed(held) and [f.name.lower() in SPLIT_NAMES for f in held.folders()] == [True]:
            held = held.folders()[0]
        beside = finder.folder(held.path.rpartition("/")[0]) if not held.folders() else None
        synsets = beside.entries.files.get(folders.SYNSET_FILE) if beside else None
        folders.list_validation(own, held, synsets, "data.validation")
    chosen = [candidate for candidate in own.candidates if candidate.split == "validation"]
    if not chosen:
        raise InvalidInputError(
            f"data.validation: {held.path} has no validation row. Mark some, or remove its split "
            "column.",
            listing.findings,
        )
    paths = {candidate.file.path for candidate in chosen}
    rest = []
    for candidate in listing.candidates:
        if candidate.split != "validation":
            rest.append(candidate._replace(split=candidate.split or "train"))
        elif candidate.file.path not in paths:
            detail = "data.validation is used in place of its split"
            listing.ignore(candidate.file.path, "replaced_split", detail)
    listing.candidates = rest + chosen
