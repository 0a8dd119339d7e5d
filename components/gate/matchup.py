"""Runs other exports on one export's validation records, so that they can be compared fairly."""

from pathlib import Path

import numpy as np

from tpuline.components.gate.rules import Rival
from tpuline.components.version_comparison import diff_with_export, evaluate_export
from tpuline.records.index.ancestors import seen_by_ancestors
from tpuline.records.index.builder import index_records
from tpuline.specs.changes import DataChanges
from tpuline.specs.comparison import UNFAMILIAR, Distances, Drift
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Evaluation, Export, Records, TrainedModel
from tpuline.specs.progress import Progress, silent
from tpuline.storage.manifests import read_manifest
from tpuline.storage.stores import LocalStore
from tpuline.storage.workspace import EVALUATION_FILE, RESULTS_FILE, TRAINING_FILE, Workspace
from tpuline.trainers.example_results import ExampleResults, read_results


class Matchup:
    def __init__(self, export: Path, folder: Path, workspace: Workspace, progress: Progress):
        """`folder` holds the records that `export` was evaluated on."""
        self._export, self._folder, self._records = export, folder, read_manifest(folder, Records)
        self._workspace, self._progress = workspace, progress
        index = index_records(folder, LocalStore())
        if index is None:
            raise TpulineError(f"{folder} lacks some of its files. Convert the data again.")
        self._index = index
        self.metrics = read_manifest(export, Evaluation, EVALUATION_FILE).validation
        self.groups = index.column("group")[index.in_split("validation")]
        # The examples on which the export's own results are too good.
        self._seen = seen_by_ancestors(export, index)
        trained = LocalStore().find(export, TrainedModel, TRAINING_FILE)
        if trained and trained.analysis:
            self._seen[[leak.position for leak in trained.analysis.leaks]] = True

    def results(self) -> ExampleResults:
        """How the export itself did on each example."""
        if (self._export / RESULTS_FILE).exists():
            return read_results(self.metrics.task, self._export / RESULTS_FILE)
        return evaluate_export(self._export, self._folder, self._records, {}, silent).results

    def rival(self, export: Path, version: int) -> tuple[Rival, DataChanges | None]:
        """How another `export` does on the same examples, and how its data differed."""
        data, nothing = self._records, np.zeros_like(self._seen)
        diff = diff_with_export(export, version, self._workspace, data, self._index, remember=True)
        changes, trained_on, added = diff or (None, nothing, nothing)
        renamed, cache = changes.renamed if changes else {}, self._workspace.feature_cache
        output = evaluate_export(export, self._folder, data, renamed, self._progress, cache)
        known = {renamed.get(name, name) for name in read_manifest(export, Export).classes}
        missing_classes, excluded = frozenset(data.classes) - known, trained_on | self._seen
        drift = _drift(version, output.distances, added, excluded)
        rival = Rival(version, output.metrics, output.results, excluded, missing_classes, drift)
        return rival, changes


def _drift(
    version: int, distances: np.ndarray | None, added: np.ndarray, excluded: np.ndarray
) -> Drift | None:
    def summary(rows: np.ndarray) -> Distances | None:
        if distances is None or not len(values := distances[rows & ~excluded]):
            return None
        median, unfamiliar = round(float(np.median(values)), 3), int((values > UNFAMILIAR).sum())
        return Distances(images=len(values), median=median, unfamiliar=unfamiliar)

    new = summary(added)
    return Drift(version=version, known=summary(~added), new=new) if new else None
