"""Warm starts from week to week, through the steps' plain functions."""

import shutil
from types import SimpleNamespace

import pytest
from pictures import write_classes
from projects import init_of, make_spec, own

from tpuline.components.convert import convert
from tpuline.components.evaluate import evaluate
from tpuline.components.export import export
from tpuline.components.gate import gate
from tpuline.components.run_plan import plan_run
from tpuline.components.train import train
from tpuline.components.validate import validate
from tpuline.pipelines.comparison import compare
from tpuline.specs import RunSpec
from tpuline.specs.loader import anchored
from tpuline.specs.presets import merge
from tpuline.storage.registry import Registry
from tpuline.storage.workspace import Workspace


def planned(spec, **changes):
    spec, notices = RunSpec.model_validate(merge(spec.model_dump(), changes)), []
    plan = plan_run(spec, validate(spec), init_of(spec.model), None, notices.append)
    return plan, " ".join(notice.text for notice in notices)


def week(spec, folder):
    plan, notice = planned(spec)
    records = convert(validate(spec), spec.data, spec.output).folder
    model = train(records, spec.model, spec.train, spec.output)
    evaluate(model.folder, records, folder / "evaluation")
    export(model.folder, records, folder / "evaluation", folder / "export")
    verdict = gate(folder / "export", records, spec.gate, spec.output)
    Registry(spec.output).register(folder / "export", folder.name, plan.key)
    assert model.manifest.key == plan.model_key
    return SimpleNamespace(trained=model.manifest, verdict=verdict, notice=notice)


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """Photos that the first model trains on are gone in week 2, and are held out in week 3."""
    root = tmp_path_factory.mktemp("weeks")
    photos, counts = root / "photos", {"red": 12, "green": 12, "blue": 12}
    write_classes(photos / "train", counts)
    write_classes(photos / "validation", counts)
    write_classes(photos / "train", {"red": 3}, salt="early")
    settings = {"steps": None, "min_steps": 120, "learning_rate": 0.05, "warm_start": "champion"}
    spec = make_spec(photos, root / "output", model=own("steady"), train=settings)
    first = week(spec, root / "1")

    early = [shutil.move(path, root) for path in photos.glob("train/red/early*")]
    for split in ("train", "validation"):
        (photos / split / "green").rename(photos / split / "a-lime")
    second = week(spec, root / "2")

    for path in early:
        shutil.move(path, photos / "validation/red")
    return SimpleNamespace(spec=spec, first=first, second=second, third=week(spec, root / "3"))


def test_it_starts_from_the_champion_and_is_shorter(weeks):
    first, second = weeks.first.trained, weeks.second.trained
    assert (first.recipe.warm_start, weeks.first.notice) == (None, "")
    assert weeks.second.notice == "Warm start from version 1, for 40 steps in place of 135."
    start = second.recipe.warm_start
    assert (start.version, start.digest, start.renamed) == (1, first.digest, {"green": "a-lime"})
    assert second.classes.index("a-lime") != first.classes.index("green")
    assert second.history[0].loss < 1.3 * first.history[-1].loss < 0.6 * first.history[0].loss


def test_what_an_ancestor_trained_on_is_left_out_of_comparisons(weeks):
    assert (weeks.second.verdict.comparison.excluded, weeks.third.verdict.comparison.excluded) == (
        0,
        3,
    )
    result = compare(Workspace.of(weeks.spec.output), "v2", "champion")
    assert result.comparison == weeks.third.verdict.comparison
    assert (result.data_changes.added, result.recipe["warm_start.version"]) == (3, (1, 2))
    assert result.reason.startswith("Version 3 is not significantly different from version 2")


def test_an_unchanged_week_is_unchanged_unless_a_fresh_model_is_asked_for(weeks):
    assert planned(weeks.spec)[0].same_as_version == 3
    fresh, notice = planned(weeks.spec, train={"warm_start": "none"})
    assert (fresh.changed, fresh.recipe.warm_start, notice) == (True, None, "")


@pytest.mark.parametrize("change", [{"export": {"formats": "onnx"}}, {"gate": {"min": 0.5}}])
def test_a_change_that_does_not_bear_on_training_reuses_the_champions_model(weeks, change):
    plan, notice = planned(weeks.spec, **change)
    assert (plan.changed, plan.model_key, notice) == (True, weeks.third.trained.key, "")


@pytest.mark.parametrize(
    ("model", "cause"),
    [({"function": "nets:noisy"}, "another model"), ({"image_size": 9}, "another image_size")],
)
def test_a_network_that_the_champion_does_not_fit_trains_in_full(weeks, model, cause):
    plan, notice = planned(weeks.spec, model=model)
    assert (plan.recipe.warm_start, plan.recipe.steps) == (None, 135)
    assert notice == f"No warm start from version 3: its network has {cause}."


@pytest.mark.parametrize(
    ("train", "share"),
    [
        ({}, 0.3),
        ({"epochs": 4}, 1),
        ({"steps": 9}, 1),
        ({"epochs": 4, "warm_start_share": 0.5}, 0.5),
    ],
)
def test_a_presets_length_is_shortened_and_the_users_own_is_not(tmp_path, train, share):
    values = {"name": "a", "task": "recommendation", "data": {"source": "a.csv"}}
    spec = RunSpec(**values, train={"warm_start": "Champion", **train})
    assert spec.train.warm_share == anchored(spec, tmp_path).train.warm_share == share
