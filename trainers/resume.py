"""Finds the checkpoints that a training run can resume from, or says why there are none."""

from tpuline.specs.errors import TpulineError, join_some
from tpuline.specs.manifests import CheckpointInfo
from tpuline.specs.progress import Notice, Notify
from tpuline.specs.tasks import task_spec
from tpuline.storage import uris
from tpuline.storage.manifests import parse_manifest
from tpuline.trainers.checkpoints import Checkpoints, list_checkpoints
from tpuline.trainers.model_key import model_key
from tpuline.trainers.weights.model_init import ModelInit

_INFO_FILE = "training.json"
# These decide where a run ends and which weights it keeps, but not what a step does.
_STOPPING_FIELDS = {"steps", "keep_best_every", "patience", "target"}
# What to call a difference whose name is not a key of the spec.
_SPEC_KEYS = {
    "architecture": "model.name or model.function",
    "decay_steps": "train.decay_epochs",
    "engine": "train.backend",
    "frozen_backbone": "model.freeze",
    "frozen_steps": "train.unfreeze_after",
    "init": "the pretrained weights or the model's code",
    "keep_best_every": "train.keep_best or train.eval_every",
    "randaugment": "train.augment_layers or train.augment_magnitude",
    "warmup_steps": "train.warmup_steps or train.warmup_epochs",
    "whole_image": "model.view",
}


def open_checkpoints(
    root: str, current: CheckpointInfo, init: ModelInit | None, every: int | None, notify: Notify
) -> Checkpoints:
    """The checkpoints of the `current` run. `root` has a folder for each model key."""
    key = model_key(current.records_key, current.recipe, init)
    folder = f"{root}/{key}/checkpoints"
    # Writing this first also shows at once whether checkpoints can be saved here.
    uris.write(f"{folder}/{_INFO_FILE}", current.model_dump_json(indent=2).encode())
    shorter, differences = [], []
    for other_key in () if current.recipe.trial else uris.contents(root)[0]:
        other = f"{root}/{other_key}/checkpoints"
        try:
            earlier = parse_manifest(uris.read(f"{other}/{_INFO_FILE}"), CheckpointInfo, other)
        except (OSError, TpulineError):
            continue
        if other_key == key or earlier.recipe.trial or not list_checkpoints(other):
            continue
        changed = current.recipe.differences(earlier.recipe)
        if earlier.records_key != current.records_key:
            changed.append("data")
        if model_key(earlier.records_key, earlier.recipe, init) != other_key:
            changed.append("init")
        if set(changed) <= _STOPPING_FIELDS and earlier.recipe.steps < current.recipe.steps:
            shorter.append(other)
        else:
            differences.append(changed)
    if differences and not (shorter or current.recipe.warm_start or list_checkpoints(folder)):
        nearest = min(differences, key=lambda changed: ("data" in changed, len(changed)))
        reason = _restart_reason(current.recipe.task, nearest)
        notify(Notice(f"Training from the start, because {reason}."))
    return Checkpoints(folder, every, shorter)


def _restart_reason(task: str, changed: list[str]) -> str:
    """Why the most similar earlier run, which differs in `changed`, cannot be continued."""
    if "data" in changed:  # Settings that are derived from the data change with it.
        return "the data changed"
    causes = [name for name in changed if name not in _STOPPING_FIELDS] or changed
    if "steps" in causes:
        return "the earlier run had more steps, and only a shorter run can be continued"
    keys = {name: f"train.{name}" for name in task_spec(task).Train.model_fields}
    keys |= {name: f"model.{name}" for name in task_spec(task).Model.model_fields} | _SPEC_KEYS
    return f"of changes to {join_some(keys.get(name, name) for name in causes)}"
