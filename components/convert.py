"""Writes validated examples as TFRecords, or reuses the records that they gave before."""

from pathlib import Path

from kfp.dsl import Dataset, Input, Output

from tpuline.cloud.storage import Stored
from tpuline.cloud.workspace import Workspace
from tpuline.components.journal import recorded
from tpuline.components.wrapping import component
from tpuline.records import shards
from tpuline.records.survey import Survey
from tpuline.specs.manifests import Records
from tpuline.specs.progress import Progress, silent
from tpuline.specs.run import DataSpec


def convert(
    found: Survey, data: DataSpec, output: str | Path, progress: Progress = silent
) -> Stored[Records]:
    """`found` is what `validate` returned."""
    folder = Workspace(Path(output)).records(shards.records_key(found.inventory, data.seed))
    if records := shards.find_records(folder):
        return Stored(folder, records, reused=True)
    records = shards.write_records(folder, found.inventory, found.examples, data.seed, progress)
    return Stored(folder, records, reused=False)


def run_task(data: str, output: str, run_id: str, inventory: Dataset, records: Dataset) -> None:
    with recorded("convert", output, run_id) as step:
        found = Survey.load(Path(inventory.path))
        stored = convert(found, DataSpec.model_validate_json(data), step.output, step.progress)
        records.uri = str(stored.folder)
        records.metadata.update(stored.manifest.examples)
        step.record("reused" if stored.reused else "done", stored.manifest.summary())


@component
def convert_op(
    data: str, output: str, run_id: str, inventory: Input[Dataset], records: Output[Dataset]
) -> None:
    """Write the examples as TFRecord shards."""
    from tpuline.components.convert import run_task

    run_task(data, output, run_id, inventory, records)
