"""Downloads as they come: label files and folders side by side."""

import shutil
import zlib

import pytest
from pictures import encoded, swatch
from sources import kinds, look

from tpuline.specs import InvalidInputError

TRAIN, HELD = range(12), range(12, 16)
EXPECTED = {"train": (6, 6), "validation": (2, 2)}


def label(number):
    return ("cat", "dog")[number % 2]


def rows(numbers, form="{}.jpg,{}", header=""):
    return header + "".join(form.format(n, label(n)) + "\n" for n in numbers)


@pytest.fixture(params=["folder", "zip"])
def build(request, tmp_path):
    """`layout` maps a label file to its text, and a folder to the numbers of its images."""

    def build(layout):
        for name, content in layout.items():
            path = tmp_path / "data" / name
            (path.parent if isinstance(content, str) else path).mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_text(content)
                continue
            for n in content:
                seed = zlib.crc32(f"{name}/{n}".encode())
                (path / f"{n}.jpg").write_bytes(encoded(swatch("red", seed)))
        if request.param == "zip":
            return shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "data")
        return tmp_path / "data"

    return build


SPLIT_ROWS = rows(TRAIN, "{},{},train", "image_id,label,split\n") + rows(HELD, "{},{},val")
CLASS_FOLDERS = {
    **{f"train/{label(n)}": TRAIN[n::2] for n in (0, 1)},
    **{f"val/{label(n)}": HELD[n::2] for n in (0, 1)},
}
LAYOUTS = {
    "a file for each split": {
        "images": range(16),
        "train.csv": rows(TRAIN, "images/{}.jpg,{}"),
        "dev.csv": rows(HELD, "images/{}.jpg,{}"),
        "test.csv": "id\n1\n",
        "sample_submission.csv": rows(HELD, "images/{}.jpg,0"),
    },
    "a file in each split": {
        "train": TRAIN,
        "validation": HELD,
        "train/metadata.csv": rows(TRAIN, header="file_name,label\n"),
        "validation/metadata.csv": rows(HELD, header="file_name,label\n"),
    },
    "competition": {
        "train_images": range(16),
        "train_masks": range(16),
        "test_images": range(4),
        "train.csv": SPLIT_ROWS,
    },
    "parts": {"images_part_1": range(9), "images_part_2": range(9, 16), "meta.csv": SPLIT_ROWS},
    "splits in the paths": {
        "train": TRAIN,
        "val": HELD,
        "labels.csv": rows(TRAIN, "train/{}.jpg,{}") + rows(HELD, "val/{}.jpg,{}"),
    },
    "splits in the paths of train.csv": {
        "train": TRAIN,
        "val": HELD,
        "train.csv": rows(TRAIN, "train/{}.jpg,{}") + rows(HELD, "val/{}.jpg,{}"),
        "test.csv": "id\n1\n",
    },
    "bare names": {"train_images": TRAIN, "val_images": HELD, "labels.csv": rows(range(16))},
    "masks": {"images": range(16), "train_masks": range(16), "trainLabels.csv": SPLIT_ROWS},
    "a list of one split": CLASS_FOLDERS | {"train.csv": rows(TRAIN, "train/{1}/{0}.jpg,{1}")},
    "credits": CLASS_FOLDERS
    | {
        "credits.csv": rows(TRAIN, "train/{1}/{0}.jpg,cc{0}", "file,licence\n")
        + rows(HELD, "val/{1}/{0}.jpg,cc{0}")
    },
    "notes on a few images": {
        **CLASS_FOLDERS,
        "problems.csv": "file,issue\ntrain/cat/0.jpg,dark\ntrain/dog/1.jpg,blurry\n",
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_common_layouts(build, name):
    found = look(build(LAYOUTS[name]), max_bad=0)
    assert (found.inventory.classes, found.inventory.class_counts) == (("cat", "dog"), EXPECTED)
    assert all(e.label == label(int(e.name.removesuffix(".jpg"))) for e in found.examples)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("a file for each split", {"train.csv": "a,label\n1.jpg,b,c\n"}, r"train\.csv:2: this row"),
        ("a file for each split", {"dev.csv": "x.jpg,cat\n"}, r"dev\.csv:1: 'x\.jpg' is not in"),
        ("competition", {"train.csv": "image,a,b\n0.jpg,x,y\n"}, r"train\.csv:2: the label could"),
        ("parts", {"meta.csv": "image,a,b\n0.jpg,x,y\n"}, r"meta\.csv:2: the label could"),
        ("parts", {"other.csv": SPLIT_ROWS}, r"several label files \(meta.csv, other.csv\)"),
    ],
)
def test_a_label_file_is_never_guessed_or_passed_over(build, name, change, words):
    with pytest.raises(InvalidInputError, match=words):
        look(build(LAYOUTS[name] | change))


def test_flat_split_folders_do_not_pass_for_classes(build):
    with pytest.raises(InvalidInputError, match="test1, train look like splits"):
        look(build({"train": TRAIN, "test1": HELD}))


@pytest.mark.parametrize("names", [("cat_photos", "dog_photos"), ("bus", "test_tube", "train")])
def test_classes_may_have_such_words_in_their_names(build, names):
    layout = dict.fromkeys(names, range(20)) | {"notes.csv": "a,b\n1,2\n", "train_log_1": "text"}
    assert look(build(layout)).inventory.classes == names


def test_a_row_outside_the_split_folders_moves_no_other(build):
    layout = LAYOUTS["splits in the paths"]
    more = {"extra": [20], "labels.csv": layout["labels.csv"] + "extra/20.jpg,cat\n"}
    splits = {e.name: e.split for e in look(build(layout | more)).examples}
    assert [splits[f"{n}.jpg"] for n in range(16)] == ["train"] * 12 + ["validation"] * 4


def test_folders_that_sound_like_containers_are_pointed_out(build):
    found = look(build({"part1": range(20), "part2": range(20)}))
    assert "odd_class_names" in {kind for _, kind, _ in kinds(found)}


def test_folders_that_contradict_the_label_file_beside_them_are_not_classes(colours):
    source = colours / "train"
    paths = sorted(path.relative_to(source) for path in source.glob("*/*"))
    for row in ("{0},{0.parent}\n", "{0},photographer,licence\n"):
        (source / "labels.csv").write_text("".join(map(row.format, paths)))
        assert ("warned", "unused_label_file", "labels.csv") in kinds(look(source))
    swapped = {"red": "blue", "blue": "red", "green": "green"}
    for labels in (
        [int(p.stem) % 2 for p in paths],
        ["defect"] + ["good"] * 23,
        [swapped[p.parent.name] for p in paths],
    ):
        (source / "labels.csv").write_text("".join(map("{},{}\n".format, paths, labels)))
        with pytest.raises(InvalidInputError, match="give the images different classes"):
            look(source)
