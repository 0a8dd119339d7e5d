"""Downloads the part of its inputs that a step reads. A local run has them already."""

from pathlib import Path

from tpuline.components.context import StepContext
from tpuline.specs.dataset import Split
from tpuline.specs.manifests import Records, TrainedModel
from tpuline.specs.progress import Progress
from tpuline.storage.manifests import MANIFEST
from tpuline.storage.stores import Store
from tpuline.storage.workspace import INDEX_FILE, KERAS_FILE
from tpuline.trainers.weights.model_init import download_input


def download_records(store: Store, folder: Path, progress: Progress, *splits: Split) -> Path:
    shards = store.read(folder, Records).shards
    names = {shard.name for shard in shards if shard.split in (*splits, "asset")}
    return store.download(folder, {MANIFEST, INDEX_FILE, *names}, progress)


def download_model(step: StepContext, folder: Path) -> Path:
    trained = step.store.read(folder, TrainedModel)
    download_input(trained.code, step.store)
    return step.store.download(folder, (MANIFEST, KERAS_FILE, *trained.extra_files))
