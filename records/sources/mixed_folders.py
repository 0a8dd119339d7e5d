"""A folder may hold class folders, label files, or both. This settles which give the classes."""

import re
from collections import Counter
from typing import NamedTuple

from tpuline.records.sources import folders
from tpuline.records.sources.finder import Finder
from tpuline.records.sources.label_files import LabelFile, add_rows
from tpuline.records.sources.listing import SPLIT_NAMES, Listing, split_in_name
from tpuline.records.sources.tables import mentions_an_image
from tpuline.records.sources.tree import File, Folder
from tpuline.specs.data import DataSpec
from tpuline.specs.errors import InvalidInputError, some_of
from tpuline.specs.manifests import Split
from tpuline.specs.text import decode

_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson")
# Such as images_part_1 and batch2.
_CONTAINER = re.compile(r"(.*[\W_])?(images?|imgs?|photos|masks|part|batch|fold)[\W_\d]*", re.I)
# The share of rows whose label must follow from their folder, for the two to tell the same story.
_AGREEMENT = 0.9


class _Refused(NamedTuple):
    file: File
    split: Split | None
    error: InvalidInputError


def list_folder(
    listing: Listing, folder: Folder, held: str | None, data: DataSpec, finder: Finder
) -> None:
    """`held` is the real path of data.validation, if that is a folder."""
    found, refused = _read_label_files(folder, data, finder)
    by_folder, refusal = Listing(), None
    try:
        folders.list_folders(by_folder, folder, held)
    except InvalidInputError as error:
        refusal = error
    names = sorted({candidate.label for candidate in by_folder.candidates})
    containers = all(map(_CONTAINER.fullmatch, names))
    has_classes = not refusal and len(names) > 1 and not (containers and (found or refused))
    rows = sum(len(labels.entries) for labels in found)
    if found and (not has_classes or (folder.is_packed and 2 * rows > len(by_folder.candidates))):
        _list_label_files(listing, folder, found, refused)
    elif refused and not has_classes:
        raise max(refused, key=lambda one: (one.split == "train", one.file.place.size)).error
    elif refusal:
        raise InvalidInputError(str(refusal), [*listing.findings, *refusal.findings])
    else:
        listing.candidates += by_folder.candidates
        for labels in found:
            _check_against_folders(listing, labels)
        _mention(listing, refused)
        explained = {finding.path for finding in listing.findings}
        listing.findings += [f for f in by_folder.findings if f.path not in explained]
        if containers:
            detail = f"{some_of(names)} are taken as the classes, though they do not sound so"
            listing.warn(folder.path, "odd_class_names", detail)


def is_label_file(file: File) -> bool:
    """A competition's sample submission has the look of one, and made-up labels."""
    return file.name.lower().endswith(_ENDINGS) and "submission" not in file.name.lower()


def _read_label_files(
    folder: Folder, data: DataSpec, finder: Finder
) -> tuple[list[LabelFile], list[_Refused]]:
    """Those at the top of `folder`, and at the top of its split folders."""
    splits = [inner for inner in folder.folders() if inner.name.lower() in SPLIT_NAMES]
    found, refused = [], []
    for home in (folder, *splits):
        for file in filter(is_label_file, home.files()):
            split = split_in_name(file.name if home is folder else home.name)
            try:
                found.append(LabelFile.read(file, data, finder, split))
            except InvalidInputError as error:
                refused.append(_Refused(file, split, error))
    return found, refused


def _list_label_files(
    listing: Listing, folder: Folder, found: list[LabelFile], refused: list[_Refused]
) -> None:
    for one in refused:
        if one.split in ("train", "validation") and all(one.split != f.split for f in found):
            raise one.error
    _mention(listing, refused)
    if any(labels.split == "train" for labels in found):
        for labels in found:
            if not labels.split:
                detail = "its name gives no split, as those of the label files beside it do"
                listing.warn(labels.file.path, "unused_label_file", detail)
        found = [labels for labels in found if labels.split]
    if len({labels.split for labels in found} - {None}) < len(found) > 1:
        raise InvalidInputError(
            f"data.source: {folder.path} has several label files "
            f"({some_of(labels.file.name for labels in found)}). Name one of them, as in "
            f"{found[0].file.path}."
        )
    if len(found) == 1 and found[0].split == "train":
        found = [found[0]._replace(split=None)]  # As if it were named as the source.
    for labels in found:
        add_rows(listing, labels)
    named = {candidate.file.path for candidate in listing.candidates}
    named.update(finding.path for finding in listing.findings)
    for file in folders.images_below(Listing(), folder):
        if file.path not in named:
            listing.ignore(file.path, "unlisted", "no row of a label file names it")


def _mention(listing: Listing, refused: list[_Refused]) -> None:
    for file, _, error in refused:
        if file.head() and mentions_an_image(decode(file.read())):
            listing.warn(file.path, "unused_label_file", f"it is not used: {error}")


def _check_against_folders(listing: Listing, labels: LabelFile) -> None:
    """Folders such as monday/ and tuesday/ beside a label file must not pass for classes."""
    rows = Listing()
    add_rows(rows, labels)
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
