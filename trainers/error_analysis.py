"""Saves a model's mistakes: all of them as a CSV file, and a few samples for the report."""

import csv
import io
from pathlib import Path

from tpuline.specs.errors import visible
from tpuline.specs.manifests import Gallery
from tpuline.specs.text import escape_formula
from tpuline.storage.atomic import write_text
from tpuline.storage.manifests import write_manifest
from tpuline.storage.workspace import GALLERY_FILE, MISTAKES_FILE
from tpuline.trainers.tasks import ErrorAnalysis


def write_error_analysis(
    analysis: ErrorAnalysis, destination: Path, name: str = MISTAKES_FILE
) -> None:
    table = io.StringIO()
    rows = csv.writer(table, quoting=csv.QUOTE_NONNUMERIC)
    rows.writerow(analysis.columns)
    for row in analysis.rows:
        rows.writerow(
            escape_formula(visible(cell)) if isinstance(cell, str) else cell for cell in row
        )
    # Without the byte order mark, Excel does not read it as UTF-8.
    write_text(destination / name, f"\ufeff{table.getvalue()}")
    write_manifest(destination, Gallery(exhibits=tuple(analysis.samples)), GALLERY_FILE)
