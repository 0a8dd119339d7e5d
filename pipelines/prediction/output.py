"""Streams predictions into a CSV or JSON Lines file, on this machine or in a bucket."""

import codecs
import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tpuline.pipelines.prediction.job import PredictionJob
from tpuline.specs.addresses import in_bucket
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.fields import suggest
from tpuline.specs.predictions import Prediction
from tpuline.specs.text import escape_formula
from tpuline.storage import byte_ranges, gcs, uris

_CSV, _JSON_LINES = ".csv", (".jsonl", ".ndjson")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


class Written(NamedTuple):
    rows: int
    errors: int


class OutputFile:
    """Making one checks the arguments. The file appears only once it is complete."""

    def __init__(
        self,
        address: str,
        job: PredictionJob,
        inputs: Sequence[str],
        columns: str | None = None,
        replace: bool = False,
    ) -> None:
        """`columns` is such as `id,label`, or `ImageId=id,Label=label` to give other headings."""
        self._address, self._is_csv = address, address.lower().endswith(_CSV)
        if not (self._is_csv or address.lower().endswith(_JSON_LINES)):
            raise InvalidInputError(f"--output: {address} must end in .csv or .jsonl. Rename it.")
        if any(_is_same(address, argument) for argument in inputs):
            raise InvalidInputError(f"--output: {address} is an input too. Name another file.")
        if os.path.isdir(address):
            raise InvalidInputError(f"--output: {address} is a folder. Name a file.")
        if in_bucket(address) and gcs.missing_permissions(address, ["storage.objects.create"]):
            raise InvalidInputError(f"--output: your account cannot write {address}. Name another.")
        if not replace and uris.exists(address):
            raise InvalidInputError(
                f"--output: {address} exists. Name another file, or add --force to replace it."
            )
        usual = ("id", "input", *job.info.prediction_columns, "error")
        self._columns = {name: name for name in usual} if self._is_csv else None
        if columns is not None:
            self._columns = _parse_columns(columns, list(Prediction.model_fields))
        has_spaces = any(re.search(r"\s", name) for name in job.model.classes)
        self._separator = "|" if has_spaces else " "

    def write(
        self, predictions: Iterable[Prediction], on_error: Callable[[Prediction], None]
    ) -> Written:
        count = errors = 0
        with byte_ranges.writing(self._address) as file:
            text = codecs.getwriter("utf-8")(file)
            rows = csv.writer(text)
            if self._columns and self._is_csv:
                rows.writerow(self._columns)
            for prediction in predictions:
                values = prediction.model_dump(mode="json")
                if self._columns and self._is_csv:
                    rows.writerow(self._cell(key, values[key]) for key in self._columns.values())
                else:
                    chosen = self._columns or {key: key for key in values}
                    row = {name: values[key] for name, key in chosen.items()}
                    text.write(f"{json.dumps(row)}\n")
                count += 1
                if prediction.error:
                    errors += 1
                    on_error(prediction)
        return Written(count, errors)

    def _cell(self, key: str, value: Any) -> object:
        if key == "labels" and value is not None:
            value = self._separator.join(entry["label"] for entry in value)
        if isinstance(value, str):
            return value if _NUMBER.fullmatch(value) else escape_formula(value)
        if isinstance(value, float):
            return f"{value:.7g}"  # As many digits as a float32 has.
        return "" if value is None else json.dumps(value, ensure_ascii=False)


def _parse_columns(text: str, available: Sequence[str]) -> dict[str, str]:
    columns = {}
    for part in text.split(","):
        heading, _, key = (word.strip() for word in part.rpartition("="))
        if key not in available:
            raise InvalidInputError(f"--columns: there is no '{key}'. {suggest(key, available)}")
        columns[heading or key] = key
    return columns


def _is_same(output: str, argument: str) -> bool:
    if in_bucket(output):
        return output == argument
    return (
        os.path.exists(output) and os.path.exists(argument) and os.path.samefile(output, argument)
    )
