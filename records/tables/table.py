"""Opens a table in any format, and streams its rows. Every cell is text, and is trimmed."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tpuline.records.cache import Cache
from tpuline.records.row_findings import quoted
from tpuline.records.sources.text_files import read_text, split_lines
from tpuline.records.sources.tree import File
from tpuline.records.tables import csv_reader, json_reader, parquet_reader
from tpuline.records.tables.rows import LIST_SEPARATOR, Block, Row
from tpuline.specs import limits
from tpuline.specs.errors import InvalidInputError, join_some

_TABLE_NAME = re.compile(r"\.(csv|tsv|tab|jsonl|ndjson|parquet|pq)(\.gz(ip)?)?$", re.IGNORECASE)
_SAMPLE_ROWS = 1000
# A title is seldom as wide as the table. Below more such rows, a would-be header is data.
_MAX_TITLE_ROWS, _MAX_FULL_TITLE_ROWS = 20, 3


class Batch(NamedTuple):
    lines: np.ndarray
    columns: list[Any]
    """An Arrow array of strings for each column that was asked for."""


def has_table_ending(name: str) -> bool:
    return bool(_TABLE_NAME.search(name))


def plain_heading(heading: str) -> str:
    """A heading without case, spaces or punctuation, to compare with known ones."""
    return re.sub(r"[\W_]+", "", heading.casefold())


class Table:
    def __init__(
        self,
        file: File,
        cache: Cache,
        encoding: str | None,
        is_known: Callable[[str], bool],
        *,
        prose: bool = False,
        explode: bool = False,
    ) -> None:
        """Read the first rows, and look for a header among them.

        `is_known` is true for a cell that the task expects, such as one of its headings. Such cells
        show which delimiter is right. With `prose`, the cells are sentences, whose spaces and
        quotes are text. With `explode`, a JSON object gives a row for each object in its list.
        """
        self.path = file.path
        self._file, self._cache, self._encoding = file, cache, encoding
        self._is_known, self._prose, self._explode = is_known, prose, explode
        self._keys: list[str] = []
        self.header: Row | None = None
        """Set for JSON and Parquet, with line 0. For other files, the task chooses it."""
        self._first_rows = list(itertools.islice(self._all_rows(), _SAMPLE_ROWS))
        if self._keys:
            self.header = Row(0, self._keys)

    @property
    def headings(self) -> list[str]:
        return self.header.cells if self.header else []

    @property
    def sample(self) -> list[Row]:
        """The first rows below the header."""
        return list(filter(self._is_data, self._first_rows))

    @property
    def width(self) -> int:
        """The number of columns: that of the header, or else that of most rows."""
        widths = Counter(len(row.cells) for row in self._first_rows)
        return len(self.headings) or max(widths, key=lambda n: (widths[n], n), default=0)

    def find_header(self, is_header: Callable[[list[str]], bool]) -> None:
        """Take the first row that passes `is_header` as the header. Titles may be above it."""
        rows, width = self._first_rows[:_MAX_TITLE_ROWS], self.width
        full = [n for n, row in enumerate(rows) if len(row.cells) == width]
        rows = rows[: next(iter(full[_MAX_FULL_TITLE_ROWS + 1 :]), None)]
        self.header = self.header or next((row for row in rows if is_header(row.cells)), None)

    def column(self, name: str, key: str) -> int:
        """The position of the column that the spec's `key` names, by heading or by number."""
        for spelling in (str, plain_heading):
            named = [n for n, text in enumerate(self.headings) if spelling(text) == spelling(name)]
            if len(named) == 1 and spelling(name):
                return named[0]
        width = max([self.width, *(len(row.cells) for row in self._first_rows)])
        if name.isdecimal() and 1 <= int(name) <= width:
            return int(name) - 1
        raise InvalidInputError(
            f"{key}: {self.path} has no column '{name}', or has several. Choose by heading or by "
            f"number from: {self.describe(range(width))}."
        )

    def heading(self, column: int | None) -> str:
        """Empty if the column has none."""
        return self.header.cell(column) if self.header else ""

    def name_of(self, column: int) -> str:
        """What to write in a spec to name `column`."""
        heading = self.heading(column)
        return heading if heading and self.headings.count(heading) == 1 else str(column + 1)

    def describe(self, columns: Sequence[int]) -> str:
        """Columns for a message: their numbers, with their headings or a row's values."""
        full_rows = (row for row in self._first_rows if len(row.cells) >= self.width)
        example = self.header or next(full_rows, Row(0, []))
        return join_some((f"{n + 1} ({quoted(example.cell(n))})" for n in columns), 12)

    def rows(self) -> Iterator[Row]:
        """The rows below the header that are not empty. They may differ in length."""
        return filter(self._is_data, self._all_rows())

    def batches(
        self, columns: Sequence[int], on_bad_row: Callable[[str, str], None]
    ) -> Iterator[Batch]:
        """As `rows`, but fast, and only those that have a cell for each column.

        `on_bad_row` gets the place of any other row, and the reason. Titles are not reported.
        """
        width, header_line = self.width, self.header.line if self.header else 0
        first_full = next((r.line for r in self._first_rows if len(r.cells) >= width), 0)
        one_heading_short = all(len(row.cells) == width + 1 for row in self.sample)
        for block in self._blocks():
            starts, values = block.cells.offsets.to_numpy()[:-1], block.cells.values
            counts, filled = pc.list_value_length(block.cells).to_numpy(), _filled_widths(block)
            fits = (filled > 0) & ((counts >= width) & (filled <= width) | bool(self._keys))
            for n in np.flatnonzero((filled > 0) & ~fits & (block.lines > first_full)):
                detail = f"it has {counts[n]:,} cells, and the table has {width:,} columns"
                if one_heading_short:
                    detail += "; give each a heading, or in R write it with row.names=FALSE"
                on_bad_row(f"{self.path}:{block.lines[n]}", detail)
            for n in np.flatnonzero(fits & (filled == width) & (block.lines < header_line)):
                detail = f"it is above line {header_line}, which is read as the header"
                on_bad_row(f"{self.path}:{block.lines[n]}", detail)
            kept = np.flatnonzero(
                fits & (block.lines >= max(header_line + 1, first_full * (not self._keys)))
            )
            starts, counts = starts[kept], counts[kept]
            cells = [
                values.take(pa.array(starts + n, mask=counts <= n)).fill_null("") for n in columns
            ]
            batch = Batch(block.lines[kept], cells)
            if self._keys:
                self._require_single_values(batch, columns, late_keys=self._keys[width:])
            yield self._without_repeated_header(batch, columns) if header_line else batch

    def _require_single_values(
        self, batch: Batch, columns: Sequence[int], late_keys: list[str]
    ) -> None:
        """Raise for a list, or for a key that matters and came too late to be chosen."""
        for key in filter(self._is_known, late_keys):
            raise InvalidInputError(
                f"{self.path}: the key {quoted(key)} is in none of the first {_SAMPLE_ROWS:,} "
                "rows, by which the columns are chosen. Move a row that has it to the top."
            )
        for n, cells in zip(columns, batch.columns, strict=True):
            if (row := pc.index(pc.match_substring(cells, LIST_SEPARATOR), True).as_py()) >= 0:
                raise InvalidInputError(
                    f"{self.path}:{batch.lines[row]}: {quoted(self._keys[n])} is a list of several "
                    "values. Write a row for each."
                )

    def _without_repeated_header(self, batch: Batch, columns: Sequence[int]) -> Batch:
        """Files that were joined together repeat their header."""
        assert self.header
        differs = np.zeros(len(batch.lines), bool)
        for n, cells in zip(columns, batch.columns, strict=True):
            differs |= np.asarray(pc.not_equal(cells, self.header.cell(n)))
            if differs.all():
                return batch
        return Batch(batch.lines[differs], [cells.filter(differs) for cells in batch.columns])

    def _is_data(self, row: Row) -> bool:
        if not self.header or not self.header.line:
            return True
        line, headings = self.header
        repeats = len(row.cells) == len(headings) and all(
            cell.casefold() == heading.casefold()
            for cell, heading in zip(row.cells, headings, strict=True)
        )
        return row.line > line and not repeats

    def _all_rows(self) -> Iterator[Row]:
        for block in self._blocks():
            lines, widths = block.lines.tolist(), _filled_widths(block).tolist()
            for start in range(0, len(lines), _SAMPLE_ROWS):
                for n, cells in enumerate(block.cells[start:][:_SAMPLE_ROWS].to_pylist(), start):
                    if widths[n]:
                        yield Row(lines[n], cells[: widths[n]])

    def _blocks(self) -> Iterator[Block]:
        if self._file.head().startswith(parquet_reader.MAGIC):
            local_path = self._file.local_copy(self._cache)
            blocks = parquet_reader.read_parquet(self.path, local_path, self._keys)
        else:
            chunks = read_text(self._file, self._cache, self._encoding)
            chunks = itertools.chain([first := next(chunks)], chunks)
            if json_reader.looks_like_json(first):
                blocks = json_reader.read_json(self.path, chunks, self._keys, self._explode)
            else:
                lines = split_lines(self.path, chunks, self._prose)
                blocks = csv_reader.read_csv(self.path, lines, self._is_known, self._prose)
        for block in blocks:
            too_wide = pc.list_value_length(block.cells).to_numpy() > limits.TABLE_COLUMNS
            if too_wide.any():
                raise InvalidInputError(
                    f"{self.path}:{block.lines[too_wide.argmax()]}: this row is over the limit of "
                    f"{limits.TABLE_COLUMNS:,} columns. Put each example in a row of its own."
                )
            yield block


def _filled_widths(block: Block) -> np.ndarray:
    """For each row, the number of cells up to its last one that is not empty."""
    offsets = block.cells.offsets.to_numpy()
    is_filled = pc.binary_length(block.cells.values).to_numpy() > 0
    last_filled = np.maximum.accumulate(np.r_[0, is_filled * np.arange(1, len(is_filled) + 1)])
    widths: np.ndarray = np.maximum(last_filled[offsets[1:]] - offsets[:-1], 0)
    return widths
