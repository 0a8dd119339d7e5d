"""The public sections hold every task's keys, and a task refuses those of the others."""

import pickle

import pydantic
import pytest

from tpuline.specs import DataSpec, InvalidInputError, ModelSpec, RunSpec, TrainSpec
from tpuline.specs.dataset import DatasetInfo
from tpuline.specs.fields import Section
from tpuline.specs.sections import _union, resolve_recipe


def test_a_spec_is_built_from_sections_that_name_no_task():
    data = DataSpec(source="pairs", languages="en de", columns={"source": "1"})
    model, train = ModelSpec(name="gnmt-small", layers=2), TrainSpec(label_smoothing=0)
    spec = RunSpec(name="x", task="translation", data=data, model=model, train=train)
    assert (spec.data.languages, spec.data.columns.source) == (("en", "de"), "1")
    assert pickle.loads(pickle.dumps(spec)) == spec
    with pytest.raises(pydantic.ValidationError, match="flipp"):
        TrainSpec(flipp=True)


@pytest.mark.parametrize(
    ("model", "train", "message"),
    [
        ({"name": "ncf"}, {}, "model.name: ncf is for recommendation, and the task is detection"),
        (
            {"name": "ssd"},
            {"mixup": 1},
            "train.mixup: it is for classification, multilabel, not detection",
        ),
        ({"name": "ssd", "samples": 8}, {}, "model.samples: it is for mask-rcnn"),
    ],
)
def test_sections_that_were_built_apart_are_checked_against_the_records(model, train, message):
    dataset = DatasetInfo(task="detection", examples={"train": 9})
    with pytest.raises(InvalidInputError, match=message):
        resolve_recipe(ModelSpec(**model), TrainSpec(**train), dataset)


def test_two_tasks_cannot_give_one_key_two_defaults():
    class One(Section):
        layers: int = 1

    class Other(Section):
        layers: int = 2

    with pytest.raises(TypeError, match="'layers'"):
        _union("Both", [One, Other])
