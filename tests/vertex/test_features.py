import json

import pytest
from cloud_projects import HOME, cloud_spec
from pictures import encoded, swatch, write_stripes
from projects import tpuline


@pytest.mark.slow
def test_a_cloud_retrain_finds_its_features_in_the_bucket(google, tmp_path, weights):
    def run():
        arguments = "--on", "vertex", "--yes", "--wait", "--json"
        done = tpuline("run", spec, *arguments, cwd=tmp_path)
        result = json.loads(done.stdout)
        assert result["outcome"] == "promoted", done.stderr
        return result, set(google.bucket.below(f"{HOME}/cache/features"))

    google.machines.execute = True
    labels = write_stripes(tmp_path / "data") / "labels.csv"
    model = {"weights": str(weights), "freeze": "backbone"}
    train = {"steps": 150, "min_crop_area": 1}
    sections = {"data": {"duplicates": "exact"}, "model": model, "train": train}
    spec = cloud_spec(tmp_path, "data", task="multilabel", **sections)
    _, cached = run()
    assert len(cached) == 2  # One file for each split. Evaluation found the second.

    (tmp_path / "data/train/new.jpg").write_bytes(encoded(swatch("amber", 1, (54, 54))))
    edited = labels.read_text().replace("06.jpg,red;green;blue", "06.jpg,red;green")
    labels.write_text(f"{edited}\ntrain/new.jpg,red;green,validation")
    result, now = run()
    assert len(now - cached) == 1
    assert (result["comparison"]["examples"], result["drift"]["new"]["images"]) == (9, 1)
    suspects = google.bucket.read(result["suspect_labels"]).decode()
    assert '"06.jpg","green; red","blue; green; red"' in suspects
