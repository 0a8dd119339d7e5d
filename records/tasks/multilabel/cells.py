"""Splits a cell such as `cat; dog` into labels, and works out what separates them."""

import json
import re
from collections import defaultdict
from collections.abc import Collection

from tpuline.records.row_findings import quoted
from tpuline.records.sources.label_columns import combined_labels
from tpuline.records.tables.rows import LIST_SEPARATOR
from tpuline.specs.errors import InvalidInputError

# A list or a set, as Python and NumPy print them.
_PRINTED_LIST = re.compile(r"\[(.*)\]|\{(.*)\}|(?:set)?\(([\d\s,]*|\s*['\"].*)\)", re.DOTALL)
_LABEL_STUDIO_CHOICES = re.compile(r'\{\s*"choices":\s*(\[.*\])\s*\}', re.DOTALL)
_DICTIONARY = re.compile(r"""\{\s*(['"]).*?\1\s*:""")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""")
# Class names hardly ever hold the first of these, sometimes a comma, and often the rest.
_SURE_SEPARATORS, _UNSURE_SEPARATORS = ";|", "+/& "


def split_cell(cell: str, separators: str) -> list[str]:
    """A line break or any of `separators` ends a label, unless the cell is a list already."""
    cell = choices[1] if (choices := _LABEL_STUDIO_CHOICES.fullmatch(cell)) else cell
    if LIST_SEPARATOR in cell:
        parts = cell.split(LIST_SEPARATOR)
    elif printed := _PRINTED_LIST.fullmatch(cell):
        inner = "".join(printed.groups(""))
        parts = [_unquoted(item) for item in _QUOTED.findall(inner)]
        parts = parts or (
            inner.split() if re.fullmatch(r"[\d\s]+", inner) else re.split("[,;]", inner)
        )
    else:
        parts = re.split(f"[\n{re.escape(separators)}]", cell)
    return [label for part in parts if (label := part.replace("\xa0", " ").strip())]


def _unquoted(item: str) -> str:
    """JSON spells accents as escapes."""
    try:
        return str(json.loads(item))
    except ValueError:
        return item[1:-1]


def is_dictionary(cell: str) -> bool:
    return bool(_DICTIONARY.search(cell)) and not _LABEL_STUDIO_CHOICES.fullmatch(cell)


def find_separators(path: str, cells: Collection[str], rows_repeat: bool) -> str:
    """The characters that separate labels in `cells`, which are all those of one column.

    `rows_repeat` is true if images have several rows, so that a cell need not hold several labels.
    """
    if any(LIST_SEPARATOR in cell for cell in cells):
        return ""
    cells = {cell for cell in cells if not _PRINTED_LIST.fullmatch(cell)}
    sure = "".join(char for char in _SURE_SEPARATORS if any(char in cell for cell in cells))
    labels = {label for cell in cells for label in split_cell(cell, sure)}
    has_commas = any("," in label for label in labels)
    if has_commas and (not (sure or rows_repeat) or combined_labels(labels, ",")):
        return f"{sure},"
    for char in "" if sure or rows_repeat else _UNSURE_SEPARATORS:
        if combined_labels(labels, re.escape(char)):
            _require_no_split_names(path, labels, char)
            return char
    return sure


def _require_no_split_names(path: str, cells: Collection[str], separator: str) -> None:
    """Raise if two words only ever come together, as those of `golden retriever` do."""
    cells_of: dict[str, set[str]] = defaultdict(set)
    for cell in sorted(cells):
        for word in split_cell(cell, separator):
            cells_of[word].add(cell)
    first: dict[frozenset[str], str] = {}
    for word, holders in cells_of.items():
        other = first.setdefault(frozenset(holders), word)
        if other != word and not word.isdecimal():
            setting = separator.strip() or "space"
            raise InvalidInputError(
                f"{path}: '{separator}' seems to separate labels, but {quoted(other)} and "
                f"{quoted(word)} only come together, so they may be one name. Put ; between "
                f"labels; or, if they are two, set data.label_separator to {setting}."
            )
