import os
import shutil
import unicodedata

import pytest
from pictures import write_classes, write_colours

from tpuline.records.splits import is_held_out
from tpuline.records.survey import Survey, survey
from tpuline.specs import DataSpec, InvalidInputError

TWO = {"red": 20, "blue": 20}
FEW = {"red": 2, "blue": 1}


def look(source, **settings):
    return survey(DataSpec(source=str(source), **settings))


def kinds(found):
    return {(f.action, f.kind, os.path.basename(f.path)) for f in found.inventory.findings}


@pytest.mark.parametrize("names", [("train", "validation", "test"), ("Training", "VAL", "Test")])
def test_split_folders(tmp_path, names):
    for name, count in zip(names, (3, 2, 1), strict=True):
        write_classes(tmp_path / name, {"red": count, "blue": count})
    inventory = look(tmp_path).inventory
    assert inventory.examples == {"train": 6, "validation": 4, "test": 2}
    assert (inventory.classes, inventory.findings) == (("blue", "red"), ())


def test_validation_is_held_out_of_train_and_never_taken_from_test(tmp_path):
    write_classes(tmp_path / "train", TWO)
    write_classes(tmp_path / "test", FEW)
    examples = look(tmp_path).inventory.examples
    assert (examples["train"] + examples["validation"], examples["test"]) == (40, 3)


def test_a_class_may_be_called_train(tmp_path):
    write_classes(tmp_path, TWO)
    (tmp_path / "red").rename(tmp_path / "train")
    assert look(tmp_path).inventory.classes == ("blue", "train")


def test_flat_split_folders_never_become_classes(tmp_path):
    write_classes(tmp_path, TWO)
    (tmp_path / "red").rename(tmp_path / "train")
    (tmp_path / "blue").rename(tmp_path / "test")
    (tmp_path / "annotations").mkdir()
    with pytest.raises(InvalidInputError, match="no class folder with training images"):
        look(tmp_path)


def test_classes_that_share_their_subfolders_are_pointed_out(tmp_path):
    for name in ("2023", "2024"):
        write_classes(tmp_path / name, TWO)
    found = look(tmp_path)
    assert found.inventory.classes == ("2023", "2024")
    assert kinds(found) == {("warned", "nested_folders", tmp_path.name)}


def test_a_validation_folder_replaces_the_split(tmp_path):
    source = write_colours(tmp_path / "source")
    held = write_classes(tmp_path / "held", {"red": 1, "green": 1, "blue": 1})
    found = look(source, validation=str(held))
    assert found.inventory.examples == {"train": 24, "validation": 3}
    assert kinds(found) == {("ignored", "replaced_split", "validation")}
    own = look(source, validation=str(source / "validation")).inventory
    assert (own.examples, own.findings) == ({"train": 24, "validation": 13}, ())
    assert kinds(look(source, validation=0.5)) == {("warned", "unused_setting", "source")}


def test_new_data_and_a_new_seed_move_no_example_across_the_split(tmp_path):
    before = {e.digest: e.split for e in look(write_classes(tmp_path, TWO)).examples}
    write_classes(tmp_path, TWO | {"green": 20}, salt="more")
    after = {e.digest: e.split for e in look(tmp_path, seed=5).examples}
    assert before.items() < after.items()


def test_the_split_rule_is_fixed():
    assert is_held_out("33" + "0" * 30, 0.2)
    assert not is_held_out("34" + "0" * 30, 0.2)


def test_what_is_not_an_example_is_reported_and_never_a_class(tmp_path):
    write_classes(tmp_path, TWO)
    for folder in (".cache", "__MACOSX", "red/nested"):
        (tmp_path / folder).mkdir()
    (tmp_path / "empty").mkdir()
    for copy in (".cache/a.jpg", "__MACOSX/a.jpg", "loose.jpg", "red/nested/no_ending"):
        shutil.copy(tmp_path / "red" / "0.jpg", tmp_path / copy)
    (tmp_path / "red" / "notes.txt").write_text("hello")
    (tmp_path / "red" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "red" / "pipe")
    found = look(tmp_path)
    assert (found.inventory.classes, len(found.examples)) == (("blue", "red"), 41)
    assert {(kind, name) for _, kind, name in kinds(found)} == {
        ("hidden", ".cache"),
        ("hidden", "__MACOSX"),
        ("empty_folder", "empty"),
        ("no_class", "loose.jpg"),
        ("not_an_image", "notes.txt"),
        ("not_an_image", "pipe"),
        ("link_loop", "loop"),
    }


def test_unreadable_images_are_named_and_left_out_up_to_max_bad(tmp_path):
    write_classes(tmp_path, {"red": 19, "blue": 19})
    (tmp_path / "red" / "cut.jpg").write_bytes((tmp_path / "red" / "0.jpg").read_bytes()[:-60])
    (tmp_path / "red" / "gone.png").symlink_to("nowhere")
    found = look(tmp_path, max_bad=0.05)
    assert len(found.examples) == 38
    assert kinds(found) == {("excluded", "unreadable", n) for n in ("cut.jpg", "gone.png")}
    with pytest.raises(InvalidInputError, match=r"data\.max_bad: 2 of the 40") as caught:
        look(tmp_path, max_bad=0.04)
    assert caught.value.findings == found.inventory.findings


def test_one_label_map_serves_all_splits(tmp_path):
    write_colours(tmp_path)
    (tmp_path / "validation" / "blue").rename(tmp_path / "validation" / "Blue")
    inventory = look(tmp_path).inventory
    assert inventory.class_counts == {"train": (0, 8, 8, 8), "validation": (3, 0, 4, 6)}
    assert "'Blue' has no training image" in inventory.findings[0].detail
    assert "'blue' misspelt" in inventory.findings[0].detail


def test_both_spellings_of_an_accent_are_one_class(tmp_path):
    write_colours(tmp_path)
    for split, form in (("train", "NFC"), ("validation", "NFD")):
        (tmp_path / split / "red").rename(tmp_path / split / unicodedata.normalize(form, "rosé"))
    assert look(tmp_path).inventory.classes == ("blue", "green", "rosé")


def test_a_file_name_that_is_not_utf8_is_kept(tmp_path):
    source = write_colours(tmp_path / "source")
    (source / "train/red/0.jpg").rename(source / "train/red" / os.fsdecode(b"caf\xe9.jpg"))
    (source / os.fsdecode(b"caf\xe9.txt")).touch()
    found = look(source)
    found.save(tmp_path / "saved")
    assert len(found.examples) == 37
    assert Survey.load(tmp_path / "saved") == found


def test_the_fingerprint_follows_content_and_not_place_or_time(tmp_path):
    source = write_colours(tmp_path / "a")
    first = look(source).inventory.fingerprint
    source = source.rename(tmp_path / "b")
    (source / ".DS_Store").touch()
    assert look(source).inventory.fingerprint == first

    path = source / "train" / "red" / "0.jpg"
    status, content = path.stat(), path.read_bytes()
    path.write_bytes(content.replace(b"JFIF\0\1\1", b"JFIF\0\1\2"))  # The same size and time.
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert look(source).inventory.fingerprint != first

    path.write_bytes(content)
    path.rename(source / "train" / "blue" / "relabelled.jpg")
    assert look(source).inventory.fingerprint != first


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        ({}, "no class folder"),
        ({"": {"red": 9}}, "one class, red"),
        ({"wrapper": TWO}, "directly holds the class folders"),
        ({"validation": FEW, "test": FEW}, "no train/"),
        ({"train": FEW, "": {"green": 2}}, "looks like a split"),
        ({"seg_train": FEW, "seg_test": FEW}, "look like splits"),
        ({"train": FEW, "val": {"green": 2}}, "no name in common"),
        ({"train": FEW, "val": {"red": 0}}, "val has no class folder"),
    ],
)
def test_layouts_that_cannot_train(tmp_path, layout, words):
    for folder, counts in layout.items():
        write_classes(tmp_path / folder, counts)
    with pytest.raises(InvalidInputError, match=words):
        look(tmp_path)


def test_settings_that_cannot_train(tmp_path):
    write_classes(tmp_path, TWO)
    for source, settings, words in [
        (tmp_path / "absent", {}, "data.source: .* does not exist"),
        (tmp_path / "red" / "0.jpg", {}, "is a file"),
        (tmp_path, {"validation": str(tmp_path / "red")}, "overlaps"),
        (tmp_path, {"validation": 1e-9}, "0 validation images.*change data.validation"),
    ]:
        with pytest.raises(InvalidInputError, match=words):
            look(source, **settings)
