"""Decides whether a folder's classes come from its subfolders or from its label files."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tpuline.records.sources import folders
from tpuline.records.sources.image_tables import IMAGE_NAME
from tpuline.records.sources.label_files import LabelFile, add_rows
from tpuline.records.sources.listing import SPLIT_NAMES, Listing, split_in_name, words_of
from tpuline.records.sources.other_formats import first_bytes, refuse_by_ending
from tpuline.records.sources.path_resolver import PathResolver
from tpuline.records.sources.tree import File, Folder, walk
from tpuline.records.tables.table import has_table_ending
from tpuline.specs.dataset import Split
from tpuline.specs.errors import InvalidInputError, join_some
from tpuline.specs.image_sections import ImageDataSpec
from tpuline.specs.text import UndecodableError

_GENERIC_WORDS = {"image", "images", "img", "imgs", "photos", "masks", "part", "batch", "fold"}
# The share of rows whose label must follow from their folder, for file and folders to agree.
_MIN_AGREEMENT = 0.9


class _RejectedFile(NamedTuple):
    file: File
    split: Split | None
    error: InvalidInputError


def list_folder(
    listing: Listing,
    folder: Folder,
    validation_path: str | None,
    data: ImageDataSpec,
    finder: PathResolver,
) -> None:
    """Add the images of `folder`. `validation_path` is the real path of `data.validation`."""
    label_files, rejected = _read_label_files(
        folder, lambda file, split: LabelFile.read(file, data, finder, split)
    )
    by_folder, folder_error = Listing(), None
    try:
        folders.list_folders(by_folder, folder, finder.cache, data.encoding, validation_path)
    except InvalidInputError as error:
        folder_error = error
    names = sorted({candidate.label for candidate in by_folder.candidates})
    generic = _are_generic_names(names)
    has_classes = (
        not folder_error and len(names) > 1 and not (generic and (label_files or rejected))
    )
    rows = sum(len(labels.entries) for labels in label_files if not labels.guessed)
    overrules = folder.is_packed and rows >= _MIN_AGREEMENT * len(by_folder.candidates)
    if label_files and (not has_classes or overrules):
        _list_label_files(listing, folder, label_files, rejected)
        if has_classes and _contradict(by_folder, listing):
            detail = "its label file and its folders disagree on the classes; the file is used"
            listing.warn(folder.path, "folders_overruled", detail)
    elif rejected and not has_classes:
        raise _most_telling(rejected)
    elif folder_error:
        if not by_folder.candidates:
            refuse_by_ending(file for inner in walk(folder) for file in inner.files()[:100])
        raise InvalidInputError(str(folder_error), [*listing.findings, *folder_error.findings])
    else:
        listing.candidates += by_folder.candidates
        for labels in label_files:
            _check_against_folders(listing, labels)
        _warn_rejected(listing, rejected)
        explained = {finding.path for finding in listing.findings}
        listing.findings += [f for f in by_folder.findings if f.path not in explained]
        if generic:
            detail = f"{join_some(names)} are used as classes, but do not look like class names"
            listing.warn(folder.path, "odd_class_names", detail)


def list_label_files(
    listing: Listing, folder: Folder, read: Callable[[File, Split | None], LabelFile]
) -> None:
    """Add the images that the label files of `folder` name, whatever its subfolders are called."""
    label_files, rejected = _read_label_files(folder, read)
    if label_files:
        _list_label_files(listing, folder, label_files, rejected)
    elif rejected:
        raise _most_telling(rejected)
    else:
        raise InvalidInputError(
            f"{folder.path} holds no label file. Write a CSV file with rows such as "
            "1.jpg,cat;dog, and name it or its folder."
        )


def _most_telling(rejected: list[_RejectedFile]) -> InvalidInputError:
    return max(rejected, key=lambda file: (file.split == "train", file.file.place.size)).error


def _are_generic_names(names: list[str]) -> bool:
    """True for folder names like part1 and scans_part_2, but not for cat_photos and dog_photos."""
    words = [set(words_of(name)) for name in names]
    shared = set.intersection(*words) if words else set()
    neutral = {*_GENERIC_WORDS, *SPLIT_NAMES, *shared}
    return all(name_words & _GENERIC_WORDS and name_words <= neutral for name_words in words)


def is_label_file(file: File) -> bool:
    """True for a table other than a competition's sample submission."""
    return has_table_ending(file.name) and "submission" not in file.name.lower()


def _read_label_files(
    folder: Folder, read: Callable[[File, Split | None], LabelFile]
) -> tuple[list[LabelFile], list[_RejectedFile]]:
    """The usable and the rejected label files directly in `folder` and in its split folders."""
    splits = [subfolder for subfolder in folder.folders() if subfolder.name.lower() in SPLIT_NAMES]
    label_files, rejected = [], []
    for parent in (folder, *splits):
        for file in filter(is_label_file, parent.files()):
            split = split_in_name(file.name if parent is folder else parent.name)
            try:
                label_files.append(read(file, split))
            except InvalidInputError as error:
                if isinstance(error, UndecodableError) and _mentions_an_image(file):
                    raise  # It may well contradict the folders.
                rejected.append(_RejectedFile(file, split, error))
    return label_files, rejected


def _list_label_files(
    listing: Listing, folder: Folder, label_files: list[LabelFile], rejected: list[_RejectedFile]
) -> None:
    for bad in rejected:
        if bad.split in ("train", "validation") and all(bad.split != f.split for f in label_files):
            raise bad.error
    _warn_rejected(listing, rejected)
    if any(labels.split == "train" for labels in label_files):
        for labels in label_files:
            if not labels.split:
                detail = "not used: unlike the label files beside it, its name gives no split"
                listing.warn(labels.file.path, "unused_label_file", detail)
        label_files = [labels for labels in label_files if labels.split]
    if len({labels.split for labels in label_files} - {None}) < len(label_files) > 1:
        raise InvalidInputError(
            f"data.source: {folder.path} has several label files "
            f"({join_some(labels.file.name for labels in label_files)}). Name one of them, as in "
            f"{max(label_files, key=lambda labels: len(labels.entries)).file.path}."
        )
    if all(labels.split != "validation" for labels in label_files):  # Paths may still give splits.
        label_files = [f._replace(split=None) if f.split == "train" else f for f in label_files]
    for labels in label_files:
        add_rows(listing, labels)
    listed = {candidate.file.path for candidate in listing.candidates}
    listed.update(finding.path for finding in listing.findings)
    for file in folders.images_below(Listing(), folder):
        if file.path not in listed:
            listing.ignore(file.path, "unlisted", "no row of a label file names it")


def _warn_rejected(listing: Listing, rejected: list[_RejectedFile]) -> None:
    for file, _, error in rejected:
        if _mentions_an_image(file):
            listing.warn(file.path, "unused_label_file", f"it is not used: {error}")


def _mentions_an_image(file: File) -> bool:
    return bool(re.search(IMAGE_NAME.pattern.encode(), first_bytes(file), re.IGNORECASE))


def _check_against_folders(listing: Listing, labels: LabelFile) -> None:
    """Raise if an unused label file contradicts the folders, which may be dates and not classes."""
    rows = Listing()
    add_rows(rows, labels)
    if not labels.guessed and _contradict(listing, rows):
        raise InvalidInputError(
            f"data.source: {labels.file.path} and the folders beside it give the images different "
            "classes. To use the file, make it data.source; to use the folders, move it away."
        )
    detail = "the folders give the classes and splits; to use this file, make it data.source"
    listing.warn(labels.file.path, "unused_label_file", detail)


def _contradict(by_folder: Listing, by_row: Listing) -> bool:
    """True if rows and folders disagree. Rows may use other names for classes, such as numbers."""
    folder_of = {candidate.file.path: candidate.label for candidate in by_folder.candidates}
    pairs = Counter(
        (folder_of[c.file.path], c.label) for c in by_row.candidates if c.file.path in folder_of
    )
    if 4 * pairs.total() <= len(folder_of):
        return False  # The file only has notes on a few images.
    label_of = {name: label for (name, label), _ in reversed(pairs.most_common())}
    if {label for _, label in pairs} <= set(folder_of.values()):
        label_of = {name: name for name in label_of}
    agreeing = sum(pairs[pair] for pair in label_of.items())
    uninformative = (
        len(set(label_of.values())) == 1 and agreeing < pairs.total() and len(label_of) > 1
    )
    return uninformative or agreeing < _MIN_AGREEMENT * pairs.total()
