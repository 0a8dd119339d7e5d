"""Reads JSON Lines, or a JSON list of objects, as rows. Nested keys are joined by dots.

It uses Python's parser, since Arrow's would turn the label 1.0 into 1, and fail on mixed types.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tpuline.records.sources.text_files import long_line_error
from tpuline.records.tables.rows import LIST_SEPARATOR, Block
from tpuline.specs import limits
from tpuline.specs.errors import InvalidInputError, printable

_OBJECT_START = re.compile(r"""\s*((//|#).*\s*)?\[?\s*\{\s*["']""")  # Perhaps below a comment.
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff\x1a]*")
_SNIFFED_CHARACTERS = 1_000
_BLOCK_ROWS = 1_000


def looks_like_json(start: str) -> bool:
    return bool(_OBJECT_START.match(start[:_SNIFFED_CHARACTERS]))


def read_json(
    path: str, chunks: Iterable[str], headings: list[str], explode: bool
) -> Iterator[Block]:
    """Appends each new key to `headings`. `Table` explains `explode`."""
    columns = {heading.casefold(): n for n, heading in enumerate(headings)}

    def cells_of(item: dict[str, Any]) -> list[str]:
        cells = {}
        for name, value in _flatten(item, ""):
            if (column := columns.setdefault(name.casefold(), len(columns))) == len(headings):
                headings.append(name)
            cells[column] = value
        return [cells.get(n, "") for n in range(max(cells, default=-1) + 1)]

    rows = (
        (line, cells_of(part))
        for line, item in _objects(path, chunks)
        for part in (_exploded(item) if explode else [item])
    )
    while block := list(itertools.islice(rows, _BLOCK_ROWS)):
        lines, cells = zip(*block, strict=True)
        yield Block(np.array(lines), pa.array(cells, pa.list_(pa.string())))


def _objects(path: str, chunks: Iterable[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, and the line on which it starts."""

    def reject_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len({name.casefold() for name, _ in pairs}) < len(pairs):
            raise InvalidInputError(f"{path}:{line}: a key is given twice. Keep one.")
        return dict(pairs)

    decoder = json.JSONDecoder(
        parse_int=str,
        parse_float=str,
        parse_constant=lambda _: None,
        object_pairs_hook=reject_repeated_keys,
    )
    text, start, end, line = "", 0, 0, 1
    for chunk in itertools.chain(chunks, [None]):
        text, start, end = text[start:] + (chunk or ""), 0, end - start
        while gap := _BETWEEN_OBJECTS.match(text, end):
            line += text.count("\n", start, gap.end())
            start = end = gap.end()
            if start == len(text):
                break
            try:
                item, end = decoder.raw_decode(text, start)
            except (json.JSONDecodeError, RecursionError) as error:
                if chunk is not None and len(text) - start <= limits.LINE_CHARACTERS:
                    break  # It may end in the next chunk.
                if chunk is not None and "\n" not in text[start : start + limits.LINE_CHARACTERS]:
                    raise long_line_error(path, line) from None
                item = getattr(error, "msg", "nested too deeply")
            if not isinstance(item, dict):
                raise InvalidInputError(
                    f"{path}:{line}: this is not a JSON object ({str(item)[:60]}). Write each line "
                    'as one, such as {"path": "cat/1.jpg", "label": "cat"}, with forward slashes.'
                )
            yield line, item


def _exploded(item: dict[str, Any]) -> list[dict[str, Any]]:
    for key, value in item.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return [item | {key: inner} for inner in value]
    return [item]


def _flatten(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flatten(inner, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        items = [dict(_flatten(inner, name)) for inner in value]
        for key in dict.fromkeys(key for item in items for key in item):
            yield key, LIST_SEPARATOR.join(item.get(key, "") for item in items)
    elif value is not None:
        # JSON can spell half of a surrogate pair, which Arrow refuses.
        yield name, json.dumps(value) if isinstance(value, bool) else printable(value.strip())
