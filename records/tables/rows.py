"""What each format's reader yields: blocks of rows whose cells are text."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

LIST_SEPARATOR = "\0"
"""It joins the values of a list in JSON or Parquet into one cell."""


class Block(NamedTuple):
    lines: np.ndarray
    """The line on which each row starts, from 1. In Parquet, the row's number."""
    cells: Any
    """An Arrow array with a list of strings for each row. The lists may differ in length."""


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without trailing empty cells."""

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def mostly(rows: Iterable[Row], column: int, test: Callable[[str], object]) -> bool:
    """True if over half of the column's filled cells pass `test`."""
    cells = [cell for row in rows if (cell := row.cell(column))]
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)
