"""Specs, stand-in exports and the command line, as tests need them."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tpuline.specs import ModelSpec, RunSpec, TrainSpec
from tpuline.specs.dataset import DatasetInfo
from tpuline.specs.manifests import EvalMetrics, Evaluation, Export
from tpuline.specs.presets import merge
from tpuline.specs.sections import resolve_recipe
from tpuline.specs.tasks import task_names, task_spec
from tpuline.storage.atomic import write_text
from tpuline.storage.digests import digest_file
from tpuline.storage.manifests import MANIFEST, write_manifest
from tpuline.trainers.weights.model_init import find_model_init

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-P", "-m", "tpuline.cli"]
needs_plain_kfp = pytest.mark.skipif(
    shlex.quote(sys.executable) != sys.executable,
    reason="kfp.local does not quote the interpreter's path",
)


def spec_values(source, output, weights=None, **changes):
    model = {"name": "resnet18", "image_size": 32}
    if weights:
        model |= {"weights": str(weights), "freeze": "backbone"}
    values = {
        "name": "colours",
        "task": "classification",
        "data": {"source": str(source)},
        "model": model,
        "train": {"steps": 30, "batch_size": 8},
        "output": str(output),
    }
    return merge(values, changes)


def task_of(model):
    return next(task for task in task_names() if model.name in task_spec(task).models)


def derive_recipe(model, train, examples, stats=None, **image_stats):
    """The recipe for a dataset of so many training examples."""
    sizes = {"examples": {"train": examples}, "stats": stats, "image_stats": image_stats}
    return resolve_recipe(model, train, DatasetInfo(task=task_of(model), **sizes))


def recipe_of(examples=24, model=None, **train):
    return derive_recipe(
        ModelSpec(**{"name": "resnet18", **(model or {})}), TrainSpec(**train), examples
    )


def init_of(model):
    return find_model_init(task_of(model), model)


def own(function, image_size=8):
    """The `model` section for one of the small networks in nets.py."""
    return {
        "function": f"nets:{function}",
        "code": str(ROOT / "tests/support"),
        "image_size": image_size,
    }


def make_spec(*arguments, **changes):
    return RunSpec.model_validate(spec_values(*arguments, **changes))


def write_spec(path, *arguments, **changes):
    path.write_text(json.dumps(spec_values(*arguments, **changes), indent=2))
    return path


def tpuline(*arguments, cwd=None, command=COMMAND):
    """Run the real command in a process of its own."""
    return subprocess.run([*command, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


def run(spec, *overrides, command=COMMAND):
    """The result of `tpuline run`, with its `status`, what was `shown` and what each step `did`."""
    done = tpuline("run", spec, *overrides, "--json", cwd=spec.parent, command=command)
    assert "Traceback" not in done.stderr
    result = SimpleNamespace(**json.loads(done.stdout), status=done.returncode, shown=done.stderr)
    result.did = {s["name"]: s["status"] for s in result.timeline if s["status"] != "skipped"}
    assert f": {result.outcome}</title>" in Path(result.report).read_text()
    return result


def stand_in_export(folder, digest, scores=0.5, classes=("a", "b"), records_key="records"):
    """An export's manifests without a network. `scores` may be just its top-1."""
    if not isinstance(scores, EvalMetrics):
        metrics = {"top1": scores, "top5": 1.0}
        scores = EvalMetrics(
            task="classification", evaluated=10, metrics=metrics, baseline=0, per_class=()
        )
    evaluation = Evaluation(
        model_digest=digest, records_key=records_key, steps=1, validation=scores, test=None
    )
    write_manifest(folder, evaluation, "evaluation.json")
    write_text(folder / "model.keras", digest)
    files = {path.name: digest_file(path) for path in folder.iterdir()}
    files.pop(MANIFEST, None)
    manifest = Export(
        model_digest=digest, classes=classes, checked_examples=1, max_difference=0, files=files
    )
    write_manifest(folder, manifest)
    return folder


def copy_of(folder, parent):
    return Path(shutil.copytree(folder, parent / f"copy-of-{folder.name}"))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.chmod(0o644)  # A file that is stored once for several folders is read-only.
    path.write_bytes(content)
