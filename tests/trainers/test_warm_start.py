"""A warm start's first outputs are the champion's, under the same names."""

import corpora
import numpy as np
import pytest
from contract_models import MODELS
from projects import derive_recipe, init_of, own

from tpuline.records.scan import scan_dataset
from tpuline.records.tasks.recommendation.histories import read_ids
from tpuline.specs import DataSpec, ModelSpec, TpulineError, TrainSpec
from tpuline.specs.manifests import Records, TrainedModel
from tpuline.specs.sections import resolve_recipe
from tpuline.trainers.tasks import Champion, task_model

OLD, NEW = ("cat", "dog", "eel"), ("ant", "eel", "bee", "cat")
PIXELS = np.random.default_rng(0).uniform(0, 255, (2, 64, 64, 3)).astype("float32")


def randomised(model):
    random = np.random.default_rng(1)
    for weight in model.trainable_weights:
        weight.assign(weight + random.normal(0, 0.02, weight.shape).astype("float32"))
    return model


def champion_of(model, recipe, classes=(), folder=None, **fields):
    values = {"key": "", "records_key": "", "digest": "", "history": (), "resumed_from": 0}
    trained = TrainedModel(**values, recipe=recipe, classes=classes, **fields)
    return Champion(model, trained, classes, folder)


def old_and_new(task, model, new_classes=NEW, **fields):
    model, room = ModelSpec(**model), task_model(task)
    recipe, init = derive_recipe(model, TrainSpec(), 10), init_of(model)
    old, new = randomised(room.build(recipe, 3, init)), room.build(recipe, len(new_classes), init)
    records = Records(task=task, key="", examples={}, shards=(), classes=new_classes)
    room.warm_start(new, champion_of(old, recipe, OLD, code=model.code, **fields), None, records)
    return old, new


def assert_same_classes(old, new, classes=NEW, background=0):
    """The last axis has the classes, after any background."""
    old, new = np.asarray(old), np.asarray(new)
    np.testing.assert_allclose(new[..., :background], old[..., :background], atol=1e-4)
    for position, name in enumerate(classes, background):
        same = [
            np.allclose(new[..., position], column, atol=1e-4) for column in np.moveaxis(old, -1, 0)
        ]
        assert same[background:] == [name == other for other in OLD]


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_a_classifier_keeps_its_classes_and_loses_its_calibration(task):
    model = {"name": "resnet18", "image_size": 64, "head": [{"dense": 4}]}
    old, new = old_and_new(task, model, temperature=0.5)
    assert_same_classes(old(PIXELS) * 0.5, new(PIXELS))


@pytest.mark.parametrize("classes", [NEW, ("eel", "bee", "cat")])
def test_a_users_own_network_keeps_its_classes(classes):
    old, new = old_and_new("classification", own("steady", 64), classes)
    assert_same_classes(old(PIXELS), new(PIXELS), classes)


def test_ssd_keeps_its_classes_at_every_anchor():
    old, new = (model.body(PIXELS) for model in old_and_new("detection", MODELS["ssd"][0]))
    assert_same_classes(old[0], new[0], background=1)
    np.testing.assert_allclose(old[1], new[1], atol=1e-4)


def test_mask_rcnn_keeps_each_classes_score_box_and_mask():
    def outputs(model):
        random = np.random.default_rng(0)
        levels = [random.normal(size=(1, s, s, 32)).astype("float32") for s in (16, 8, 4, 2)]
        logits, deltas = model._run_box_head(levels, np.float32([[[4, 4, 40, 50]]]))
        masks = model.mask_head(random.normal(size=(1, 14, 14, 32)))
        return logits, np.swapaxes(deltas, 2, 3), masks

    old, new = map(outputs, old_and_new("detection", MODELS["mask-rcnn"][0]))
    for before, after, background in zip(old, new, (1, 0, 0), strict=True):
        assert_same_classes(before, after, background=background)


def built(task, model, scan, output):
    folder, records = corpora.stored(scan, output)
    recipe = resolve_recipe(ModelSpec(**model), TrainSpec(), records)
    return task_model(task).build(recipe, 0), recipe, folder, records


def test_a_recommender_keeps_its_users_and_items(tmp_path):
    rows = corpora.interactions()
    later = [("a-new-user", f"a-new-item-{n}", n) for n in range(3)] + rows[16:]
    models = []
    for name, table in (("old", rows), ("new", later)):
        scan = corpora.look(
            "recommendation", corpora.write_interactions(tmp_path / f"{name}.csv", table)
        )
        models.append(built("recommendation", MODELS["ncf"][0], scan, tmp_path / name))
    (old, recipe, old_folder, _), (new, _, folder, records) = models
    fresh = new.variable("users").numpy()
    champion = champion_of(randomised(old), recipe, folder=old_folder)
    task_model("recommendation").warm_start(new, champion, folder, records)

    def numbers(folder, user, item):
        ids = (read_ids(folder / f"{kind}.txt") for kind in ("users", "items"))
        return [known.index(name) for known, name in zip(ids, (user, item), strict=True)]

    pairs = [[numbers(place, *row[:2]) for row in rows[16:]] for place in (old_folder, folder)]
    assert pairs[0] != pairs[1]
    np.testing.assert_allclose(old(np.array(pairs[0])), new(np.array(pairs[1])), atol=1e-6)
    [newcomer, _] = numbers(folder, "a-new-user", "a-new-item-0")
    np.testing.assert_equal(new.variable("users").numpy()[newcomer], fresh[newcomer])


def test_a_translator_keeps_its_vocabulary(tmp_path):
    task, model = task_model("translation"), MODELS["transformer"][0]
    corpora.write_pairs(tmp_path / "old/train")
    corpora.write_pairs(tmp_path / "new/train", [*corpora.pairs(), *[("zoo kiwi", "Zoo Kiwi")] * 2])
    old, recipe, old_folder, _ = built(
        "translation", model, corpora.look("translation", tmp_path / "old"), tmp_path / "a"
    )
    champion = champion_of(randomised(old), recipe, folder=old_folder)
    [name] = (path.name for path in old_folder.glob("*.model"))

    data = DataSpec(
        source=str(tmp_path / "new"), languages=["en", "de"], vocabulary_size=400, max_length=32
    )
    learnt = built("translation", model, scan_dataset(data, task="translation"), tmp_path / "b")
    with pytest.raises(TpulineError, match="another vocabulary than the champion"):
        task.warm_start(learnt[0], champion, *learnt[2:])

    kept = scan_dataset(data, task="translation", assets={name: (old_folder / name).read_bytes()})
    new, _, folder, records = built("translation", model, kept, tmp_path / "c")
    task.warm_start(new, champion, folder, records)
    np.testing.assert_equal(new.get_weights(), old.get_weights())
