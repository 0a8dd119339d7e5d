import math

import pytest

from tpuline.components.suggest.sampler import next_point
from tpuline.specs import InvalidInputError, load_spec
from tpuline.specs.search_space import load_search
from tpuline.specs.trials import Trial


def write(folder, search, more="task: classification"):
    path = folder / "spec.yaml"
    lines = "".join(f"    {line}\n" for line in search.splitlines())
    path.write_text(
        f"name: a\ndata: {{source: photos}}\ntune:\n  trials: 24\n  search:\n{lines}{more}"
    )
    return path


def run(space, score):
    earlier = []
    for number in range(1, space.count() + 1):
        point = next_point(space, number, earlier, 0)
        values = space.overrides(point)
        trial = Trial(
            number=number, status="scored", overrides=values, metrics={"top1": score(values)}
        )
        earlier.append((point, trial))
    return earlier


def test_a_trial_has_the_settings_that_its_printed_overrides_give(tmp_path):
    search = """\
model.name: [resnet18, dinov2-small]
model.head: [[], [{dense: 8}]]
model.centre_crop: {low: 0.7, high: 1}
train: {epochs: {low: 1, high: 3}, flip: [yes, no], batch_size: {low: 4, high: 64, log: true}}"""
    path = write(tmp_path, search, "task: classification\npreset: small-images\ntrain: {steps: 5}")
    space = load_search(path).space
    for point, trial in run(space, lambda values: 0.5)[::3]:
        spec = load_spec(path, trial.arguments())
        assert space.sections(point) == (spec.model, spec.train)
        assert [type(trial.overrides[f"train.{key}"]) for key in ("flip", "batch_size")] == [
            bool,
            int,
        ]


def test_later_trials_gather_near_the_best_value(tmp_path):
    space = load_search(
        write(tmp_path, "train.learning_rate: {low: 1e-6, high: 1, log: true}")
    ).space

    def distance(values):
        return abs(math.log10(values["train.learning_rate"]) + 5)

    distances = [
        distance(trial.overrides) for _, trial in run(space, lambda v: 1 / (1 + distance(v)))
    ]
    assert sum(distances[-8:]) < sum(distances[:8]) / 2


def test_no_combination_is_tried_twice(tmp_path):
    space = load_search(
        write(tmp_path, "train.flip: [true, false]\ntrain.seed: {low: 0, high: 2}")
    ).space
    tried = [tuple(trial.overrides.values()) for _, trial in run(space, lambda values: 1)]
    assert sorted(tried) == [(flip, seed) for flip in (False, True) for seed in range(3)]
    # Trials that start together see none of the others.
    assert len({str(next_point(space, number, [], 0)) for number in range(1, 7)}) == 6


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (
            "train.lerning_rate: [1]",
            r":6: tune.search.train.lerning_rate: .* 'train.learning_rate'",
        ),
        ("flip: [true]", "Did you mean 'train.flip'"),
        ("data.max_side: [64]", "converts the data once"),
        ("train.tpu: [local]", "all trials share this key"),
        ("train.flip: true", "Give a list of choices"),
        ("train.flip: {low: 0, high: 1}", "it takes no range"),
        ("train.mixup: {low: 2, high: 1}", "low must be below high"),
        ("train.mixup: {low: 0, high: 1, log: true}", "low must be above 0"),
        ("train.mixup: {min: 0, high: 1}", r"not a range \(it has no `low`"),
        (
            "train.learning_rate: {low: 0, high: 1}",
            r":6: tune.search: train.learning_rate: .* than 0",
        ),
        ("train.optimizer: [sgd, adam]", ":6: tune.search: train.optimizer: .* 'adamw'"),
        ("train.negatives: [1, 2]", "it is for recommendation"),
    ],
)
def test_a_mistake_in_the_search_is_found_before_anything_runs(tmp_path, search, message):
    with pytest.raises(InvalidInputError, match=message):
        load_search(write(tmp_path, search))


def test_models_whose_presets_convert_the_data_differently_are_refused(tmp_path):
    path = write(tmp_path, "model.name: [transformer-small, gnmt-small]", "task: translation")
    with pytest.raises(InvalidInputError, match=r"Write those keys in the spec: data\.max_length"):
        load_search(path)
    assert len(load_search(path, ["data.max_length=32"]).space.variants) == 2
