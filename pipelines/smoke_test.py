"""Shrinks a spec to a few steps on the CPU, with the engine and precision of the real run."""

import shutil
from pathlib import Path

from tpuline.components.checks import check_for_conversion, require_splittable, training_shards
from tpuline.specs.hardware_checks import engine_on, require_compatible
from tpuline.specs.progress import Progress
from tpuline.specs.run import GateSpec, RunSpec
from tpuline.storage.workspace import Workspace

ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
_DEVICES = _STEPS = 4
# Small enough that no optimizer diverges on a batch far smaller than it was tuned for.
_LEARNING_RATE = 1e-4


def prepare_smoke_test(spec: RunSpec, progress: Progress) -> RunSpec:
    """The smoke test's spec. Its output is a new folder, so no real model is used or changed."""
    train, tpu = spec.train, spec.cloud.slice if spec.cloud else None
    scan = check_for_conversion(spec, progress, remember=True)  # With the real run's settings.
    require_splittable(spec, scan)
    if tpu:
        require_compatible(tpu, train, scan.recipe.batch_size, training_shards(scan))
    on_tpu = bool(tpu or train.tpu)
    evaluates = train.eval_every or train.keeps_best
    changes = {
        "backend": engine_on(tpu, train) if tpu else train.engine,
        "precision": "bfloat16" if on_tpu and train.precision == "auto" else train.precision,
        "devices": _DEVICES,
        "steps": _STEPS,
        "steps_per_call": train.most_steps,
        "batch_size": _DEVICES,
        "eval_batch_size": _DEVICES,
        "learning_rate": _LEARNING_RATE,
        "warmup_epochs": 0,
        "checkpoint_every": _STEPS // 2,
        "eval_every": _STEPS // 2 if evaluates else None,
        "profile": train.profile and (_STEPS, _STEPS),
        # On the small sample, a hundredth of an epoch is one step.
        "unfreeze_after": train.unfreeze_after and 0.01,
        "unfrozen_learning_rate": train.unfreeze_after and _LEARNING_RATE,
        **dict.fromkeys(("epochs", "base_learning_rate", "checkpoints", "tpu", "cluster")),
        "warmup_steps": None,
    }
    real = Workspace(Path(spec.output))
    sandbox = Workspace(real.smoke_test)
    shutil.rmtree(sandbox.root, ignore_errors=True)
    sandbox.root.mkdir()
    sandbox.cache.symlink_to(Path("..", real.cache.name))  # No image is decoded twice.
    return spec.model_copy(
        update={
            "train": train.model_copy(update=changes),
            "gate": GateSpec(min=0),  # A few steps need not beat chance.
            **dict.fromkeys(("cloud", "keep")),
            "output": str(sandbox.root),
        }
    )
