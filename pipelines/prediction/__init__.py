"""Runs an exported model on image files or on text."""

from collections.abc import Sequence
from pathlib import Path

from tpuline.pipelines.prediction.job import PredictionJob
from tpuline.records.cache import Cache, scratch_folder
from tpuline.serving.exports import find_saved_model
from tpuline.specs.predictions import Prediction
from tpuline.specs.progress import Progress, silent


def predict(
    export: str | Path,
    inputs: Sequence[str | Path],
    progress: Progress = silent,
    *,
    min_score: float | None = None,
    draw: str | Path | None = None,
    top: int | None = None,
) -> list[Prediction]:
    """One prediction for each input, in order.

    `export` is a SavedModel or the folder around one; a spec or its output means the champion.
    `inputs` are image files, and folders, tables or TFRecords of them. For a model that reads text,
    they are strings, tables, or files with one on each line. `top` limits the classes or items.
    Classes and objects below `min_score` are left out. Objects are drawn in images saved to `draw`.
    """
    folder = find_saved_model(export, scratch_folder())
    with Cache() as cache:
        job = PredictionJob(folder, inputs, cache, min_score=min_score, draw=draw, top=top)
        return list(job.run(progress))
