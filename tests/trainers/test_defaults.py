"""Defaults that depend on the data, checked by what a model then learns."""

import corpora
import numpy as np
import pytest
import scenes
from pictures import write_stripes
from PIL import Image, ImageDraw
from projects import make_spec, own

from tpuline.components.convert import convert
from tpuline.components.evaluate import evaluate
from tpuline.components.export import export
from tpuline.components.gate.rules import below_floor
from tpuline.components.train import train
from tpuline.components.validate import validate
from tpuline.pipelines.prediction import predict
from tpuline.pipelines.starter_spec import write_starter
from tpuline.specs import RunSpec, load_spec
from tpuline.specs.sections import resolve_recipe
from tpuline.specs.tasks import BUILT_IN_TASKS, task_spec


def trained(spec, folder):
    records = convert(validate(spec), spec.data, spec.output).folder
    model = train(records, spec.model, spec.train, spec.output).folder
    scores = evaluate(model, records, folder / "evaluation").validation
    export(model, records, folder / "evaluation", folder / "export")
    return scores


def recipe(spec):
    return resolve_recipe(spec.model, spec.train, validate(spec).inventory)


def write_frames(folder, size, count=40):
    """A red or a green patch lies anywhere along a grey frame."""
    random = np.random.default_rng(0)
    for n in range(2 * count):
        noise = random.integers(100, 140, (size[1], size[0], 1), np.uint8)
        image, colour = Image.fromarray(noise.repeat(3, 2)), ("red", "green")[n % 2]
        left, top = (int(random.integers(side - 12)) for side in size)
        ImageDraw.Draw(image).rectangle((left, top, left + 12, top + 12), colour)
        (folder / colour).mkdir(parents=True, exist_ok=True)
        image.save(folder / colour / f"{n}.png")
    return folder


def test_a_wide_image_is_seen_to_its_ends(tmp_path):
    frames = write_frames(tmp_path / "frames", (96, 54), 100)
    settings = {"model": own("steady", 16), "train": {"steps": 200, "learning_rate": 0.03}}
    assert (
        trained(make_spec(frames, tmp_path / "output", **settings), tmp_path).metrics["top1"] == 1
    )
    for colour, left in (("red", 0), ("green", 84)):
        image = Image.new("RGB", (96, 54), (120, 120, 120))
        ImageDraw.Draw(image).rectangle((left, 20, left + 12, 32), colour)
        image.save(tmp_path / "end.png")
        assert predict(tmp_path / "export", [tmp_path / "end.png"])[0].label == colour


@pytest.mark.parametrize(
    ("size", "settings", "whole"),
    [
        ((54, 96), {}, True),
        ((96, 54), {"preset": "small-images"}, True),
        ((96, 64), {}, None),
        ((96, 64), {"model": {"view": "whole"}}, True),
        ((96, 54), {"model": {"centre_crop": 0.9}}, None),
        ((96, 54), {"preset": "small-images", "model": {"centre_crop": 0.9}}, None),
        ((96, 54), {"preset": "resnet50"}, None),
    ],
)
def test_which_images_are_seen_whole(tmp_path, size, settings, whole):
    frames = write_frames(tmp_path / "frames", size, 12)
    assert recipe(make_spec(frames, tmp_path / "output", **settings)).whole_image is whole


def test_a_crowded_image_keeps_all_of_its_objects(tmp_path):
    def crowd(document):
        document["annotations"] += [
            document["annotations"][0] | {"id": 100 + n} for n in range(130)
        ]

    source = scenes.write_coco(tmp_path / "data", crowd)
    model = {"name": "ssd", "image_size": 64}
    spec = make_spec(source, tmp_path / "output", task="detection", model=model)
    assert recipe(spec).detector.max_objects == 200


@pytest.mark.parametrize("task", BUILT_IN_TASKS)
def test_small_data_gets_enough_steps_unless_epochs_are_asked_for(tmp_path, task):
    source = {
        "classification": lambda: write_frames(tmp_path / "data", (96, 64), 12),
        "multilabel": lambda: write_stripes(tmp_path / "data"),
        "detection": lambda: scenes.write_coco(tmp_path / "data"),
        "translation": lambda: corpora.write_pairs(tmp_path / "data/train").parent,
        "recommendation": lambda: corpora.write_interactions(tmp_path / "data/ratings.csv"),
    }[task]()
    path, _ = write_starter(str(source), tmp_path / "spec.yaml", task=task)
    assert recipe(load_spec(path)).steps == task_spec(task).info.defaults.min_steps
    assert recipe(load_spec(path, ["train.epochs=1"])).steps < 10
    assert load_spec(path).gate.max_drop is None


def test_the_default_recommender_learns_from_7200_ratings_and_skips_what_is_hated(tmp_path):
    random, lines = np.random.default_rng(0), ["user,item,rating,time"]
    for user in range(600):
        for day, item in enumerate(random.permutation(30)[:12], 1):
            lines.append(f"u{user},i{user % 10 * 30 + item},5,{day}")
        lines.append(f"u{user},awful,1,0")
    unseen = {f"i{n}" for n in range(30)} - {line.split(",")[1] for line in lines[1:13]}
    lines.append(f"u0,{(hated := min(unseen))},1,0")
    (tmp_path / "ratings.csv").write_text("\n".join(lines))
    data = {"source": str(tmp_path / "ratings.csv")}
    spec = RunSpec(name="a", task="recommendation", data=data, output=str(tmp_path / "output"))
    scores = trained(spec, tmp_path)
    assert (scores.metrics["hr10"] > 0.8, below_floor(scores, "hr10", spec.gate)) == (True, None)
    assert 0.12 < scores.chance["hr10"] < 0.15  # Ten places among some 84 different candidates.
    known, stranger = predict(tmp_path / "export", ["u0", "nobody"], top=100)
    assert not {"awful", hated} & {guess.label for guess in known.top}
    assert "awful" not in {guess.label for guess in stranger.top}
