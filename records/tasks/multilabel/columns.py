"""Reads the labels of a table's rows: from one column, from several, or from columns of 0 and 1."""

import functools
import re
from collections.abc import Sequence

from tpuline.records.row_findings import quoted
from tpuline.records.sources.image_tables import ID_HEADINGS, ImageTable
from tpuline.records.sources.label_columns import (
    Entries,
    Entry,
    remaining_columns,
    require_no_quantities,
)
from tpuline.records.sources.listing import Listing, class_name
from tpuline.records.tables.rows import LIST_SEPARATOR, Row, mostly
from tpuline.records.tables.table import plain_heading
from tpuline.records.tasks.multilabel.cells import find_separators, is_dictionary, split_cell
from tpuline.specs.errors import InvalidInputError, join_some
from tpuline.specs.tasks.multilabel import SEPARATOR_WORDS, MultilabelData

_LIST_HEADINGS = ("tags", "classes", "categories", "genres", "findinglabels", "attributeids")
_NUMBERED_HEADING = re.compile(r"(label|class|category|tag)s?(\d*)")
# In a table with a row for each label, such as Open Images', 0 here says that it is absent.
_PRESENCE_HEADINGS = ("confidence", "present", "ispresent", "value", "score")
# What R, pandas and people write in a cell that has no label.
_MISSING = {"na", "n/a", "nan", "null", "none", "-"}
_YES, _NO, _MINUS_ONE = {"1", "true", "yes", "y", "x"}, {"0", "false", "no", "n"}, {"-1"}
_FLAGS = _YES | _NO | _MINUS_ONE


def read_entries(listing: Listing, table: ImageTable, data: MultilabelData) -> Entries:
    """An entry's `label` has `LIST_SEPARATOR` before each label, or alone if there is none."""
    named = _named_columns(table)
    split = table.find_split(next(iter(named), None))
    taken = (table.path_column, split, table.group_column, *table.with_heading(ID_HEADINGS))
    others = [n for n in table.non_empty() if n not in taken]
    flags = [n for n in others if not named and table.table.heading(n) and _holds_flags(table, n)]
    chosen = {"path": table.path_column}
    # Labels that were typed with commas and no quotes run on past the last heading.
    width = len(table.headings) if named == [len(table.headings) - 1] else table.width
    if len(flags) > 1:
        labels = _from_flags(listing, table, flags, others)
    else:
        columns = named or (remaining_columns(table, split) if table.headings else others)
        labels = _from_cells(listing, table, columns, width, data)
        chosen |= {"label": columns[0]} if len(columns) == 1 else {}

    entries, every_label = [], []
    for row, names in zip(table.rows, labels, strict=True):
        names = [class_name(name, f"{table.path}:{row.line}") for name in names]
        row_split = table.split_of(Row(row.line, row.cells[:width]), split)
        entry = Entry(row.line, row.cell(table.path_column), "", row_split, table.group_of(row))
        every_label += [entry._replace(label=name) for name in names]
        joined = LIST_SEPARATOR + LIST_SEPARATOR.join(names) if entry.path or names else ""
        entries.append(entry._replace(label=joined))
    if data.columns.label is None and every_label:
        require_no_quantities(table.path, every_label)
    headings = {key: table.table.name_of(n) for key, n in chosen.items() if table.headings}
    return Entries(entries, False, headings)


def _named_columns(table: ImageTable) -> list[int]:
    matches = [_NUMBERED_HEADING.fullmatch(plain_heading(text)) for text in table.headings]
    stems = {match[1] for match in matches if match and match[2]}
    numbered = [n for n, match in enumerate(matches) if match and match[1] in stems]
    if table.configured("label") is None and numbered:
        return [] if all(_holds_flags(table, n) for n in numbered) else numbered
    if (named := table.label_by_heading()) is not None:
        return [named]
    lists = table.with_heading(_LIST_HEADINGS)
    return [table.single_column(lists, "label")] if lists else []


@functools.lru_cache(maxsize=1024)
def _as_flag(cell: str) -> str:
    """A cell in lower case, with numbers such as 1.00 and 1e0 spelt as 1."""
    try:
        return f"{float(cell.replace(',', '.')):g}"
    except ValueError:
        return cell.lower()


def _holds_flags(table: ImageTable, column: int) -> bool:
    return mostly(table.rows, column, lambda cell: _as_flag(cell) in _FLAGS)


def _from_flags(
    listing: Listing, table: ImageTable, flags: Sequence[int], others: Sequence[int]
) -> list[list[str]]:
    values = {_as_flag(value) for n in flags for value in table.values(n)}
    # Beside 1 alone, -1 means no. Beside 0 too, it means something else, such as `uncertain`.
    known = _YES | {""} | (_NO if values & (_NO | {""}) else _MINUS_ONE)
    for row in table.rows if values - known else ():
        for n in (n for n in flags if _as_flag(row.cell(n)) not in known):
            raise InvalidInputError(
                f"{table.path}:{row.line}: the column {quoted(table.headings[n])} holds "
                f"{quoted(row.cell(n))}. Write 1 if the image has that label, and 0 if not."
            )
    if unused := [table.table.heading(n) for n in others if n not in flags]:
        detail = (
            f"columns that do not hold 0 and 1 are not labels: {join_some(map(quoted, unused))}"
        )
        listing.warn(table.path, "unused_columns", detail)
    return [
        [table.headings[n] for n in flags if _as_flag(row.cell(n)) in _YES] for row in table.rows
    ]


def _from_cells(
    listing: Listing, table: ImageTable, columns: Sequence[int], width: int, data: MultilabelData
) -> list[list[str]]:
    if not columns:
        remaining_columns(table, table.find_split(None))  # It raises, and says what to write.
    cells = [[*map(row.cell, columns), *row.cells[width:]] for row in table.rows]
    for row in (row for row in table.rows if any(is_dictionary(row.cell(n)) for n in columns)):
        raise InvalidInputError(
            f"{table.path}:{row.line}: the labels are in a dictionary. Write only the names of the "
            "image's classes, such as cat;dog."
        )
    if data.label_separator:
        separators = SEPARATOR_WORDS.get(data.label_separator, data.label_separator)
    else:
        paths = table.values(table.path_column)
        spread_out = len(columns) > 1 or len(paths) < 0.95 * len(table.rows)
        separators = find_separators(table.path, {c for row in cells for c in row}, spread_out)
        known = listing.settings.get("label_separator", "")
        listing.settings["label_separator"] = "".join(dict.fromkeys(known + separators))
    parts = [[split_cell(cell, separators) for cell in row] for row in cells]
    # A word such as NA is a class only if some cell lists it beside another.
    listed = {name for row in parts for cell in row if len(cell) > 1 for name in cell}
    labels = [
        [name for cell in row for name in cell if name in listed or name.lower() not in _MISSING]
        for row in parts
    ]
    presence = [n for n in table.with_heading(_PRESENCE_HEADINGS) if n not in columns]
    for row, names in zip(table.rows, labels, strict=True):
        if _is_marked_absent(table, row, presence):
            names.clear()
    _require_class_names(table, columns, labels)
    return labels


def _is_marked_absent(table: ImageTable, row: Row, presence: Sequence[int]) -> bool:
    for n in presence:
        mark = _as_flag(row.cell(n))
        if mark not in {"", *_YES, *_NO}:
            raise InvalidInputError(
                f"{table.path}:{row.line}: {quoted(table.headings[n])} is {quoted(row.cell(n))}, "
                "so it is unclear whether the label applies. Write 1 or 0, or rename the column."
            )
        if mark in _NO:
            return True
    return False


def _require_class_names(
    table: ImageTable, columns: Sequence[int], labels: list[list[str]]
) -> None:
    """Raise if the labels that were read look like part of another layout."""
    names, place = {name for row in labels for name in row}, f"{table.path}:{table.rows[0].line}"
    if all(_as_flag(name) in _FLAGS for name in names):
        raise InvalidInputError(
            f"{place}: the labels are all 0 or 1, or missing, so they name no class. List each "
            "image's classes, or give each class a column of 0 and 1 with its name as the heading."
        )
    images = table.values(table.path_column)
    rows = zip(table.rows, labels, strict=True)
    pairs = {(row.cell(table.path_column), name) for row, own in rows for name in own}
    if min(len(images), len(names)) > 1 and len(pairs) == len(images) * len(names):
        raise InvalidInputError(
            f"{place}: every image has every label. If a column says which labels apply, give it "
            "the heading present."
        )
    beside = max(columns) + 1
    extra = {
        row.cell(beside)
        for row, own in zip(table.rows, labels, strict=True)
        if row.cell(beside) not in own
    }
    if beside < len(table.headings) and set() < extra - {""} <= names:
        raise InvalidInputError(
            f"{place}: the column {quoted(table.headings[beside])} holds labels too. If they ran "
            "on from the column before it, put quotes around each cell that lists several. If "
            "both are columns of labels, call them label1 and label2; if not, remove it."
        )
