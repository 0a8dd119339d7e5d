import errno
import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import write_classes, write_colours
from PIL import Image
from sklearn.datasets import load_digits

from tpuline.records import shards, tfrecord
from tpuline.records.digits import write_digits
from tpuline.records.survey import survey
from tpuline.specs import DataSpec, TpulineError


def read(paths):
    """Every example, as TensorFlow reads it."""
    dataset = tf.data.TFRecordDataset([str(path) for path in sorted(paths)])
    examples = (tf.train.Example.FromString(raw.numpy()).features.feature for raw in dataset)
    return [
        {name: getattr(f, f.WhichOneof("kind")).value[0] for name, f in example.items()}
        for example in examples
    ]


def write(source, folder, seed=0):
    found = survey(DataSpec(source=str(source)))
    return shards.write_records(folder, found.inventory, found.examples, seed)


VALUES = st.binary(max_size=300) | st.integers(-(2**63), 2**63 - 1)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.dictionaries(st.text(min_size=1), VALUES, max_size=4), max_size=3))
def test_tensorflow_reads_back_whatever_is_written(examples):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shard")
        path.write_bytes(b"".join(tfrecord.frame(tfrecord.encode_example(e)) for e in examples))
        assert read([path]) == examples


def test_the_schema(tmp_path):
    source = write_colours(tmp_path / "source")
    write(source, tmp_path / "records")
    examples = read(tmp_path.glob("records/validation-*"))
    [example] = [
        e for e in examples if (e["image/class/synset"], e["image/filename"]) == (b"blue", b"2.jpg")
    ]
    assert example == {
        "image/encoded": (source / "validation/blue/2.jpg").read_bytes(),
        "image/class/label": 1,
        "image/class/synset": b"blue",
        "image/height": 36,
        "image/width": 40,
        "image/channels": 3,
        "image/colorspace": b"RGB",
        "image/format": b"JPEG",
        "image/filename": b"2.jpg",
    }


def test_records_equal_those_of_imagenet_to_gcs(real_data, tmp_path):
    reference = real_data / "formats" / "imagenet_records"
    source = tmp_path / "source"
    shutil.copytree(reference / "input" / "train", source / "train", copy_function=shutil.copyfile)
    labels = (reference / "input" / "synset_labels.txt").read_text().split()
    for path, label in zip(sorted(reference.glob("input/validation/*")), labels, strict=True):
        (source / "validation" / label).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, source / "validation" / label / path.name)
    write(source, tmp_path / "records")
    for split in ("train", "validation"):
        ours, theirs = (
            {example["image/filename"]: example for example in read(folder.glob(f"{split}-*"))}
            for folder in (tmp_path / "records", reference / split)
        )
        assert ours
        assert ours == theirs


def test_the_shuffle_is_global_and_follows_the_seed_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 20_000)
    source = write_classes(tmp_path / "source", {"red": 60, "blue": 60})
    first = write(source, tmp_path / "first")
    paths = sorted(tmp_path.glob("first/train-*"))
    assert len(paths) > 2
    assert [p.name for p in paths] == [
        f"train-{n:05d}-of-{len(paths):05d}" for n in range(len(paths))
    ]
    for path in paths:
        labels = [example["image/class/label"] for example in read([path])]
        assert len(list(itertools.groupby(labels))) > 3
    assert sum(shard.examples for shard in first.shards) == 120

    assert write(source.rename(tmp_path / "moved"), tmp_path / "again") == first
    reseeded = write(tmp_path / "moved", tmp_path / "reseeded", seed=1)
    assert reseeded.examples == first.examples
    assert reseeded.shards[0].digest != first.shards[0].digest


def test_a_file_that_changes_after_validation_stops_conversion(tmp_path):
    source = write_colours(tmp_path / "source")
    found = survey(DataSpec(source=str(source)))
    shutil.copy(source / "train/blue/0.jpg", source / "train/red/0.jpg")
    with pytest.raises(TpulineError, match=r"red/0\.jpg changed"):
        shards.write_records(tmp_path / "out" / "records", found.inventory, found.examples, 0)
    assert list((tmp_path / "out").iterdir()) == []


def test_a_failed_write_leaves_the_earlier_records_whole(tmp_path, monkeypatch):
    source = write_colours(tmp_path / "source")
    first = write(source, tmp_path / "records")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="train-00000"):
        write(source, tmp_path / "records")
    assert shards.find_records(tmp_path / "records") == first


def test_the_demo_digits_are_scikit_learns(tmp_path):
    write_digits(tmp_path / "digits")
    digits = load_digits()
    paths = sorted(tmp_path.glob("digits/*/*.png"), key=lambda path: path.name)
    assert [int(path.parent.name) for path in paths] == digits.target.tolist()
    ink = np.rint((255 - np.stack([Image.open(path) for path in paths])) / 255 * 16)
    assert np.array_equal(ink, digits.images)
