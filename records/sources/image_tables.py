"""What tables of labels and tables of boxes share: the header, and columns for path and split."""

import re
from collections.abc import Callable, Collection, Iterable

from tpuline.records.cache import Cache
from tpuline.records.images.decoder import IMAGE_ENDINGS, has_image_ending
from tpuline.records.sources.listing import SPLIT_WORDS, OtherTaskError
from tpuline.records.sources.tree import File
from tpuline.records.tables.csv_reader import open_quote_error
from tpuline.records.tables.rows import Row, mostly
from tpuline.records.tables.table import Table, plain_heading
from tpuline.specs.dataset import Split
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.image_sections import ImageDataSpec

# Known headings, as `plain_heading` spells them. The long ones are from Vertex AI's files.
PATH_HEADINGS = (
    *("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile"),
    *("img", "imgpath", "uri", "gcsfilepath", "imagegcsuri"),
)
ID_HEADINGS = ("id", "imageid")
LABEL_HEADINGS = (
    *("label", "labels", "labelname", "class", "classname", "category", "target"),
    *("classificationannotationdisplayname", "classificationannotationsdisplayname"),
    "boundingboxannotationsdisplayname",
)
_SPLIT_HEADINGS = ("split", "mluse", "dataitemresourcelabelsaiplatformgoogleapiscommluse")
# Headings that mean a split only if the column's values look like splits.
_LOOSE_SPLIT_HEADINGS = ("set", "subset", "dataset", "partition", "fold", "phase", "mode", "usage")
_SPLIT_WORDS: dict[str, Split | None] = {**SPLIT_WORDS, "unassigned": None, "": None}
# Headings of boolean columns that give the split, with the splits for true and for false.
_FLAG_HEADINGS: dict[str, tuple[Split, Split]] = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("validation", "train")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), ("train", "validation")),
}
SEVERAL_ADVICE = "Keep one, or use the task multilabel"
YES, NO = ("1", "1.0", "true"), ("0", "0.0", "false")
IMAGE_NAME = re.compile(f"({'|'.join(map(re.escape, sorted(IMAGE_ENDINGS)))})\\b", re.IGNORECASE)


def open_table(file: File, cache: Cache, data: ImageDataSpec, *, explode: bool = False) -> Table:
    """Open a table that has a row for each image or box, and find its header."""
    configured = (data.columns.path, data.columns.label, data.columns.split, data.group)
    known = {*PATH_HEADINGS, *ID_HEADINGS, *LABEL_HEADINGS, *_SPLIT_HEADINGS}
    known |= {plain_heading(name) for name in configured if name and not name.isdecimal()} - {""}

    def is_heading(cell: str) -> bool:
        return plain_heading(cell) in known

    table = Table(
        file, cache, data.encoding, lambda c: has_image_ending(c) or is_heading(c), explode=explode
    )
    table.header = table.header or guess_header(table.sample, is_heading)
    return table


def guess_header(rows: list[Row], is_heading: Callable[[str], bool]) -> Row | None:
    """The row with the most known headings, or else a full row just above the first image."""
    first = next((n for n, row in enumerate(rows) if any(map(has_image_ending, row.cells))), None)
    above = rows[:first]
    headings = [sum(map(is_heading, row.cells)) * (len(row.cells) > 1) for row in above]
    if any(headings):
        return above[max(range(len(above)), key=lambda n: (headings[n], n if first else -n))]
    if not first:
        return None
    values = {pair for row in rows[first:] for pair in enumerate(row.cells) if pair[1]}
    while first and values & set(enumerate(rows[first - 1].cells)):
        first -= 1  # It shares a value with other rows, so it is data.
    if not first:
        return None
    line, cells = rows[first - 1]
    return Row(line, cells if len(cells) >= len(rows[first].cells) else [])  # Or it is a title.


class ImageTable:
    """All of a table's rows, and the means to tell its columns apart."""

    def __init__(self, table: Table, data: ImageDataSpec) -> None:
        self.table, self.path, self._data = table, table.path, data
        self.rows, self.headings = table.sample, table.headings
        if self.rows and data.columns.path is None:
            self._path_columns()  # A large table of something else is refused unread.
        self.rows = list(table.rows())
        if not self.rows:
            raise InvalidInputError(
                f"{self.path} has no rows. Write one for each image, such as cat/1.jpg,cat."
            )
        for row in self.rows:
            if any("\n" in cell and IMAGE_NAME.search(cell) for cell in row.cells):
                raise open_quote_error(self.path, row.line)
        if not self.headings and any(map(_starts_with_split, self.rows)):
            # In Vertex AI's format, each row may leave out its split.
            self.rows = [
                Row(row.line, ["", *row.cells]) if has_image_ending(row.cell(0)) else row
                for row in self.rows
            ]
        self.width = max(len(self.headings), *(len(row.cells) for row in self.rows))
        self.group_column = next(iter(self.with_heading([plain_heading(data.group or "")])), None)
        configured = self.configured("path")
        self.path_column = (
            self.single_column(self._path_columns(), "path") if configured is None else configured
        )

    def configured(self, key: str) -> int | None:
        """The column that the spec names in `data.columns`."""
        name = getattr(self._data.columns, key)
        return None if name is None else self.table.column(name, f"data.columns.{key}")

    def with_heading(self, names: Iterable[str]) -> list[int]:
        wanted = set(names) - {""}
        return [n for n, heading in enumerate(self.headings) if plain_heading(heading) in wanted]

    def non_empty(self) -> list[int]:
        return sorted({n for row in self.rows for n, cell in enumerate(row.cells) if cell})

    def values(self, column: int) -> set[str]:
        return {row.cell(column) for row in self.rows}

    def lower_values(self, column: int) -> set[str]:
        return {cell.lower() for cell in self.values(column)}

    def single_column(self, columns: list[int], key: str) -> int:
        """The fullest of `columns`. Raises if they disagree on any row."""
        for row in self.rows if columns[1:] else ():
            if len({row.cell(n) for n in columns} - {""}) > 1:
                note = " For several labels, use the task multilabel." if key == "label" else ""
                raise InvalidInputError(
                    f"{self.path}:{row.line}: the {key} could be in column "
                    f"{self.table.describe(columns)}.{note} Remove the others, or choose by "
                    f"name or number in data.columns.{key}."
                )
        return max(columns, key=lambda n: sum(bool(row.cell(n)) for row in self.rows))

    def label_by_heading(self) -> int | None:
        if (configured := self.configured("label")) is not None:
            return configured
        named = [n for n in self.with_heading(LABEL_HEADINGS) if not self._holds_splits(n)]
        textual = [n for n in named if not mostly(self.rows, n, str.isdecimal)]
        if len(named) == 2 and len(textual) == 1:  # A class's number and its name.
            pairs = {tuple(map(row.cell, named)) for row in self.rows}
            if all(len(self.values(n)) == len(pairs) for n in named):
                return textual[0]
        return self.single_column(named, "label") if named else None

    def find_split(self, label: int | None) -> int | None:
        if (configured := self.configured("split")) is not None:
            return configured
        named = self.with_heading((*_SPLIT_HEADINGS, *_FLAG_HEADINGS))
        if named := [n for n in named if n != label]:
            return self.single_column(named, "split")
        taken = self.path_column, label, self.group_column
        others = [n for n in self.non_empty() if n not in taken]
        for n in self.with_heading(_LOOSE_SPLIT_HEADINGS):
            if n in others and _has_train(self.lower_values(n)):
                return n
        likely = [
            n for n in others if mostly(self.rows, n, lambda cell: cell.lower() in _SPLIT_WORDS)
        ]
        if self.headings:  # A column of valid and invalid is a status, not a split.
            likely = [n for n in likely if not self.lower_values(n) <= {"valid", "invalid", ""}]
        if label is None and likely == others and len(likely) == 1:
            words = self.lower_values(likely[0])
            return likely[0] if words <= _SPLIT_WORDS.keys() else None  # `train` can be a class.
        return self.single_column(likely, "split") if likely else None

    def split_of(self, row: Row, column: int | None) -> Split | None:
        """Also checks that the row has no more cells than the header."""
        place, word = f"{self.path}:{row.line}", row.cell(column).lower()
        if self.headings and len(row.cells) > len(self.headings):
            raise InvalidInputError(
                f"{place}: this row has {len(row.cells)} cells, and the header has "
                f"{len(self.headings)}. Give each row one label, and put quotes around a "
                "cell that holds the separator."
            )
        heading = self.table.heading(column)
        if word and (flag := _FLAG_HEADINGS.get(plain_heading(heading))) and word in (*YES, *NO):
            return flag[word in NO]
        if word not in _SPLIT_WORDS and row.cell(self.path_column):
            raise InvalidInputError(
                f"{place}: '{row.cell(column)}' is not a split. Write train, validation or test, "
                "or leave the cell empty for an automatic split."
            )
        return _SPLIT_WORDS.get(word)

    def group_of(self, row: Row) -> str | None:
        return None if self.group_column is None else row.cell(self.group_column)

    def _holds_splits(self, column: int) -> bool:
        words = self.lower_values(column)
        return words <= _SPLIT_WORDS.keys() and _has_train(words)

    def _path_columns(self) -> list[int]:
        named = self.with_heading(PATH_HEADINGS)
        images = [n for n in self.non_empty() if mostly(self.rows, n, has_image_ending)]
        columns = [n for n in images if n in named] or images or named
        if not (columns := columns or self.with_heading(ID_HEADINGS)):
            raise OtherTaskError(
                f"{self.path}:{self.rows[0].line}: no column holds names of images. "
                "Write rows such as cat/1.jpg,cat, or name the column in data.columns.path."
            )
        return columns


def _has_train(words: Collection[str]) -> bool:
    return any(SPLIT_WORDS.get(word) == "train" for word in words)


def _starts_with_split(row: Row) -> bool:
    is_split = row.cell(0).lower() in _SPLIT_WORDS
    return is_split and has_image_ending(row.cell(1)) and bool(row.cell(2))
