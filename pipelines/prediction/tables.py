"""Reads `predict`'s inputs from a table, with the id of each row."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from tpuline.pipelines.prediction.items import Item, Source
from tpuline.records.cache import Cache
from tpuline.records.images.decoder import has_image_ending
from tpuline.records.sources import image_paths
from tpuline.records.sources.image_tables import ID_HEADINGS, PATH_HEADINGS, guess_header
from tpuline.records.sources.label_columns import Entry
from tpuline.records.sources.parquet_images import image_column
from tpuline.records.sources.path_resolver import PathResolver, absolute_location
from tpuline.records.sources.tree import File
from tpuline.records.tables import parquet_reader
from tpuline.records.tables.rows import Row, mostly
from tpuline.records.tables.table import Table, plain_heading
from tpuline.specs.errors import InvalidInputError

_ID_HEADINGS = (*ID_HEADINGS, "rowid", "key")
_TEXT_HEADINGS = ("text", "source", "src", "sentence", "input", "user", "userid", "customerid")


class TableOptions(NamedTuple):
    column: str | None = None
    """The column, or the feature of a TFRecord, that holds the input."""
    id_column: str | None = None
    images: str | None = None
    """The folder that a table's paths start at."""


def image_table(file: File, finder: PathResolver, options: TableOptions) -> Source:
    """A table's cell may be a path, or a file's name without its ending."""
    file = file._replace(path=absolute_location(file.path))
    is_heading = _heading_test(PATH_HEADINGS, options)
    table = Table(file, finder.cache, None, lambda c: has_image_ending(c) or is_heading(c))
    table.header = table.header or guess_header(table.sample, is_heading)
    table.find_header(lambda cells: any(map(is_heading, cells)))
    if not (rows := table.sample):
        raise InvalidInputError(f"{file.path} has no rows. Write one for each image.")
    ids = _id_column(table, options)
    candidates = (
        [n for n in range(table.width) if mostly(rows, n, has_image_ending)]
        or _with_heading(table, PATH_HEADINGS)
        or ([ids] if ids is not None else list(range(table.width)))
    )
    column = _input_column(table, options, candidates)
    entries = [Entry(row.line, row.cell(column), "", None, None) for row in rows]
    try:
        locator = image_paths.locate(file, entries, options.images, finder)
    except InvalidInputError as error:
        raise InvalidInputError(str(error).replace("data.images", "--images")) from None

    def item(row: Row) -> Item:
        path, name = row.cell(column), row.cell(column if ids is None else ids)
        if image := path and locator.find(path):
            return Item(image.path, name, image)
        cause = f"{locator.location(path)} does not exist" if path else "the row names no image"
        return Item(f"{file.path}:{row.line}", name, error=cause)

    return Source(map(item, table.rows()), sum(1 for _ in table.rows()))


def text_table(file: File, cache: Cache, options: TableOptions) -> Source | None:
    """None if the file turns out to be plain lines."""
    is_heading = _heading_test(_TEXT_HEADINGS, options)
    table = Table(file, cache, None, is_heading, prose=True)
    table.find_header(lambda cells: any(map(is_heading, cells)))
    widths = {len(row.cells) for row in table.sample}
    has_columns = len(table.sample) > 1 and len(widths) == 1 and table.width > 1
    if not (table.header or options.column or has_columns):
        return None
    ids = _id_column(table, options)
    others = [n for n in range(table.width) if n != ids]
    candidates = _with_heading(table, _TEXT_HEADINGS) or others
    column = _input_column(table, options, candidates)

    def item(number: int, row: Row) -> Item:
        name = str(number) if ids is None else row.cell(ids)
        if len(row.cells) > table.width:
            cause = "the row has more cells than the table has columns; put its text in quotes"
            return Item(f"{file.path}:{row.line}", name, error=cause)
        if not row.cell(column):
            return Item(f"{file.path}:{row.line}", name, error="the row has no input")
        return Item(row.cell(column), name, row.cell(column).encode())

    items = (item(number, row) for number, row in enumerate(table.rows(), 1))
    return Source(items, sum(1 for _ in table.rows()))


def parquet_images(file: File, cache: Cache) -> Source | None:
    """The images that a Parquet file holds itself. None for any other file."""
    if not (column := file.head().startswith(parquet_reader.MAGIC) and image_column(file, cache)):
        return None

    def items() -> Iterator[Item]:
        blocks = parquet_reader.read_typed(file.path, file.local_copy(cache))
        for number, row in enumerate((row for block in blocks for row in block.to_pylist()), 1):
            ids = (value for key, value in row.items() if plain_heading(key) in _ID_HEADINGS)
            path = row.get(f"{column.removesuffix('.bytes')}.path") or f"{file.name}#{number}."
            name = next(ids, os.path.splitext(path)[0])
            yield Item(f"{file.path}#{number}", str(name), row[column] or b"")

    return Source(items(), None)


def _heading_test(headings: Collection[str], options: TableOptions) -> Callable[[str], bool]:
    named = (name for name in options[:2] if name and not re.fullmatch(r"\d+", name))
    known = {*headings, *_ID_HEADINGS, *map(plain_heading, named)} - {""}
    return lambda cell: plain_heading(cell) in known


def _with_heading(table: Table, names: Collection[str]) -> list[int]:
    return [n for n, heading in enumerate(table.headings) if plain_heading(heading) in names]


def _id_column(table: Table, options: TableOptions) -> int | None:
    if options.id_column:
        return table.column(options.id_column, "--id-column")
    by_preference = (n for name in _ID_HEADINGS for n in _with_heading(table, [name]))
    return next(by_preference, None)


def _input_column(table: Table, options: TableOptions, candidates: list[int]) -> int:
    if options.column:
        return table.column(options.column, "--column")
    if len(candidates) == 1:
        return candidates[0]
    raise InvalidInputError(
        f"{table.path}: it is not clear which column holds the inputs. Give --column with the "
        f"heading or the number of one of: {table.describe(candidates or range(table.width))}."
    )
