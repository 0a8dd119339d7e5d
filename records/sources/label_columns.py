"""Finds the column of labels in a table of images, and checks that its values are classes."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from tpuline.records.row_findings import quoted
from tpuline.records.sources.image_tables import ID_HEADINGS, NO, SEVERAL_ADVICE, YES, ImageTable
from tpuline.records.sources.listing import class_name, words_of
from tpuline.records.tables.rows import LIST_SEPARATOR, Row
from tpuline.specs.dataset import Split
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.image_sections import ImageDataSpec

_ROW_NUMBER_HEADING = re.compile(r"(Unnamed: \d+|index)?")  # As pandas writes it.
# A heading with one of these words is taken for the label, if no other column is left.
_LABEL_WORDS = {
    *("label", "labels", "class", "classes", "category", "categories", "target", "y", "tag"),
    *("breed", "species", "kind", "type", "diagnosis", "dx", "is", "has", "defect", "disease"),
    *("finding", "condition", "grade", "emotion", "digit", "genus", "variety"),
    *("klasse", "kategorie", "classe", "clase", "categoria", "etiqueta", "etichetta"),
}
_NUMBER = re.compile(r"[-+$€£]?\d+(?P<fraction>[.,]\d*[1-9])?[.,]?0*(e[-+]?\d+)? ?[%€]?")
# Grades and coins can be classes, although they have fractions. There are few of them.
_MAX_FRACTIONAL_CLASSES = 10
_MIN_WHOLE_QUANTITIES = 50
_LABEL_SEPARATORS = r"""[\s,;|+\[\]'"]+"""  # Also those of a Python list.


class Entry(NamedTuple):
    line: int
    path: str
    label: str
    split: Split | None
    group: str | None


class Entries(NamedTuple):
    rows: list[Entry]
    guessed: bool
    """True if the label column has an unusual heading, and was chosen as the only one left."""
    columns: dict[str, str]
    """The values of `data.columns` that would choose the same columns."""


def read_entries(table: ImageTable, data: ImageDataSpec) -> Entries:
    named = table.label_by_heading()
    split = table.find_split(named)
    labels = remaining_columns(table, split) if named is None else [named]
    entries, class_names = [], dict[str, str]()
    for row in table.rows:
        place, label = f"{table.path}:{row.line}", _label_of(table, row, labels)
        if LIST_SEPARATOR in label:
            raise InvalidInputError(f"{place}: this image has several labels. {SEVERAL_ADVICE}.")
        if label not in class_names:
            class_names[label] = class_name(label.replace("\xa0", " "), place)
        details = class_names[label], table.split_of(row, split), table.group_of(row)
        entries.append(Entry(row.line, row.cell(table.path_column), *details))
    if len(labels) == 1 and data.columns.label is None:
        require_no_quantities(table.path, entries)
    if len(labels) == 1 and data.similar_classes == "refuse":
        _require_single_labels(table.path, entries)
    chosen = {"path": table.path_column} | ({"label": labels[0]} if len(labels) == 1 else {})
    columns = {key: table.table.name_of(n) for key, n in chosen.items() if table.headings}
    return Entries(entries, named is None and bool(table.headings) and len(labels) == 1, columns)


def _label_of(table: ImageTable, row: Row, columns: list[int]) -> str:
    if len(columns) == 1:
        return row.cell(columns[0])
    marked = [table.headings[n] for n in columns if row.cell(n).lower() in YES]
    return LIST_SEPARATOR.join(marked)


def remaining_columns(table: ImageTable, split: int | None) -> list[int]:
    """The label column, or the columns of one-hot labels."""
    taken = (table.path_column, split, table.group_column, *table.with_heading(ID_HEADINGS))
    others, header = [n for n in table.non_empty() if n not in taken], Row(0, table.headings)
    if table.headings:  # A column with no heading holds row numbers, or is one cell too many.
        others = [n for n in others if not _ROW_NUMBER_HEADING.fullmatch(header.cell(n))]
    place = f"{table.path}:{table.rows[0].line}"
    if not others:
        raise InvalidInputError(
            f"{place}: no column holds labels. Write rows such as cat/1.jpg,cat, or name the "
            "column in data.columns.label."
        )
    is_flag = all(table.lower_values(n) <= {"", *YES, *NO} for n in others)
    if table.headings and len(others) > 1 and is_flag:
        return others
    column = table.single_column(others, "label")
    if table.headings and not _LABEL_WORDS.intersection(words_of(header.cell(column))):
        raise InvalidInputError(
            f"{place}: no column has a heading such as label or class. The one that is left, "
            f"{quoted(header.cell(column))}, holds values such as "
            f"{quoted(table.rows[0].cell(column))}. If they are the classes, name it in "
            "data.columns.label."
        )
    return [column]


def require_no_quantities(path: str, entries: list[Entry]) -> None:
    """Raise if the labels are measurements, such as prices: fractions, or scattered numbers."""
    labels = {entry.label: entry for entry in reversed(entries) if entry.label}
    numbers = [match for label in labels if (match := _NUMBER.fullmatch(label))]
    if len(numbers) < 0.9 * len(labels):
        return
    fractions = [match[0] for match in numbers if match["fraction"]]
    whole = [int(match[0]) for match in numbers if match[0].isdecimal() and len(match[0]) < 19]
    scattered = len(whole) > max(_MIN_WHOLE_QUANTITIES, len(entries) / 2)
    if scattered or (fractions and len(numbers) > _MAX_FRACTIONAL_CLASSES):
        example = labels[(fractions or [numbers[0][0]])[0]]
        raise InvalidInputError(
            f"{path}:{example.line}: the labels are {len(labels):,} different numbers, such as "
            f"{example.label}. That looks like regression, which tpuline does not do. Sort them "
            "into classes; or, if each number is a class, name the column in data.columns.label."
        )


def combined_labels(labels: Collection[str], separators: str) -> list[str]:
    """Those of `labels` that list several others, as `dent rust` may. `separators` is a regex."""
    parts = {label: {p.strip() for p in re.split(separators, label)} - {""} for label in labels}
    combined = [label for label in labels if len(parts[label]) > 1]
    singles = {part for label in labels if len(parts[label]) == 1 for part in parts[label]}
    uses = Counter(part for label in labels for part in parts[label])
    # Tags may never stand alone. They then make far more combinations than there are tags.
    are_tags = len(combined) > 2 * len(uses) and len({len(parts[c]) for c in combined}) > 2
    return [label for label in combined if are_tags or parts[label] <= singles]


def _require_single_labels(path: str, entries: list[Entry]) -> None:
    lines = {entry.label: entry.line for entry in reversed(entries)}
    if combined := combined_labels(lines, _LABEL_SEPARATORS):
        label = min(combined, key=lines.__getitem__)
        raise InvalidInputError(
            f"{path}:{lines[label]}: {quoted(label)} is several labels together, and an image can "
            f"have only one. {SEVERAL_ADVICE}; or, if it is a class of its own, set "
            "data.similar_classes to keep."
        )
