import json

import pytest
from projects import ROOT, tpuline


@pytest.mark.slow
def test_the_flowers_example_learns_and_predicts(real_data, tmp_path):
    flowers = real_data / "flowers"
    overrides = (f"data.source={flowers}", f"output={tmp_path}")
    result = json.loads(tpuline("run", ROOT / "examples/flowers.yaml", *overrides, "--json").stdout)
    assert result["outcome"] == "promoted"
    assert result["metrics"]["top1"] >= 0.83

    # The raw files of the validation split must give the very score that was reported.
    listing = next(tmp_path.glob("runs/*/inventory/examples.jsonl")).read_text().splitlines()
    held_out = [e for e in map(json.loads, listing) if e["split"] == "validation"]
    done = tpuline("predict", result["export"], *(e["path"] for e in held_out), "--json")
    answers = [prediction["label"] for prediction in json.loads(done.stdout)["predictions"]]
    right = sum(answer == e["label"] for answer, e in zip(answers, held_out, strict=True))
    assert right / len(held_out) == result["metrics"]["top1"]


@pytest.mark.slow
def test_the_default_model_learns_the_flowers_and_knows_a_blood_smear_is_none(real_data, tmp_path):
    values = {"name": "f", "task": "classification", "data": {"source": str(real_data / "flowers")}}
    (spec := tmp_path / "spec.yaml").write_text(json.dumps(values))
    assert json.loads(tpuline("run", spec, "--json").stdout)["metrics"]["top1"] >= 0.96
    smears = sorted((real_data / "bccd/JPEGImages").iterdir())[::10]
    predictions = json.loads(tpuline("predict", spec, *smears, "--json").stdout)["predictions"]
    assert all(prediction["unfamiliar"] for prediction in predictions)
