"""A task from another package, in `package/`, goes through the real DAG."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from projects import run, tpuline

SPEC = "{name: prices, task: regression, data: {source: prices.csv, target: price}}"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fifth")
    package = shutil.copytree(Path(__file__).with_name("package"), folder / "package")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder / "site", package], check=True)
    return folder / "site"


@pytest.fixture
def spec(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    write_table(tmp_path / "prices.csv", 200)
    (tmp_path / "spec.yaml").write_text(SPEC)
    return tmp_path / "spec.yaml"


def write_table(path, rows):
    """A longer table starts with the rows of a shorter one."""
    a, b, noise = np.random.default_rng(0).normal(size=(rows, 3)).T
    table = np.stack([a, 3 * a - 2 * b + 1 + noise / 10, b], axis=1)
    np.savetxt(path, table, "%.4f", ",", header="a,price,b", comments="")


@pytest.mark.e2e
def test_it_is_trained_promoted_retrained_and_predicts(spec):
    first = run(spec)
    assert (first.outcome, first.task, set(first.did.values())) == (
        "promoted",
        "regression",
        {"done"},
    )
    assert first.metrics["r2"] > 0.99

    write_table(spec.with_name("prices.csv"), 300)
    second = run(spec, "train.learning_rate=1e-4")
    assert (second.outcome, second.data_changes["added"]) == ("rejected", 100)
    assert second.comparison["version_score"] > 0.99 > second.comparison["score"]

    assert tpuline("predict", spec, "2,1", "0,-1").stdout == "2,1: 5.0\n0,-1: 3.0\n"


def test_its_keys_are_checked_like_those_of_a_built_in_task(spec):
    assert "2 features; " in tpuline("check", spec).stdout
    refused = tpuline("check", spec, "train.flip=true").stderr
    assert "train.flip: it is for classification, multilabel, detection, not regression" in refused
    refused = tpuline("check", spec, "task=recommendation").stderr
    assert "data.target: it is for regression, not recommendation" in refused
    assert "target" in json.loads(tpuline("schema").stdout)["$defs"]["DataSpec"]["properties"]


def test_its_package_can_be_imported_before_tpuline(spec):
    code = "import regression.specs, tpuline.specs as s; print(s.DataSpec(source='x').target)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "y\n"
