import json

import pyarrow as pa
import pytest
import tensorflow as tf
from pictures import encoded, scene, write_classes
from pyarrow import parquet
from sources import kinds

from tpuline.pipelines.starter_spec import write_starter
from tpuline.records.conversion import convert
from tpuline.records.index.builder import index_records, index_scan
from tpuline.records.index.diff import diff_indexes
from tpuline.records.scan import scan_dataset
from tpuline.specs import DataSpec, InvalidInputError, load_spec
from tpuline.storage.stores import LocalStore

CLASSES = ("café", "dent", "rust")
ROWS = [(f"{n}.jpg", [c for b, c in enumerate(CLASSES) if (1 + n % 7) >> b & 1]) for n in range(28)]
EXPECTED = {name: tuple(labels) for name, labels in ROWS}


@pytest.fixture
def home(tmp_path):
    for seed, (name, _) in enumerate(ROWS):
        (tmp_path / name).write_bytes(encoded(scene(seed, (64, 56))))
    return tmp_path


def lines(header, row):
    return "\n".join([*[header] * bool(header), *(row(*entry) for entry in ROWS)]) + "\n"


def flags(labels, yes="1", no="0"):
    return ",".join(yes if name in labels else no for name in CLASSES)


def vertex_line(name, labels):
    annotations = [{"displayName": label} for label in labels]
    return json.dumps({"imageGcsUri": name, "classificationAnnotations": annotations})


def confidences(name, labels):
    return "\n".join(f"{name},{label},{int(label in labels)}" for label in CLASSES)


FORMS = {
    "semicolons": lines("image,labels", lambda n, ls: f"{n},{'; '.join(ls)}"),
    "bars, as NIH's": lines(
        "Image Index,Finding Labels,Age", lambda n, ls: f"{n},{'|'.join(ls)},7"
    ),
    "spaces, as Kaggle's": lines("image_name,tags", lambda n, ls: f"{n[:-4]},{' '.join(ls)}"),
    "quoted commas": lines("file,label", lambda n, ls: f'{n},"{", ".join(ls)}"'),
    "bare commas": lines("file,labels", lambda n, ls: f"{n},{','.join(ls)}"),
    "commas between semicolons": lines("file;labels", lambda n, ls: f"{n};{','.join(ls)}"),
    "two separators": lines("file\tlabels", lambda n, ls: f"{n}\t{';,'[len(n) % 2].join(ls)}"),
    "a Python list": lines("file,labels", lambda n, ls: f'{n},"{ls}"'),
    "a NumPy array": lines("file,labels", lambda n, ls: f"{n},{str(ls).replace(',', '')}"),
    "numbered columns": lines("file,Label 1,Label 2,Label 3", lambda n, ls: ",".join([n, *ls])),
    "R's": lines("file,label,label.1,label.2", lambda n, ls: ",".join([n, *ls, "NA", "NA"][:4])),
    "Label Studio's": lines("image\tlabel", lambda n, ls: f"{n}\t{json.dumps({'choices': ls})}"),
    "melted": lines("file,label,value", confidences),
    "a row each": lines("file,label", lambda n, ls: "\n".join(f"{n},{one}" for one in ls)),
    "a row each, as Open Images'": lines("ImageID,LabelName,Confidence", confidences),
    "0 and 1": lines("file,café,dent,rust", lambda n, ls: f"{n},{flags(ls)}"),
    "-1 and 1": lines("file,café,dent,rust", lambda n, ls: f"{n},{flags(ls, no='-1')}"),
    "NumPy's": lines("file,café,dent,rust", lambda n, ls: f"{n},{flags(ls, '1.0e+00', '0.00')}"),
    "crosses": lines("file,café,dent,rust", lambda n, ls: f"{n},{flags(ls, 'X', '')}"),
    "Vertex AI's CSV": lines("", lambda n, ls: ",".join(["UNASSIGNED", n, *ls])),
    "Vertex AI's JSON": lines("", vertex_line),
    "JSON": lines("", lambda n, ls: json.dumps({"image": n, "labels": ls})),
}


def scan(home, text, name="labels.csv", **settings):
    if text is not None:
        (home / name).write_text(text)
    return scan_dataset(DataSpec(source=str(home / name), **settings), task="multilabel")


def labels_of(result):
    return {example.name: tuple(example.labels) for example in result.examples}


@pytest.mark.parametrize("form", FORMS)
def test_init_recognises_every_form_and_its_spec_reads_the_same(form, home, tmp_path_factory):
    (home / "labels.csv").write_text(FORMS[form])
    path, first = write_starter(str(home), tmp_path_factory.mktemp("specs") / "spec.yaml")
    spec = load_spec(path)
    assert (spec.task, spec.model.name) == ("multilabel", "dinov2-small")
    assert labels_of(first) == labels_of(scan_dataset(spec.data, task=spec.task)) == EXPECTED


def test_a_list_in_parquet(home):
    columns = list(zip(*ROWS, strict=True))
    parquet.write_table(pa.table(columns, ["image", "labels"]), home / "labels.parquet")
    assert labels_of(scan(home, None, "labels.parquet")) == EXPECTED


def test_names_keep_their_spaces_and_commas_beside_a_surer_separator(home):
    names = dict(zip(CLASSES, ("hot dog", "dog", "tench, Tinca"), strict=True))
    text = lines("file\tlabels", lambda n, ls: f"{n}\t{'|'.join(map(names.get, ls))}")
    assert scan(home, text).inventory.classes == ("dog", "hot dog", "tench, Tinca")


@pytest.mark.parametrize("nothing", ["", "N/A", "[]", "set()"])
def test_an_image_without_a_label_is_kept_with_a_warning(home, nothing):
    result = scan(home, FORMS["semicolons"].replace("\n0.jpg,café", f"\n0.jpg,{nothing}"))
    assert labels_of(result) == EXPECTED | {"0.jpg": ()}
    assert ("warned", "no_label", "0.jpg") in kinds(result)


def test_each_split_may_have_its_own_file(home):
    header, *rows = FORMS["0 and 1"].splitlines(keepends=True)
    (home / "train.csv").write_text("".join([header, *rows[7:]]))
    (home / "valid.csv").write_text("".join([header, *rows[:7]]))
    by_name = scan(home, None, ".")
    by_key = scan(home, None, "train.csv", validation=str(home / "valid.csv"))
    assert by_name.inventory.examples == by_key.inventory.examples == {"train": 21, "validation": 7}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (FORMS["0 and 1"].replace("3.jpg,0", "3.jpg,O", 1), r":5: the column 'café' holds 'O'"),
        (FORMS["0 and 1"].replace("3.jpg,0", "3.jpg,-1", 1), "holds '-1'"),
        (FORMS["melted"].replace("value", "ok"), "every image has every label"),
        (FORMS["melted"].replace("3.jpg,dent,0", "3.jpg,dent,0.03"), "'value' is '0.03'"),
        (lines("file\tlabels", lambda n, ls: f"{n}\t{dict.fromkeys(ls, 0)}"), "in a dictionary"),
        (lines("file,labels,notes", lambda n, ls: ",".join([n, *ls[:2], ""])), "holds labels too"),
        (lines("file\tlabels", lambda n, ls: f"{n}\t[{flags(ls, 'True', 'False')}]"), "no class"),
        (lines("file\tlabels", lambda n, ls: f"{n}\t[{flags(ls, '1.', '0.')}]"), "no class"),
        (FORMS["0 and 1"].partition("\n")[2], "name no class"),
        (lines("file,labels", lambda n, ls: f'{n},"[{flags(ls)}]"'), "name no class"),
        (FORMS["spaces, as Kaggle's"].replace("rust", "bad rust"), "'bad' and 'rust' only come"),
        (FORMS["semicolons"].replace("3.jpg,rust", "3.jpg,Rust"), "one class spelt in two ways"),
        ("file,label,split\n0.jpg,a,train\n0.jpg,b,test\n", r":3: '0.jpg' is in test here"),
    ],
)
def test_what_could_be_misread_is_refused(home, text, words):
    with pytest.raises(InvalidInputError, match=words):
        scan(home, text)


def test_init_keeps_one_label_each_for_classification(home, tmp_path_factory):
    text = lines("file,label", lambda n, ls: f'{n},"{ls[0]}, {len(ls)} of them"')
    (home / "labels.csv").write_text(text + "0.jpg,dent\n")
    path, _ = write_starter(str(home), tmp_path_factory.mktemp("specs") / "spec.yaml")
    assert load_spec(path).task == "classification"


@pytest.mark.parametrize(
    ("rare", "expected"), [(4, (True, "balanced_accuracy")), (20, (False, None))]
)
def test_init_balances_very_rare_classes(rare, expected, tmp_path):
    source = write_classes(tmp_path / "data", {"red": 60, "blue": rare})
    spec = load_spec(write_starter(str(source), tmp_path / "spec.yaml")[0])
    assert (spec.train.balance, spec.gate.metric) == expected


def test_tensorflow_reads_the_records_and_a_lost_index_is_rebuilt(home, tmp_path_factory):
    result = scan(home, FORMS["semicolons"].replace("\n0.jpg,café", "\n0.jpg,"))
    data = DataSpec(source=str(home))
    folder = convert(result, data, tmp_path_factory.mktemp("output")).folder
    stored = {}
    for record in tf.data.TFRecordDataset([str(path) for path in folder.glob("*-of-*")]):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        numbers = features["image/class/label"].int64_list.value
        name = features["image/filename"].bytes_list.value[0].decode()
        stored[name] = tuple(CLASSES[number - 1] for number in numbers)
    assert stored == labels_of(result)
    (folder / "examples.parquet").unlink()
    changes = diff_indexes(index_records(folder, LocalStore()), index_scan(result, data), 1).changes
    assert (changes.before, changes.added, changes.removed, changes.relabelled) == (47, 0, 0, 0)


def test_changes_are_counted_in_labels_and_a_renamed_class_is_no_alarm(home):
    def changes(text):
        old, new = (index_scan(scan(home, t), data) for t in (FORMS["semicolons"], text))
        return diff_indexes(old, new, 1).changes

    data = DataSpec(source=str(home))
    edits = FORMS["semicolons"].replace("\n0.jpg,café", "\n0.jpg,dent; rust")
    edited = changes(edits.replace("\n2.jpg,café; dent", "\n2.jpg,dent"))
    assert (edited.added, edited.removed, edited.relabelled, edited.alarms) == (1, 1, 1, ())
    renamed = changes(FORMS["semicolons"].replace("rust", "corrosion"))
    assert (renamed.renamed, renamed.alarms) == ({"rust": "corrosion"}, ())
    assert (
        "the class 'rust' had 16 labels"
        in changes(FORMS["semicolons"].replace("rust", "")).alarms[0]
    )
