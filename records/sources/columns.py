"""Settles which column of a label file is which: by the spec, by its name, or by its values."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tpuline.records.images import has_image_ending
from tpuline.records.sources.listing import SPLIT_NAMES, class_name
from tpuline.records.sources.tables import SEVERAL, Row, Table, read_table
from tpuline.records.sources.tree import File
from tpuline.specs.data import DataSpec
from tpuline.specs.errors import InvalidInputError, some_of
from tpuline.specs.manifests import Split

# Without case, spaces or punctuation. The long ones are those of Vertex AI's import files.
_PATH_NAMES = (
    *("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile"),
    *("img", "imgpath", "uri", "gcsfilepath", "imagegcsuri"),
)
_ID_NAMES = ("id", "imageid")
_LABEL_NAMES = (
    *("label", "labels", "labelname", "class", "classname", "category", "target"),
    *("classificationannotationdisplayname", "classificationannotationsdisplayname"),
)
_SPLIT_HEADINGS = ("split", "mluse", "dataitemresourcelabelsaiplatformgoogleapiscommluse")
_SPLIT_WORDS: dict[str, Split | None] = {
    **SPLIT_NAMES,
    "validate": "validation",
    "dev": "validation",
    "eval": "validation",
    "unassigned": None,
    "": None,
}


class Entry(NamedTuple):
    line: int
    path: str
    label: str
    split: Split | None
    group: str | None


def read_entries(file: File, data: DataSpec) -> list[Entry]:
    named = (data.columns.path, data.columns.label, data.columns.split, data.group)
    known = {*_PATH_NAMES, *_ID_NAMES, *_LABEL_NAMES, *_SPLIT_HEADINGS}
    known |= {_plain(name) for name in named if name and not name.isdecimal()} - {""}
    table = read_table(file.path, file.read(), lambda cell: _plain(cell) in known)
    if not table.rows:
        raise InvalidInputError(
            f"{file.path} has no rows. Write one for each image, such as cat/1.jpg,cat."
        )
    return list(_Columns(_align_optional_split(table), data).entries())


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _align_optional_split(table: Table) -> Table:
    """Vertex AI's form lets each row start with a split or leave it out."""

    def has_split(row: Row) -> bool:
        return row.cell(0).lower() in _SPLIT_WORDS and has_image_ending(row.cell(1))

    if table.header or not any(has_split(row) and row.cell(2) for row in table.rows):
        return table
    rows = [
        Row(row.line, ["", *row.cells]) if has_image_ending(row.cell(0)) else row
        for row in table.rows
    ]
    return Table(table.path, None, rows)


class _Columns:
    def __init__(self, table: Table, data: DataSpec) -> None:
        self._table = table
        self._headings = table.header.cells if table.header else []
        self._width = max(len(self._headings), *(len(row.cells) for row in table.rows))
        path = self._chosen(data.columns.path, "path")
        label = self._chosen(data.columns.label, "label")
        split = self._chosen(data.columns.split, "split")
        self._group = next(iter(self._named([_plain(data.group or "")])), None)
        self._path = self._find_path() if path is None else path
        if label is None and (named := self._named(_LABEL_NAMES)):
            label = self._only(named, "label")
        self._split = self._find_split(label) if split is None else split
        self._label = self._find_label() if label is None else label

    def entries(self) -> Iterator[Entry]:
        names: dict[str, str] = {}
        for row in self._table.rows:
            place = f"{self._table.path}:{row.line}"
            label, word = row.cell(self._label), row.cell(self._split)
            if label == SEVERAL:
                raise InvalidInputError(f"{place}: this image has several labels. Keep one.")
            if self._headings and len(row.cells) > len(self._headings):
                raise InvalidInputError(
                    f"{place}: this row has {len(row.cells)} cells, and the header has "
                    f"{len(self._headings)}. Give each image one label, and put quotes around a "
                    "cell that holds the separator."
                )
            if word.lower() not in _SPLIT_WORDS and row.cell(self._path):
                raise InvalidInputError(
                    f"{place}: '{word}' is not a split. Write train, validation or test, or leave "
                    "the cell empty to have it chosen."
                )
            if label not in names:
                names[label] = class_name(label.replace("\xa0", " "), place)
            group = None if self._group is None else row.cell(self._group)
            split = _SPLIT_WORDS.get(word.lower())
            yield Entry(row.line, row.cell(self._path), names[label], split, group)

    def _chosen(self, name: str | None, key: str) -> int | None:
        if name is None:
            return None
        exact = [n for n, heading in enumerate(self._headings) if heading == name]
        if found := exact or self._named([_plain(name)]):
            return self._only(found, key)
        if name.isdecimal() and 1 <= int(name) <= self._width:
            return int(name) - 1
        raise InvalidInputError(
            f"data.columns.{key}: {self._table.path} has no column '{name}'. Choose from: "
            f"{self._describe(range(self._width))}."
        )

    def _named(self, names: Iterable[str]) -> list[int]:
        wanted = set(names) - {""}
        return [n for n, heading in enumerate(self._headings) if _plain(heading) in wanted]

    def _filled(self) -> list[int]:
        return [n for n in range(self._width) if any(row.cell(n) for row in self._table.rows)]

    def _mostly(self, column: int, test: Callable[[str], bool]) -> bool:
        cells = [cell for row in self._table.rows if (cell := row.cell(column))]
        return 2 * sum(map(test, cells)) > len(cells)

    def _find_path(self) -> int:
        named = self._named(_PATH_NAMES)
        pictures = [n for n in range(self._width) if self._mostly(n, has_image_ending)]
        found = [n for n in pictures if n in named] or pictures or named or self._named(_ID_NAMES)
        if not found:
            raise InvalidInputError(
                f"{self._table.path}:{self._table.rows[0].line}: no column holds names of images. "
                "Write rows such as cat/1.jpg,cat, or name the column in data.columns.path."
            )
        return self._only(found, "path")

    def _find_split(self, label: int | None) -> int | None:
        if named := [n for n in self._named(_SPLIT_HEADINGS) if n != label]:
            return self._only(named, "split")
        others = [n for n in self._filled() if n not in (self._path, label, self._group)]
        found = [n for n in others if self._mostly(n, lambda cell: cell.lower() in _SPLIT_WORDS)]
        if label is None and found == others and len(found) == 1:
            words = {row.cell(found[0]).lower() for row in self._table.rows}
            return found[0] if words <= _SPLIT_WORDS.keys() else None  # `train` can be a class.
        return self._only(found, "split") if found else None

    def _find_label(self) -> int:
        taken = (self._path, self._split, self._group, *self._named(_ID_NAMES))
        others = [n for n in self._filled() if n not in taken]
        if self._headings:  # A column with no heading holds row numbers, or is one cell too many.
            others = [n for n in others if self._table.header and self._table.header.cell(n)]
        if not others:
            raise InvalidInputError(
                f"{self._table.path}:{self._table.rows[0].line}: no column holds labels. Write "
                "rows such as cat/1.jpg,cat, or name the column in data.columns.label."
            )
        return self._only(others, "label")

    def _only(self, columns: list[int], key: str) -> int:
        """Several columns will do as one if they say the same."""
        for row in self._table.rows if columns[1:] else ():
            if len({row.cell(n) for n in columns} - {""}) > 1:
                several = " An image can have only one label." if key == "label" else ""
                raise InvalidInputError(
                    f"{self._table.path}:{row.line}: the {key} could be in column "
                    f"{self._describe(columns, row)}.{several} Remove the others, or choose by "
                    f"name or number in data.columns.{key}."
                )
        return max(columns, key=lambda n: sum(bool(row.cell(n)) for row in self._table.rows))

    def _describe(self, columns: Iterable[int], row: Row | None = None) -> str:
        shown = self._table.header or row or self._table.rows[0]
        return some_of((f"{n + 1} ('{shown.cell(n)}')" for n in columns), 12)
