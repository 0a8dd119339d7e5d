import shutil

import pytest
from pictures import write_classes, write_colours
from projects import make_spec

from tpuline.components.convert import convert
from tpuline.components.run_plan import plan_run
from tpuline.components.train import train
from tpuline.components.validate import validate
from tpuline.specs import InvalidInputError
from tpuline.storage.registry import Registry


def test_it_counts_the_examples_and_writes_nothing(tmp_path, weights):
    source = write_colours(tmp_path / "source")
    before = sorted(tmp_path.rglob("*"))
    inventory = validate(make_spec(source, tmp_path / "output", weights)).inventory
    assert (inventory.examples, inventory.findings) == ({"train": 24, "validation": 13}, ())
    assert sorted(tmp_path.rglob("*")) == before


def test_weights_of_another_network_fail_here(made, tmp_path, weights):
    with pytest.raises(InvalidInputError, match="does not fit resnet50"):
        validate(make_spec(made.source, tmp_path, weights, model={"name": "resnet50"}))


def test_it_warns_of_settings_that_suit_the_data_badly(made, tmp_path):
    spec = make_spec(made.source, tmp_path, model={"image_size": 224}, train={"batch_size": 64})
    assert [f.kind for f in validate(spec).inventory.findings] == ["no_pretraining", "large_batch"]


@pytest.mark.parametrize(
    ("change", "same_run", "same_records"),
    [
        ({"name": "other", "notify": {"email": "a@b.c"}}, True, True),
        ({"train": {"checkpoint_every": 2, "backend": "tensorflow"}}, True, True),
        ({"train": {"steps": None, "epochs": 10}}, True, True),
        ({"train": {"learning_rate": 0.3}}, False, True),
        ({"train": {"seed": 1}}, False, True),
        ({"model": {"centre_crop": 1}}, False, True),
        ({"gate": {"min": 0.5}}, False, True),
        ({"gate": {"data_changes": "allow", "max_drop": 0}}, True, True),
        ({"data": {"seed": 1}}, False, False),
    ],
)
def test_what_counts_as_a_change(made, tmp_path, change, same_run, same_records):
    specs = make_spec(made.source, tmp_path), make_spec(made.source, tmp_path, **change)
    before, after = (plan_run(spec, validate(spec), None) for spec in specs)
    assert (before.key == after.key) == same_run
    assert (before.records_key == after.records_key) == same_records


def test_removing_the_floor_does_not_bring_a_withdrawn_version_back(made, tmp_path):
    """`tpuline train` sets `gate.min: 0`, and the keys that 668eece stored for it have none."""

    def plan(**gate):
        spec = make_spec(made.source, tmp_path, gate={"max_drop": 1, **gate})
        return plan_run(spec, validate(spec), None)

    Registry(tmp_path).register(made.export, "run", plan().key)
    assert (plan(min=0).same_as_version, plan(min=0.5).same_as_version) == (1, None)


def test_drift_is_measured_against_the_champions_training_data(made, tmp_path):
    Registry(tmp_path).register(made.export, "gone")
    source = shutil.copytree(made.source, tmp_path / "source")
    assert validate(make_spec(source, tmp_path)).inventory.findings == ()
    write_classes(source / "train", {"red": 11}, salt="more")
    [finding] = validate(make_spec(source, tmp_path)).inventory.findings
    assert finding.kind == "class_drift"
    assert "version 1, class shares moved: 'red' from 37.8% to 52.1%" in finding.detail


def test_a_damaged_manifest_of_records_or_of_a_model_has_them_made_again(made, tmp_path):
    output = shutil.copytree(made.spec.output, tmp_path / "output")
    for path in (*output.glob("records/*/manifest.json"), *output.glob("models/*/manifest.json")):
        path.write_text('{"cut": ')
    records = convert(validate(made.spec), made.spec.data, output)
    model = train(records.folder, made.spec.model, made.spec.train, output)
    assert (records.manifest, model.manifest.key) == (
        made.records.manifest,
        made.model.manifest.key,
    )
