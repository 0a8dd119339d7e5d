import os
import shutil
import zlib

import pytest
import tensorflow as tf
from pictures import encoded, swatch
from projects import flip_a_bit, make_spec
from sources import kinds, look, placed, read, serialise, write

from tpuline.components.convert import convert
from tpuline.components.evaluate import evaluate
from tpuline.components.train import train
from tpuline.components.validate import validate
from tpuline.records.sources import tfrecords
from tpuline.specs import InvalidInputError
from tpuline.trainers.classifiers import inputs

NAMES = ("red", "green", "blue", "amber")


def image(*seed):
    return encoded(swatch("red", zlib.crc32(repr(seed).encode())))


def shard(path, labels, names=None, compression="", more=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for n, label in enumerate(labels):
            writer.write(serialise(image(path.name, n), label, names and names[label]))
        for record in more:
            writer.write(record)
    return path


def records(folder, labels, **options):
    for name in ("train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001"):
        shard(folder / name, labels, **options)
    return folder


def indices(stored, split):
    """The class indices that training sees."""
    examples = inputs.encoded_examples(stored.folder, stored.manifest, split)
    return [int(label) for _, label in examples]


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("first", [0, 1])
def test_records_are_used_in_place_whichever_way_they_count(tmp_path, first, compression):
    labels = [first, first + 1, first + 2] * 3
    names = dict(enumerate(NAMES, first))
    source = records(tmp_path / "source", labels, names=names, compression=compression)
    stored = write(source, tmp_path / "output")
    assert (stored.manifest.classes, stored.manifest.first_label) == (NAMES[:3], first)
    assert {path.resolve() for path in stored.folder.glob("*-of-*")} == set(source.iterdir())
    assert indices(stored, "validation") == [0, 1, 2] * 3
    [finding] = look(source).inventory.findings
    assert f"read as {first}-based with 3 classes" in finding.detail


@pytest.mark.parametrize(
    ("labels", "settings", "first", "count", "first_class"),
    [
        ([1, 7, 1000], {}, 1, 1000, "1"),
        ([0, 7, 999], {}, 0, 1000, "0"),
        ([0, 7, 1000], {}, 0, 1001, "0"),
        ([1, 7, 1000], {"classes": 1001}, 0, 1001, "background"),
        ([2, 7], {"classes": 7}, 1, 7, "1"),
        ([2, 7], {"first_label": 0, "classes": 10}, 0, 10, "0"),
    ],
)
def test_the_numbering_follows_the_evidence(tmp_path, labels, settings, first, count, first_class):
    inventory = look(records(tmp_path, labels), **settings).inventory
    found = inventory.first_label, len(inventory.classes), inventory.classes[0]
    assert found == (first, count, first_class)


@pytest.mark.parametrize(
    ("labels", "settings", "words"),
    [
        ([2, 3, 7], {}, "cannot be told whether the first class is 0 or 1"),
        ([1, 2, 3], {"classes": 4}, "cannot be told"),
        ([0, 1, 2], {"first_label": 1}, "#0: its label, 0, is not among"),
        ([0, 1, 5], {"classes": 3}, "#2: its label, 5, is not among 3"),
        ([-1, 0, 1], {}, "its label, -1"),
        ([0, 2**40], {}, "is not among"),
    ],
)
def test_a_numbering_that_cannot_be_told_or_does_not_fit_is_refused(
    tmp_path, labels, settings, words
):
    with pytest.raises(InvalidInputError, match=words):
        look(records(tmp_path, labels), **settings)


@pytest.mark.parametrize("named", [True, False])
def test_splits_that_are_numbered_differently_are_refused(tmp_path, named):
    shard(tmp_path / "train-0", [1, 2, 3], named and dict(enumerate(NAMES, 1)))
    shard(tmp_path / "validation-0", [0, 1, 2], named and dict(enumerate(NAMES)))
    with pytest.raises(InvalidInputError, match="Write all splits with one list of classes"):
        look(tmp_path)


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: os.truncate(path, 2000)])
def test_a_damaged_shard_is_named(tmp_path, damage, compression):
    damage(records(tmp_path, [0, 1] * 3, compression=compression) / "train-00001-of-00002")
    with pytest.raises(InvalidInputError, match=r"train-00001-of-00002: record \d cannot be read"):
        look(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ("flowers_train_00000-of-00001.tfrecord", "flowers_validation_00000-of-00001.tfrecord"),
        ("train.record", "eval.record-00000-of-00001"),
        ("train/00-224x224-798.tfrec", "val/00-224x224-232.tfrec"),
        ("train-a.tfrecord.gz", "validation-b.gz"),
        ("train_1", "valid"),
    ],
)
def test_shards_under_other_names_are_found_and_never_passed_over(tmp_path, names):
    for name in names:
        shard(tmp_path / name, [0, 1] * 5, compression="GZIP" * name.endswith(".gz"))
    (tmp_path / "train-00000.tfrecord_index").touch()
    shard(tmp_path / "more/train-0", [0])
    found = look(tmp_path)
    assert found.inventory.examples == {"train": 10, "validation": 10}
    assert {name for action, _, name in kinds(found) if action == "ignored"} == {
        "train-00000.tfrecord_index",
        "more",
    }
    (tmp_path / "train-empty.tfrecord").touch()
    assert ("warned", "empty_shard", "train-empty.tfrecord") in kinds(look(tmp_path))
    (tmp_path / "train-empty.tfrecord").write_bytes(bytes(99))
    with pytest.raises(InvalidInputError, match=r"train-empty\.tfrecord: record 0"):
        look(tmp_path)


@pytest.mark.parametrize("placeholder", [0, -1])
def test_unlabelled_test_records_have_no_say_in_the_numbering(tmp_path, placeholder):
    shard(records(tmp_path, [1, 2, 3]) / "test-0", [placeholder] * 3)
    inventory = look(tmp_path).inventory
    assert (inventory.classes, "test" in inventory.examples) == (("1", "2", "3"), False)


def test_missing_repeated_and_foreign_shards_are_named(tmp_path):
    records(tmp_path, [0, 1])
    with pytest.raises(InvalidInputError, match="is one shard"):
        look(tmp_path / "train-00000-of-00002")
    extra = shard(tmp_path / "train-00000-of-00001", [0, 1])
    with pytest.raises(InvalidInputError, match="two copies of the same split"):
        look(tmp_path)
    extra.unlink()
    for name, compression, words in [
        ("x.tfrecord", "", "no split"),
        ("test/train-0", "", "two splits"),
        ("test-0", "ZLIB", "ZLIB"),
    ]:
        extra = shard(tmp_path / name, [0, 1], compression=compression)
        with pytest.raises(InvalidInputError, match=words):
            look(tmp_path)
        extra.unlink()
    shard(tmp_path / "train-00001-of-00002", [], more=[tf.train.Example().SerializeToString()])
    with pytest.raises(InvalidInputError, match="record 0 cannot be read: it needs one image/enc"):
        look(tmp_path)
    (tmp_path / "train-00001-of-00002").unlink()
    with pytest.raises(InvalidInputError, match="1 of its 2 train shards, and lacks number 1"):
        look(tmp_path)


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_only_shards_with_a_record_to_mend_or_drop_are_written_afresh(tmp_path, compression):
    source = records(tmp_path / "source", [0, 1] * 5, compression=compression)
    png, leaked = encoded(swatch("blue", 0), "PNG"), image("train-00000-of-00002", 0)
    odd = [serialise(png, 1), serialise(b"broken", 1), serialise(leaked, 0)]
    shard(source / "validation-00000-of-00001", [0, 1], compression=compression, more=odd)
    assert {(kind, name[-2:]) for _, kind, name in kinds(look(source))} >= {
        ("unreadable", "#3"),
        ("leak", "#4"),
        ("shard_rewritten", "01"),
    }
    stored = write(source, tmp_path / "output")
    assert [s.in_place for s in stored.manifest.shards] == [True, True, False]
    assert sorted(indices(stored, "validation")) == [0, 1, 1]
    assert all(e["image/encoded"][:2] == b"\xff\xd8" for e in read(stored.folder.glob("val*")))


def test_training_records_that_are_sorted_by_class_are_mixed(tmp_path):
    shard(tmp_path / "source/train.tfrecord", [0] * 60 + [1] * 60)
    shard(tmp_path / "source/validation.tfrecord", [0, 1])
    stored = write(tmp_path / "source", tmp_path / "output")
    assert [s.in_place for s in stored.manifest.shards] == [False, True]
    assert 20 < sum(indices(stored, "train")[:60]) < 40


def test_validation_is_held_out_of_records_that_have_none(tmp_path):
    shard(tmp_path / "source/train.tfrecord", [0] * 60 + [1] * 60)
    stored = write(tmp_path / "source", tmp_path / "output")
    assert sorted(indices(stored, "train") + indices(stored, "validation")) == [0] * 60 + [1] * 60


def test_unchanged_shards_are_not_scanned_again_and_may_move(tmp_path, settled, monkeypatch):
    source = records(tmp_path / "source", [0, 1])
    first = write(source, tmp_path / "output")
    with monkeypatch.context() as patch:
        patch.setattr(tfrecords, "_index_shard", None)
        assert write(source, tmp_path / "output").reused
    moved = write(source.rename(tmp_path / "moved"), tmp_path / "output")
    assert (moved.folder, indices(moved, "validation")) == (first.folder, [0, 1])


def test_our_own_records_are_a_source_also_when_packed(colours, tmp_path):
    folder = write(colours, tmp_path / "output").folder
    archive = shutil.make_archive(tmp_path / "records", "zip", folder)
    assert placed(look(folder)) == placed(look(archive)) == placed(look(colours))


def test_the_records_of_imagenet_to_gcs_train_as_they_are(real_data, tmp_path, weights):
    source = real_data / "formats" / "imagenet_records"
    spec = make_spec(source, tmp_path, weights)
    found = validate(spec)
    assert placed(found) == placed(look(source / "input"))
    stored = convert(found, spec.data, spec.output)
    assert [shard.in_place for shard in stored.manifest.shards] == [True] * 3
    model = train(stored.folder, spec.model, spec.train, spec.output)
    assert model.manifest.history[-1].loss < model.manifest.history[0].loss
    scores = evaluate(model.folder, stored.folder, tmp_path / "evaluation").validation
    labels = (source / "input" / "synset_labels.txt").read_text().split()
    assert {c.name: c.examples for c in scores.per_class} == {n: labels.count(n) for n in labels}
