"""Decides whether training can start from the champion, and finds the files that it needs."""

from typing import NamedTuple

from tpuline.cloud.vertex.registry import open_registry
from tpuline.records.tasks import task_data
from tpuline.specs.changes import DataChanges
from tpuline.specs.errors import join_some
from tpuline.specs.manifests import TrainedModel
from tpuline.specs.recipe import Recipe, WarmStart
from tpuline.specs.sections import TrainSpec
from tpuline.storage import uris
from tpuline.storage.manifests import read_manifest
from tpuline.storage.registry import Registry
from tpuline.storage.workspace import INDEX_FILE, TRAINING_FILE, Workspace
from tpuline.trainers.job_spec import find_trained_model
from tpuline.trainers.model_key import model_key
from tpuline.trainers.weights.model_init import ModelInit


class StartingPoint(NamedTuple):
    recipe: Recipe
    notice: str | None = None


def choose_start(
    records_key: str,
    recipe: Recipe,
    train: TrainSpec,
    init: ModelInit | None,
    workspace: Workspace,
    changes: DataChanges | None,
) -> StartingPoint:
    """`recipe` as a warm start, if `train` asks for one and the champion's weights fit."""
    registry = open_registry(workspace)
    champion = registry.champion() if train.warm_start else None
    if champion is None:
        return StartingPoint(recipe)
    if obstacle := _obstacle(recipe, init, registry, champion.number, workspace):
        return StartingPoint(recipe, f"No warm start from version {champion.number}: {obstacle}.")
    trained = _trained(registry, champion.number)
    if same := _champions_recipe(trained, records_key, recipe, train, init, registry, workspace):
        return StartingPoint(same)
    renamed = changes.renamed if changes else {}
    start = WarmStart(version=champion.number, digest=champion.model_digest, renamed=renamed)
    warm = recipe.warm_started(start, train.warm_share)
    length = f"{warm.steps:,} steps" + f" in place of {recipe.steps:,}" * (
        warm.steps < recipe.steps
    )
    return StartingPoint(warm, f"Warm start from version {champion.number}, for {length}.")


def version_folders(registry: Registry, number: int, workspace: Workspace) -> tuple[str, ...]:
    """The addresses of a version's export and of its records, which have what old exports lack."""
    records = workspace.records(_trained(registry, number).records_key)
    return registry.address(number), workspace.store.address(records)


def champion_assets(task: str, train: TrainSpec, workspace: Workspace) -> dict[str, bytes]:
    """The champion's assets that a warm start's records must reuse, such as a vocabulary."""
    data, registry = task_data(task), open_registry(workspace)
    champion = registry.champion() if train.warm_start and data.reuses_assets else None
    if champion is None or not registry.is_intact(champion.number):
        return {}
    folders = version_folders(registry, champion.number, workspace)
    addresses = {name: uris.first_existing(folders, name) for name in data.warm_start_assets}
    return {name: uris.read(uri) for name, uri in addresses.items() if uri}


def _champions_recipe(
    trained: TrainedModel,
    records_key: str,
    recipe: Recipe,
    train: TrainSpec,
    init: ModelInit | None,
    registry: Registry,
    workspace: Workspace,
) -> Recipe | None:
    """The recipe that reuses the champion's model, if these records and settings made it.

    Without this, a change to `gate` or `export` would train the champion further on the same data.
    """
    if start := trained.recipe.warm_start:
        if all(version.number != start.version for version in registry.versions()):
            return None
        recipe = recipe.warm_started(start, train.warm_share)
    is_same = model_key(records_key, recipe, init) == trained.key
    stored = is_same and find_trained_model(workspace.store, workspace.model(trained.key))
    return recipe if stored else None


def _obstacle(
    recipe: Recipe, init: ModelInit | None, registry: Registry, number: int, workspace: Workspace
) -> str | None:
    if not registry.is_intact(number):
        return "its files are damaged, or tpuline did not make it"
    trained = _trained(registry, number)
    if trained.recipe.task != recipe.task:
        return f"it is for {trained.recipe.task}"
    old, new = trained.recipe.network(), recipe.network()
    if changed := [name for name in new if old.get(name) != new[name]]:
        return (
            f"its network has another {join_some(changed[:1] if 'model' in changed else changed)}"
        )
    if model_key(trained.records_key, trained.recipe, init) != trained.key:
        return "model.weights or the model's code has changed since"
    folders = version_folders(registry, number, workspace)
    for name in (INDEX_FILE, *task_data(recipe.task).warm_start_assets):
        if not uris.first_existing(folders, name):
            return f"it has no {name}, and its records are gone"
    return None


def _trained(registry: Registry, number: int) -> TrainedModel:
    return read_manifest(registry.download(number, [TRAINING_FILE]), TrainedModel, TRAINING_FILE)
