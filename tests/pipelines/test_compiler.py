import os
import shutil
import subprocess

import pytest
from projects import COMMAND, ROOT
from ruamel.yaml import YAML

from tpuline.pipelines.compiler import check_pipeline, compile_pipeline, write_pipeline
from tpuline.specs import TpulineError, load_spec

EXAMPLE = ROOT / "examples" / "flowers.yaml"


def compiled(*overrides):
    return YAML(typ="safe").load(compile_pipeline(load_spec(EXAMPLE, overrides, anchor=False)))


def tasks_of(pipeline):
    graphs = [pipeline["root"], *pipeline["components"].values()]
    return {
        n: task for graph in graphs for n, task in graph.get("dag", {}).get("tasks", {}).items()
    }


def test_the_same_bytes_from_any_folder_and_hash_seed(tmp_path):
    for seed in ("1", "2"):
        (tmp_path / seed).mkdir()
        spec = shutil.copy(EXAMPLE, tmp_path / seed)
        command = [*COMMAND, "compile", spec, "-o", tmp_path / f"{seed}.yaml"]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": seed})
    assert (tmp_path / "1.yaml").read_bytes() == (tmp_path / "2.yaml").read_bytes()


def test_check_fails_on_a_missing_or_stale_copy(tmp_path):
    spec, path = load_spec(EXAMPLE), tmp_path / "pipeline.yaml"
    with pytest.raises(TpulineError, match="does not exist"):
        check_pipeline(spec, path)
    write_pipeline(spec, path)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    check_pipeline(spec, path)
    with pytest.raises(TpulineError, match="is stale"):
        check_pipeline(load_spec(EXAMPLE, ["train.epochs=6"]), path)


def test_the_graph():
    pipeline = compiled()
    steps = {name: task for name, task in tasks_of(pipeline).items() if name.endswith("-op")}
    assert not any(task["cachingOptions"].get("enableCache") for task in steps.values())
    assert steps["report-op"]["triggerPolicy"] == {"strategy": "ALL_UPSTREAM_TASKS_COMPLETED"}
    assert "export-op" in steps["gate-op"]["dependentTasks"]
    outputs = {
        name: sorted(
            artifact["artifactType"]["schemaTitle"].removeprefix("system.")
            for artifact in pipeline["components"][f"comp-{name}"]["outputDefinitions"][
                "artifacts"
            ].values()
        )
        for name in steps
    }
    assert outputs == {
        "validate-op": ["Dataset"],
        "convert-op": ["Dataset"],
        "train-op": ["Model"],
        "evaluate-op": ["ClassificationMetrics", "Metrics"],
        "export-op": ["Model"],
        "gate-op": ["Metrics"],
        "register-op": ["Model"],
        "report-op": ["HTML"],
    }
    assert "pip install" not in str(pipeline)


def test_a_step_gets_only_its_slice_of_the_spec():
    before, after = tasks_of(compiled()), tasks_of(compiled("train.learning_rate=0.5"))
    changed = {name for name in before if before[name] != after[name]}
    assert changed == {"validate-op", "train-op", "evaluate-op"}
