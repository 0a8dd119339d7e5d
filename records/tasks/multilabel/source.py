"""Lists the images of a multi-label source: a label file, or a folder that holds some."""

import functools
import os
from collections import defaultdict
from typing import cast

from tpuline.records.cache import Cache
from tpuline.records.row_findings import quoted
from tpuline.records.sources import mixed_folders
from tpuline.records.sources.classification_source import list_source, unwrap_archive
from tpuline.records.sources.label_columns import Entry
from tpuline.records.sources.label_files import LabelFile, add_rows
from tpuline.records.sources.listing import Listing, Numbering
from tpuline.records.sources.path_resolver import PathResolver
from tpuline.records.sources.tree import File, Folder
from tpuline.records.tables.rows import LIST_SEPARATOR
from tpuline.records.tasks.multilabel.columns import read_entries
from tpuline.records.tasks.multilabel.tags import Tags
from tpuline.specs.dataset import Split
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.tasks.multilabel import MultilabelData

# With a smaller share of images that have several labels, `init` takes those for slips.
_MIN_SEVERAL_SHARE = 0.05


def list_images(data: MultilabelData, cache: Cache) -> Listing:
    listing = Listing()
    finder = PathResolver(cache, listing)

    def read(file: File, split: Split | None) -> LabelFile:
        entries = functools.partial(read_entries, listing, data=data)
        return _one_entry_each(LabelFile.read(file, data, finder, split, entries))

    def add(into: Listing, key: str, location: str, split: Split | None) -> str:
        source = unwrap_archive(listing, finder.require(location, key))
        if isinstance(source, Folder):
            mixed_folders.list_label_files(into, source, lambda file, own: read(file, split or own))
            return source.path
        add_rows(into, read(source, split))
        return os.path.dirname(source.path)

    listing.root = add(listing, "data.source", data.source, None)
    if isinstance(data.validation, str):
        extra = Listing(findings=listing.findings, used=listing.used, columns=listing.columns)
        add(extra, "data.validation", data.validation, "validation")
        listing.replace_validation([c for c in extra.candidates if c.split == "validation"])
    _label_candidates(listing, data.source)
    return listing


def has_several_labels(data: MultilabelData, cache: Cache) -> bool:
    """True if many images have several labels, and classification would not suit the source."""
    if data.label_separator:
        return True
    try:
        listing = list_images(data, cache)
    except InvalidInputError:
        return False
    counts = [len(cast(Tags, candidate.annotations).labels) for candidate in listing.candidates]
    if sum(count > 1 for count in counts) < max(2, _MIN_SEVERAL_SHARE * len(counts)):
        return False
    try:
        single = list_source(data, cache)
    except InvalidInputError:
        return True
    paths = [candidate.file.path for candidate in single.candidates]
    rows_repeat = len(paths) >= (1 + _MIN_SEVERAL_SHARE) * len(set(paths))
    # Lists and numbered columns need no separator, and as one class they would lose labels.
    has_lists = bool(single.columns) and not listing.settings and len(set(counts)) > 1
    return rows_repeat or has_lists


def _one_entry_each(labels: LabelFile) -> LabelFile:
    """Join the rows that name the same image."""
    labels.locator.list_ahead([entry.path for entry in labels.entries])
    rows: dict[str, list[Entry]] = defaultdict(list)
    for entry in labels.entries:
        file = labels.locator.find(entry.path) if entry.path else None
        rows[file.path if file else entry.path or f"\0{entry.line}"].append(entry)
    entries = []
    for group in rows.values():
        first = next((entry for entry in group if entry.split), group[0])
        for entry in (entry for entry in group if entry.split not in (None, first.split)):
            raise InvalidInputError(
                f"{labels.file.path}:{entry.line}: {quoted(entry.path)} is in {entry.split} here, "
                f"and in {first.split} on line {first.line}. Give all its rows one split."
            )
        entries.append(first._replace(label="".join(entry.label for entry in group)))
    return labels._replace(entries=entries)


def _label_candidates(listing: Listing, source: str) -> None:
    """Turn each candidate's joined labels into `Tags`, and number the classes."""
    tags = [sorted(set(c.label.split(LIST_SEPARATOR)) - {""}) for c in listing.candidates]
    pairs = list(zip(listing.candidates, tags, strict=True))
    if not any(names for candidate, names in pairs if candidate.split == "test"):
        for candidate in (c for c in listing.candidates if c.split == "test"):
            listing.ignore(
                candidate.file.path, "no_label", "no image of the test split has a label"
            )
        pairs = [pair for pair in pairs if pair[0].split != "test"]
    listing.candidates = [c._replace(label="", annotations=Tags((*names,))) for c, names in pairs]
    classes = tuple(sorted({name for _, names in pairs for name in names}))
    listing.numbering = Numbering(1, classes)

    separators = listing.settings.pop("label_separator", "")
    if separators:
        listing.settings["label_separator"] = separators.strip() or "space"
    for name in (name for name in classes if set(name) & set(separators)):
        raise InvalidInputError(
            f"data.label_separator: in {source}, {quoted(name)} may be one label or several, since "
            f"other cells have {separators!r} between labels. Set this key to the separator."
        )
    if bare := [candidate.file.path for candidate, names in pairs if not names]:
        detail = (
            f"{len(bare):,} images, such as this, have no label, so they are learnt as showing "
            "none of the classes; remove their rows if they are only not labelled yet"
        )
        listing.warn(bare[0], "no_label", detail)
    if pairs and max(len(names) for _, names in pairs) == 1 and not bare:
        detail = "every image has one label; set data.label_separator, or use task: classification"
        listing.warn(source, "single_labels", detail)
