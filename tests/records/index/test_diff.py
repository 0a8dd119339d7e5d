"""What is said of a dataset's changes, and which examples an earlier model was trained on."""

import io
import shutil

import corpora
import numpy as np
import pytest
import scenes
from indexes import counts, index_of
from pictures import encoded, scene, with_comment
from PIL import Image

from tpuline.records.conversion import convert
from tpuline.records.images.compact_hash import compact_hashes
from tpuline.records.index.alarms import with_alarms
from tpuline.records.index.builder import index_records, index_scan
from tpuline.records.index.diff import diff_class_counts, diff_indexes
from tpuline.records.index.matches import match_equal
from tpuline.records.index.table import ExampleIndex
from tpuline.records.scan import scan_dataset
from tpuline.records.shard_reader import read_split
from tpuline.records.sources.stored_examples import parse
from tpuline.specs import DataSpec
from tpuline.specs.changes import ClassChanges, DataChanges
from tpuline.storage.stores import LocalStore

FIRST_SEEDS = {"daisies": 0, "roses": 1000, "tulips": 2000, "lilies": 3000}


def add(folder, name, numbers):
    (folder / name).mkdir(parents=True, exist_ok=True)
    for n in numbers:
        seed = FIRST_SEEDS[name] + n
        (folder / name / f"{seed}.jpg").write_bytes(encoded(scene(seed, (64, 48)), quality=90))


def files(folder, pattern="*/*"):
    return sorted(folder.glob(pattern))


def move(paths, folder):
    for path in paths:
        path.rename(folder / path.name)


@pytest.fixture
def photos(tmp_path):
    for name in ("daisies", "roses", "tulips"):
        add(tmp_path / "photos", name, range(33))
    return tmp_path / "photos"


@pytest.fixture
def since(photos):
    before = index_of(photos)
    return lambda **settings: diff_indexes(before, index_of(photos, **settings), 1)


def test_growth_a_new_class_and_a_few_corrections_raise_no_alarm(photos, since):
    add(photos, "roses", range(33, 80))
    add(photos, "lilies", range(20))
    move(files(photos, "daisies/*")[:4], photos / "tulips")
    changes, trained_on, _ = since()
    assert (counts(changes), changes.alarms, trained_on.any()) == ((67, 0, 4), (), False)
    assert changes.summary() == (
        "Images since version 1: 67 added, 4 relabelled (99 then, 166 now). By class: 'daisies' "
        "(4 relabelled), 'lilies' (20 added), 'roses' (47 added), 'tulips' (4 from other classes)."
    )


@pytest.mark.parametrize("replaced", [10, 33])
def test_a_rolling_window_raises_no_alarm(photos, since, replaced):
    for name, more in (("daisies", 4), ("roses", -6), ("tulips", 0)):
        for path in files(photos, f"{name}/*")[:replaced]:
            path.unlink()
        add(photos, name, range(33, 33 + replaced + more))
    changes = since().changes
    assert (counts(changes), changes.alarms) == ((3 * replaced - 2, 3 * replaced, 0), ())


@pytest.mark.parametrize(
    ("sizes", "replaced", "objects"),
    [
        ([12] * 100, 0.25, 1),
        ([30] * 200, 0.5, 1),
        (1000 // np.arange(1, 101), 0.25, 1),
        (150 // np.arange(1, 21), 0.25, 8),
    ],
)
def test_a_rolling_window_over_many_classes_seldom_raises_an_alarm(sizes, replaced, objects):
    """`sizes` are the usual numbers of images of the classes, and `objects` those of an image."""
    random, stopped = np.random.default_rng(0), 0
    for _ in range(100):
        before = 1 + random.poisson(np.array(sizes) - 1)
        columns = (
            before,
            random.poisson(replaced * np.array(sizes)),
            random.binomial(before, replaced),
        )
        rows = [
            {"before": old, "after": old + new - gone, "added": new, "removed": gone}
            for old, new, gone in (objects * np.stack(columns, 1)).tolist()
        ]
        changes = DataChanges(
            version=1,
            unit="objects",
            by_class=[ClassChanges(name="a", lost=not row["after"], **row) for row in rows],
            totals={"images": (before.sum(), before.sum())},
            **{key: sum(row[key] for row in rows) for key in rows[0]},
        )
        stopped += bool(with_alarms(changes).alarms)
    assert stopped <= 2


def test_a_class_that_halves_or_vanishes_inside_a_rolling_window_raises_one(photos):
    add(photos, "roses", range(33, 100))
    before = index_of(photos)
    for name in ("daisies", "tulips"):
        for path in files(photos, f"{name}/*")[:5]:
            path.unlink()
        add(photos, name, range(33, 38))
    for words in ("the class 'roses' shrank from 100 to 55", "the class 'roses' had 100"):
        for path in files(photos, "roses/*")[: 45 if "shrank" in words else None]:
            path.unlink()
        assert diff_indexes(before, index_of(photos), 1).changes.alarms[0].startswith(words)


def test_a_misfiled_class_is_named_with_counts_and_files(photos, since):
    misfiled = files(photos, "roses/*")[:27]
    move(misfiled, photos / "tulips")
    changes = since().changes
    [alarm] = changes.alarms
    assert alarm.startswith("27 of 33 images of 'roses' were relabelled, most as 'tulips' (such as")
    assert sum(path.name in alarm for path in misfiled) == 3
    assert "gate.data_changes=allow" in changes.rejection()


def test_a_small_class_that_is_swamped_by_a_large_ones_images(photos):
    add(photos, "tulips", range(33, 200))
    before = index_of(photos)
    move(files(photos, "tulips/*")[:40], photos / "roses")
    [alarm] = diff_indexes(before, index_of(photos), 1).changes.alarms
    assert alarm.startswith("40 images of other classes were relabelled as 'roses', which had 33")


@pytest.mark.parametrize(
    ("pattern", "step", "words"),
    [
        ("tulips/*", 1, "the class 'tulips' had 33 images (such as 20"),
        ("tulips/*", 2, "the class 'tulips' shrank from 33 to 16 images (among those gone: 20"),
        ("*/*", 2, "the dataset shrank from 99 to 49 images"),
        ("*/*", 4, None),
    ],
)
def test_lost_images(photos, since, pattern, step, words):
    for path in files(photos, pattern)[::step]:
        path.unlink()
    alarms = since().changes.alarms
    assert alarms[0].startswith(words) if words else alarms == ()


def test_renamed_folders_are_the_same_classes_and_swapped_ones_are_not(photos, since):
    (photos / "roses").rename(photos / "zz rosen")
    changes = since().changes
    assert (changes.renamed, counts(changes), changes.alarms) == (
        {"roses": "zz rosen"},
        (0, 0, 0),
        (),
    )
    (photos / "tulips").rename(photos / "roses")
    (photos / "zz rosen").rename(photos / "tulips")
    changes = since().changes
    assert (changes.renamed, changes.relabelled, len(changes.alarms)) == ({}, 66, 2)


def in_training(folder, **settings):
    examples = scan_dataset(
        DataSpec(source=str(folder), **settings), task="classification"
    ).examples
    return {one.name.partition(".")[0]: one.split == "train" for one in examples}


def resaved(kind, size=None, **options):
    def change(content):
        picture = Image.open(io.BytesIO(content))
        return encoded(picture.resize(size) if size else picture, kind, **options)

    return change


@pytest.mark.parametrize(
    ("change", "rename", "settings"),
    [
        (with_comment, False, {}),
        (with_comment, True, {}),
        (with_comment, False, {"duplicates": "exact"}),
        (resaved("PNG"), True, {}),
        (resaved("JPEG", quality=70), False, {}),
        (resaved("JPEG", (96, 72), quality=90), True, {}),
        (bytes, False, {"validation": 0.5}),
    ],
)
def test_what_was_trained_on_is_known_after_the_split_is_redrawn(
    photos, since, change, rename, settings
):
    trained = in_training(photos)
    for path in files(photos):
        path.write_bytes(change(path.read_bytes()))
        path.rename(path.with_suffix(".new.jpg") if rename else path)
    expected = {name for name, kept in in_training(photos, **settings).items() if not kept}
    expected = {name for name in expected if trained[name]}
    changes, trained_on, _ = since(**settings)
    index = index_of(photos, **settings)
    names = index.names(np.flatnonzero(index.in_split("validation"))[trained_on])
    assert {name.partition(".")[0] for name in names} == expected
    assert (len(expected) > 10, counts(changes)) == (True, (0, 0, 0))


@pytest.mark.parametrize("names", [1000, 99, 100])
def test_new_frames_of_a_fixed_camera_are_not_taken_for_old_ones(tmp_path, names):
    def write(seeds):
        shutil.rmtree(tmp_path / "frames", ignore_errors=True)
        for seed in seeds:
            pixels, random = np.array(scene(0)), np.random.default_rng(seed)
            left, top = random.integers(0, 100, 2)
            pixels[top : top + 12, left : left + 12] = 255
            (folder := tmp_path / "frames" / f"class{seed % 2}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{seed % names}.jpg")
        return index_of(tmp_path / "frames")

    changes = diff_indexes(write(range(60)), write(range(100, 160)), 1).changes
    assert (changes.added > 45, changes.alarms) == (True, ())


def test_real_photos_are_recognised_when_resized_and_no_others_are(real_data, tmp_path):
    for number, path in enumerate(files(real_data / "flowers", "*/*.jpg")[::5]):
        picture = Image.open(path).convert("RGB")
        for week in ("old", "new"):
            (tmp_path / week / path.parent.name).mkdir(parents=True, exist_ok=True)
        if number % 4:
            shutil.copy(path, tmp_path / "old" / path.parent.name)
        picture.reduce(2).save(tmp_path / "new" / path.parent.name / f"{number}.jpg", quality=75)
    changes = diff_indexes(*(index_of(tmp_path / week) for week in ("old", "new")), 1).changes
    assert (changes.added - changes.removed, changes.relabelled) == (51, 0)
    assert changes.removed <= 3


def test_a_new_picture_of_a_group_that_was_trained_on_is_left_out(photos):
    settings = {"group": r"^(\d+)\d\."}
    before, trained = index_of(photos, **settings), in_training(photos, **settings)
    trained_groups = {name[:-1] for name, kept in trained.items() if kept}
    add(photos, "roses", range(33, 40))
    after = index_of(photos, validation=0.7, **settings)
    names = after.names(np.flatnonzero(after.in_split("validation")))
    expected = [trained.get(n[:-4]) or (len(n) > 5 and n[:-5] in trained_groups) for n in names]
    assert diff_indexes(before, after, 1).trained_on.tolist() == expected
    assert "1039.jpg" in np.array(names)[expected]


@pytest.mark.parametrize("from_records", [False, True])
def test_validation_rows_follow_the_records(photos, tmp_path, from_records):
    data = DataSpec(source=str(photos), seed=3)
    stored = convert(scan_dataset(data, hosts=3, task="classification"), data, tmp_path / "first")
    if from_records:
        data = DataSpec(source=str(stored.folder))
        stored = convert(scan_dataset(data, task="classification"), data, tmp_path / "second")
    index = ExampleIndex.read(stored.folder / "examples.parquet")
    records = read_split(stored.folder, stored.manifest, "validation")
    names = [parse(record).file_name for _, _, record in records]
    assert index.names(np.flatnonzero(index.in_split("validation"))) == names


@pytest.mark.parametrize("task", ["classification", "detection", "translation", "recommendation"])
@pytest.mark.parametrize("damage", [b"", b"PAR1 half a file"])
def test_records_without_a_readable_index_give_the_same_one(photos, tmp_path, task, damage):
    for path in files(photos, "roses/*"):  # These are not stored byte for byte.
        path.write_bytes(resaved("PNG")(path.read_bytes()))
    scan = {
        "classification": lambda: scan_dataset(DataSpec(source=str(photos)), task="classification"),
        "detection": lambda: scenes.look(scenes.write_coco(tmp_path / "coco")),
        "translation": lambda: corpora.look(task, corpora.write_pairs(tmp_path / "text/train")),
        "recommendation": lambda: corpora.look(
            task, corpora.write_interactions(tmp_path / "a.csv")
        ),
    }[task]()
    folder, records = corpora.stored(scan, tmp_path / "output")
    (folder / "examples.parquet").write_bytes(damage)
    derived, index = index_records(folder, LocalStore()), index_scan(scan, DataSpec(source="any"))
    changes, trained_on, _ = diff_indexes(derived, index, 1)
    assert (counts(changes), changes.before, trained_on.any()) == ((0, 0, 0), changes.after, False)
    assert derived.in_split("train").sum() == records.examples["train"]
    (folder / records.shards[0].name).unlink()
    assert index_records(folder, LocalStore()) is None


def test_counts_by_class_stand_in_for_a_missing_index():
    changes = diff_class_counts("classification", {"a": 50, "b": 9}, {"a": 60, "c": 5}, 4)
    assert changes.alarms == ("the class 'b' had 9 training images and has none to train on",)
    changes = diff_class_counts("classification", {"a": 50, "b": 9}, {"a": 60, "c": 9}, 4)
    assert (changes.renamed, changes.alarms) == ({"b": "c"}, ())


def test_equal_values_are_paired_once_each():
    old, new = np.array([5, 1, 5, 9, 5]), np.array([5, 7, 5, 1, 1])
    assert sorted(zip(*match_equal(old, new), strict=True)) == [(0, 0), (1, 3), (2, 2)]


def test_the_perceptual_hash_of_stored_indexes_stays_as_it_is():
    sketch = (np.arange(304) ** 2 % 251).astype(np.uint8)
    assert compact_hashes(sketch[None]).tobytes().hex() == (
        "891df22287679dc18991bf131cd907b0cd7f1712b29bafa7daab39759b244973835d78"
    )
