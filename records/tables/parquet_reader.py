"""Reads a Parquet file as rows of text. The fields of a struct are columns such as `image.path`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from tpuline.records.sources.text_files import require_modest_expansion
from tpuline.records.tables.rows import LIST_SEPARATOR, Block
from tpuline.specs.errors import InvalidInputError, first_line

MAGIC = b"PAR1"
_BLOCK_ROWS, _BLOCK_BYTES = 1 << 16, 16 << 20


def read_parquet(path: str, local_path: str, headings: list[str]) -> Iterator[Block]:
    """Fills in `headings`. A column of bytes that are not text, such as images, is left empty."""
    start = 1
    for table in read_typed(path, local_path):
        headings[:] = table.column_names
        rows, width = table.shape
        columns = pa.concat_arrays([_as_text(column.combine_chunks()) for column in table.columns])
        by_row = columns.take(np.arange(rows * width).reshape(width, rows).T.ravel())
        cells = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * width, by_row)
        yield Block(start + np.arange(rows), cells)
        start += rows


def read_typed(path: str, local_path: str) -> Iterator[Any]:
    """The file in pieces, as Arrow tables. `path` is the file's name for messages."""
    try:
        with (
            pa.OSFile(local_path) as raw,
            parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False) as file,
        ):
            facts = file.metadata
            size = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
            require_modest_expansion(path, max(size, facts.num_rows), raw.size())
            rows = min(_BLOCK_ROWS, 1 + _BLOCK_BYTES * facts.num_rows // (1 + size))
            for batch in file.iter_batches(rows, use_threads=False):
                table = pa.Table.from_batches([batch])
                while any(map(pa.types.is_struct, table.schema.types)):
                    table = table.flatten()
                yield table.replace_schema_metadata(file.schema_arrow.metadata)
    except (pa.ArrowException, OSError) as error:
        raise InvalidInputError(
            f"{path} cannot be read as Parquet ({first_line(error)[:200]}). Export it again."
        ) from None


def _as_text(column: Any) -> Any:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _as_text(column.dictionary_decode())
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        offsets = np.r_[0, np.cumsum(lengths)].astype(np.int32)
        lists = pa.ListArray.from_arrays(offsets, _as_text(column.flatten()))
        texts = pc.binary_join(lists, LIST_SEPARATOR)
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):  # As microseconds since 1970.
        texts = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).cast(pa.string())
    elif pa.types.is_floating(kind):  # pandas stores whole ids as floats if one is missing.
        column = column.cast(pa.float32()) if pa.types.is_float16(kind) else column
        whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**53))
        integers = pc.if_else(whole, column, 0.0).cast(pa.int64()).cast(pa.string())
        texts = pc.if_else(whole, integers, pc.if_else(pc.is_nan(column), "", column.cast("str")))
    elif pa.types.is_fixed_size_binary(kind) or isinstance(kind, pa.BaseExtensionType):
        ids = [v and (v.hex() if isinstance(v, bytes) else str(v)) for v in column.to_pylist()]
        texts = pa.array(ids, pa.string())
    else:
        try:
            texts = pc.utf8_trim_whitespace(column.cast(pa.string()))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            texts = pa.nulls(len(column), pa.string())
    return texts.fill_null("")
