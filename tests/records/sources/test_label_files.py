import gzip
import io
import itertools
import json
import shutil

import pyarrow as pa
import pytest
from pictures import encoded, swatch
from pyarrow import parquet
from sources import kinds, look

from tpuline.specs import InvalidInputError

LABELS = ["007", "NA", "café, noir", "1.0"]
SPLITS = ["train"] * 4 + ["validation", "test"]
ROWS = [(f"photos/n°{n}.jpg", LABELS[n % 4], SPLITS[n // 4]) for n in range(24)]
EXPECTED = sorted((path.removeprefix("photos/"), label, split) for path, label, split in ROWS)


@pytest.fixture
def home(tmp_path):
    (tmp_path / "photos").mkdir()
    for seed, (path, _, _) in enumerate(ROWS):
        (tmp_path / path).write_bytes(encoded(swatch("red", seed)))
    return tmp_path


def table(row='{},"{}",{}', header="path,label,split\n"):
    return header + "".join(row.format(*cells) + "\n" for cells in ROWS)


def json_lines(make):
    return "".join(json.dumps(make(*cells)) + "\n" for cells in ROWS)


def vertex_line(path, label, split):
    return {
        "imageGcsUri": path,
        "classificationAnnotation": {"displayName": label},
        "dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": split},
    }


def as_parquet(rows=ROWS):
    content = io.BytesIO()
    parquet.write_table(
        pa.table(list(zip(*rows, strict=True)), ["path", "label", "split"]), content
    )
    return content.getvalue()


def read(home, content, **settings):
    (home / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return look(home / "labels.csv", **settings)


def rows_of(found):
    return sorted((e.name, e.label, e.split) for e in found.examples)


FORMS = {
    "clean": table(),
    "semicolons": table("{};{};{}", "path;label;split\n"),
    "excel's sep line": table("{};{};{}", "sep=;\npath;label;split\n"),
    "tabs": table("{}\t{}\t{}", "path\tlabel\tsplit\n"),
    "pipes": table("{}|{}|{}", ""),
    "bom": table().encode("utf-8-sig"),
    "utf-16": table().encode("utf-16"),
    "gzip": gzip.compress(table().encode()),
    "parquet": as_parquet(),
    "crlf": table().replace("\n", "\r\n"),
    "cr": table().replace("\n", "\r"),
    "title": "Labels, March 2026\nby the lab,,\n\n" + table(),
    "title and no header": table(header="My labels\n"),
    "empty rows": table('{},"{}",{}\n\n,,'),
    "header case": table(header="File Name,CLASS,Split\n"),
    "foreign header": table(header="Bild,Klasse,Teil\n"),
    "repeated header": table('{},"{}",{}\npath,label,split'),
    "backslashes": table().replace("/", "\\"),
    "dots": table('./photos/../{},"{}",{}'),
    "other case on disk": table().replace(".jpg", ".JPG"),
    "no endings": table(header="id,breed,split\n").replace(".jpg", ""),
    "no-break space": table().replace(" ", "\xa0", 1),
    "spaces": table(' {} , "{}" , {} '),
    "number and name": "path,label,label_name,split\n"
    + "".join(f'{p},{LABELS.index(c)},"{c}",{s}\n' for p, c, s in ROWS),
    "splits called category": table(header="file,species,category\n"),
    "pandas": table('0,{},"{}",{}', "Unnamed: 0,image,breed,set\n"),
    "one column a class": 'filename,007,NA,"café, noir",1.0,split\n'
    + "".join(f"{p},{','.join(str(int(c == n)) for n in LABELS)},{s}\n" for p, c, s in ROWS),
    "other order": table('{2},"{1}",{0}', "split,label,path\n"),
    "more columns": table('1,{},"{}",{},"two\nlines"', ",path,label,split,notes\n"),
    "vertex csv": table('{2},{0},"{1}"', "").replace("train,", "TRAINING,"),
    "json lines": json_lines(lambda p, c, s: {"path": p, "label": c, "split": s}),
    "json list": json.dumps([{"file": p, "labels": [c], "split": s} for p, c, s in ROWS], indent=2),
    "vertex json lines": json_lines(vertex_line),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_ordinary_form_gives_the_same_examples(home, form):
    found = read(home, FORMS[form])
    assert rows_of(found) == EXPECTED
    assert {kind for _, kind, _ in kinds(found)} == {"tiny_class"}


@pytest.mark.parametrize("encoding", ["cp1252", "cp850", "utf-16-be"])
def test_another_encoding_is_read_only_when_the_spec_names_it(home, encoding):
    with pytest.raises(InvalidInputError, match=r"labels\.csv:2: .* set data\.encoding"):
        read(home, table().encode(encoding))
    assert rows_of(read(home, table().encode(encoding), encoding=encoding)) == EXPECTED
    assert rows_of(read(home, table().encode("utf-8-sig"), encoding=encoding)) == EXPECTED


def labelled(labels, heading="label"):
    return f"path,{heading}\n" + "".join(
        f'{path},"{label}"\n' for (path, _, _), label in zip(ROWS, itertools.cycle(labels))
    )


@pytest.mark.parametrize(
    ("text", "words", "settings"),
    [
        (labelled(["ann", "bo"], "author"), "'author', holds", {"columns": {"label": "author"}}),
        (labelled(f"{n % 12 * 1.5}" for n in range(24)), "regression", {"columns": {"label": "2"}}),
        (labelled(f"{n % 12},5 €" for n in range(24)), "regression", {"columns": {"label": "2"}}),
        (labelled(["a", "b", "b a"]), ":4: 'b a' is several labels", {"similar_classes": "keep"}),
        (labelled(["1", "2", "1|2"]), "is several labels", {"similar_classes": "keep"}),
        (
            labelled(["['a']", "['b']", "['a', 'b']"]),
            "is several labels",
            {"similar_classes": "keep"},
        ),
    ],
    ids=["author", "prices", "euros", "spaces", "bars", "lists"],
)
def test_values_that_may_not_be_classes_need_the_specs_word(home, text, words, settings):
    with pytest.raises(InvalidInputError, match=words):
        read(home, text)
    assert len(read(home, text, **settings).examples) == 24


@pytest.mark.parametrize("labels", [["0.5", "1", "2"], ["hot dog", "dog"], list("0123456789")])
def test_grades_and_names_of_several_words_are_classes(home, labels):
    assert read(home, labelled(labels, "dog_breed")).inventory.classes == tuple(sorted(labels))


def test_json_numbers_stay_as_typed(home):
    text = table('{{"path": "{}", "label": {}, "split": "{}"}}', "")
    text = text.replace("007", "7").replace("NA", "true").replace("café, noir", "1e3")
    assert read(home, text).inventory.classes == ("1.0", "1e3", "7", "true")


def test_rows_without_a_split_are_split_as_folders_would_be(home):
    automatic = rows_of(read(home, table('{},"{}"', "")))
    assert {split for _, _, split in automatic} == {"train", "validation"}
    mixed = table('{2},{0},"{1}"', "").replace("train,", "").replace("validation,", "UNASSIGNED,")
    assert rows_of(read(home, mixed)) == [
        stated if stated[2] == "test" else hashed
        for stated, hashed in zip(EXPECTED, automatic, strict=True)
    ]


def test_a_class_may_be_called_train(home):
    found = read(home, table('{},"{}"', "").replace("007", "train"))
    assert "train" in found.inventory.classes


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "has no rows"),
        (table("{}", "path\n"), "no column holds labels"),
        (table("{0},{2}", ""), "no column holds labels"),
        (table('"{1}",{2}', "a,b\n"), "no column holds names of images"),
        (
            table('{},"{}",x', "path,label,class\n"),
            r":2: the label could be in column 2 \('label'\), 3",
        ),
        (table('{},"{}",red', ""), ":1: the label could be.*the task multilabel"),
        (table("{},{}", "path,label\n"), ":4: this row has 3 cells, and the header has 2"),
        (table().replace("test\n", "tset\n", 1), ":22: 'tset' is not a split"),
        (table().replace('"NA",train', '"NA,train', 1), ":3: a quote opens here"),
        (table().replace("photos/", "C:\\fotos\\"), ":2: .* is not in .* Set data.images"),
        (json_lines(lambda p, c, s: {"path": p, "labels": [c, s]}), ":1: .* several labels"),
        (as_parquet([(p, [c, s], s) for p, c, s in ROWS]), ":1: .* several labels"),
        (FORMS["json lines"] + "{oops}\n", ":25: this is not a JSON object"),
        (table(header="path,label,set\n").replace(",train", ",holdout", 15), "'holdout' is not"),
        (table().replace("°", "").replace("é", "").replace("NA", "кот").encode("cp1251"), "UTF-8"),
        ("file,a,b\nphotos/n°0.jpg,1,0\nphotos/n°1.jpg,1,1\n", ":3: .* several labels"),
        ("// exported\n" + FORMS["json lines"], ":1: this is not a JSON object"),
        (table().replace("NA", "N\0A"), ":3: a zero byte"),
        ('{"path": "a.jpg", "label": "a", "label": "b"}', ":1: a key is given twice"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_what_cannot_be_told_is_refused_with_its_line(home, content, words):
    with pytest.raises(InvalidInputError, match=words):
        read(home, content)


def test_the_spec_settles_an_ambiguity(home):
    text = table('{},x,"{}",{}', "path,label,class,split\n")
    assert rows_of(read(home, text, columns={"label": "Class"})) == EXPECTED
    assert rows_of(read(home, table('{},x,"{}",{}', ""), columns={"label": "3"})) == EXPECTED
    with pytest.raises(InvalidInputError, match=r"data.columns.label: .* no column 'kind'"):
        read(home, text, columns={"label": "kind"})


def test_rows_that_lead_nowhere_are_named_and_count_as_bad(home):
    text = table() + "photos/gone.jpg,NA,train\nphotos/n°0.jpg,,train\n,NA,train\nTotal,27\n"
    found = read(home, text, max_bad=0.12)
    assert rows_of(found) == EXPECTED
    assert [
        (f.action, f.kind, f.detail.split(" of ")[0]) for f in found.inventory.findings[:4]
    ] == [
        ("excluded", "missing_file", "named on line 26"),
        ("excluded", "no_label", "line 27"),
        ("excluded", "missing_file", "line 28 names no image"),
        ("ignored", "not_a_row", "line 29 is not about an image: 'Total'"),
    ]
    with pytest.raises(InvalidInputError, match="3 of the 27"):
        read(home, text)


def test_bare_names_are_found_in_the_one_folder_that_has_them(home):
    bare = table().replace("photos/", "")
    assert ("warned", "images_folder", "labels.csv") in kinds(read(home, bare))
    shutil.copytree(home / "photos", home / "large")
    with pytest.raises(InvalidInputError, match="fit large, photos"):
        read(home, bare)
    assert rows_of(read(home, bare, images=str(home / "photos"))) == EXPECTED


def test_paths_from_another_machine_lose_their_start(home):
    found = read(home, table().replace("photos/", "C:\\Users\\me\\photos\\"))
    assert rows_of(found) == EXPECTED
    assert ("warned", "images_folder", "labels.csv") in kinds(found)


@pytest.mark.parametrize(
    ("heading", "trained", "held"), [("is_valid", "False", "True"), ("is_train", "1", "0")]
)
def test_a_column_of_yes_and_no_gives_the_split(home, heading, trained, held):
    rows = table(header="").replace("validation", held).replace("test", held)
    found = read(home, f"name,kind,{heading}\n" + rows.replace("train", trained))
    assert found.inventory.examples == {"train": 16, "validation": 8}


def test_a_column_that_marks_only_the_test_rows_is_a_split(home):
    text = table(header="path,label,use\n").replace("train", "").replace("validation", "")
    assert read(home, text).inventory.examples["test"] == 4


def test_a_status_of_valid_is_no_split(home):
    with_status = read(home, table('{},"{}",valid', "path,label,status\n"))
    assert rows_of(with_status) == rows_of(read(home, table('{},"{}"', "")))


def test_a_whole_class_of_missing_images_is_no_remark(home):
    with pytest.raises(InvalidInputError, match="4 of the 28"):
        read(home, table() + "".join(f"{n},bird\n" for n in range(4)))


@pytest.mark.parametrize("row", ["photos/n°1.jpg;NA", "gone,NA"])
def test_a_row_that_was_meant_as_an_example_is_never_just_ignored(home, row):
    with pytest.raises(InvalidInputError, match="1 of the 25"):
        read(home, table() + row, max_bad=0)


def test_a_label_file_may_be_the_validation_source(home):
    for split in ("train", "validation"):
        rows = [f'{path},"{label}"\n' for path, label, where in ROWS if where == split]
        (home / f"{split}.csv").write_text("".join(rows))
    found = look(home / "train.csv", validation=str(home / "validation.csv"))
    assert rows_of(found) == [row for row in EXPECTED if row[2] != "test"]
