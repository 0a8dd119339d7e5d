"""Reads `predict`'s inputs for a model that takes text."""

import itertools
import os
import re
import sys
from collections.abc import Iterable

from tpuline.pipelines.prediction.items import Item, Source
from tpuline.pipelines.prediction.tables import TableOptions, text_table
from tpuline.records.cache import Cache
from tpuline.records.sources.text_files import read_lines, split_lines
from tpuline.records.sources.tree import File, bucket_file, local_file
from tpuline.records.tables.table import has_table_ending
from tpuline.specs.addresses import in_bucket
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.text import decode, decode_chunks
from tpuline.storage import gcs

_LOOKS_LIKE_PATH = re.compile(r"(\.{0,2}|gs:/)/\S+|\S+\.(txt|csv|tsv|gz|jsonl|parquet)")


def text_source(argument: str, cache: Cache, options: TableOptions) -> Source:
    """A string as it is, a table's rows, a file's lines, or for `-` those of standard input."""
    if argument == "-":
        blocks = split_lines(argument, decode_chunks(sys.stdin.buffer, argument), prose=True)
        return Source(_numbered(itertools.chain.from_iterable(blocks)), None)
    if file := _find_file(argument):
        is_table = has_table_ending(file.name) or options.column
        if table := is_table and text_table(file, cache, options):
            return table
        size = sum(1 for _ in read_lines(file, cache, None, prose=True))
        return Source(_numbered(read_lines(file, cache, None, prose=True)), size)
    if _LOOKS_LIKE_PATH.fullmatch(argument):
        raise InvalidInputError(
            f"{argument} is not a file. Check the path. If it is the text to predict on, "
            "put it in a file."
        )
    text = decode(os.fsencode(argument), argument).rstrip("\r\n")
    return Source([Item(text, text, text.encode())], 1)


def _find_file(argument: str) -> File | None:
    if in_bucket(argument):
        return (blob := gcs.find(argument)) and bucket_file(argument, blob)
    return local_file(argument) if os.path.isfile(argument) else None


def _numbered(lines: Iterable[str]) -> Iterable[Item]:
    return (Item(line, str(number), line.encode()) for number, line in enumerate(lines, 1))
