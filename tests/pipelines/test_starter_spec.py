import shutil

import corpora
import pytest
import scenes
from pictures import encoded, swatch, write_classes, write_colours

from tpuline.components.validate import validate
from tpuline.pipelines.starter_spec import prepare_demo, write_starter
from tpuline.specs import InvalidInputError, ModelSpec, load_spec


@pytest.mark.parametrize("name", ["pets", "My photos: #1", "2024", "null", "runs", "写真", "~"])
@pytest.mark.parametrize("inside", [False, True])
def test_the_spec_it_writes_leads_back_to_the_data(tmp_path, monkeypatch, name, inside):
    source = write_colours(tmp_path / name)
    monkeypatch.chdir(source if inside else tmp_path)
    path, _ = write_starter("." if inside else name)
    spec = load_spec(path)
    assert spec.data.source == str(source)
    inventory = validate(spec).inventory
    assert inventory.examples == {"train": 24, "validation": 13}
    assert not [finding for finding in inventory.findings if finding.action == "warned"]


def test_photos_get_pretrained_weights_and_small_images_do_not(tmp_path):
    source = write_classes(tmp_path / "data", {"red": 15, "blue": 15})
    small = load_spec(write_starter(str(source), tmp_path / "small.yaml")[0])
    assert (small.model.weights, small.model.image_size, small.data.validation) == (None, 32, 0.2)
    for seed, path in enumerate(sorted(source.glob("*/*"))):
        path.write_bytes(encoded(swatch(path.parent.name, seed, (200, 150))))
    photos = load_spec(write_starter(str(source), tmp_path / "photos.yaml")[0])
    assert photos.model == ModelSpec()
    assert photos.model.weights == "hf://facebook/dinov2-small"


def test_an_existing_file_is_replaced_only_by_force(tmp_path):
    source, path = write_colours(tmp_path / "data"), tmp_path / "spec.yaml"
    path.write_text("mine")
    with pytest.raises(InvalidInputError, match="--force"):
        write_starter(str(source), path)
    assert path.read_text() == "mine"
    write_starter(str(source), path, force=True)
    assert load_spec(path).name == "data"


def test_the_demo_is_valid_and_keeps_a_users_edits(tmp_path):
    path = prepare_demo(tmp_path)
    inventory = validate(load_spec(path)).inventory
    assert (sum(inventory.examples.values()), inventory.findings) == (1797, ())
    path.write_text("edited")
    assert prepare_demo(tmp_path).read_text() == "edited"


def test_an_archive_gets_a_spec_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("pets", "gztar", write_colours(tmp_path / "data"))
    spec = load_spec(write_starter("pets.tar.gz")[0])
    assert (spec.name, spec.data.source) == ("pets", str(tmp_path / "pets.tar.gz"))
    assert spec.data.validation is None


@pytest.mark.parametrize(
    ("write", "task", "model"),
    [
        (scenes.write_coco, "detection", "mask-rcnn"),
        (lambda data: corpora.write_pairs(data / "train"), "translation", "transformer-small"),
        (lambda data: corpora.write_pairs(data / "a").parent, "translation", "transformer-small"),
        (lambda data: corpora.write_interactions(data / "log.csv"), "recommendation", "ncf"),
        (lambda data: corpora.write_interactions(data / "a.csv").parent, "recommendation", "ncf"),
    ],
)
def test_each_tasks_data_is_recognised(write, task, model, tmp_path):
    path, found = write_starter(str(write(tmp_path / "data")), tmp_path / "spec.yaml")
    spec = load_spec(path)
    assert (spec.task, spec.model.name) == (task, model)
    assert validate(spec).inventory.fingerprint == found.inventory.fingerprint


def test_a_broken_label_file_is_not_taken_for_sentences(tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"{n}.jpg\tcat {n % 2}\n" for n in range(99)))
    with pytest.raises(InvalidInputError) as caught:
        write_starter(str(tmp_path / "a.tsv"), tmp_path / "spec.yaml")
    reason, advice = str(caught.value).splitlines()
    assert "'0.jpg' is not in" in reason
    assert "read it as classification data; if not, add --task NAME" in advice


def test_a_named_task_gives_its_own_reason(tmp_path):
    source = write_colours(tmp_path / "data")
    with pytest.raises(InvalidInputError, match=r"^data\.source: .* holds no COCO JSON"):
        write_starter(str(source), tmp_path / "spec.yaml", task="detection")
    with pytest.raises(InvalidInputError, match="Did you mean 'detection'"):
        write_starter(str(source), tmp_path / "spec.yaml", task="detecton")


def test_a_broken_detection_dataset_does_not_become_a_classifier(tmp_path):
    source = scenes.write_coco(tmp_path / "data", lambda coco: coco["images"][1].update(id=0))
    (source / "train2017").rename(source / "JPEGImages")
    (source / "val2017").rename(source / "Visualization")
    with pytest.raises(InvalidInputError, match=r"(?s)both have the id 0.* as detection data"):
        write_starter(str(source), tmp_path / "spec.yaml")


def test_captions_and_broken_notes_do_not_make_class_folders_a_detection_dataset(tmp_path):
    source = write_colours(tmp_path / "data")
    for image in source.glob("*/*/*.jpg"):
        image.with_suffix(".txt").write_text("2 swatches, in daylight\n")
    (source / "notes.json").write_text("{oops")
    (source / "notes.csv").write_bytes("caf\xe9,1\n".encode("cp1252"))
    assert load_spec(write_starter(str(source), tmp_path / "a.yaml")[0]).task == "classification"


def test_data_for_no_task_gets_each_tasks_reason(tmp_path):
    rows = (f"{source}\t{n % 2}\n" for n, (source, _) in enumerate(corpora.pairs()))
    (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(rows))
    with pytest.raises(InvalidInputError, match=r"(?s)fit any task.*translation: .* holds labels"):
        write_starter(str(tmp_path / "a.tsv"), tmp_path / "spec.yaml")


def test_the_spec_keeps_the_keys_that_were_given_and_the_columns_that_were_found(tmp_path):
    source, path = tmp_path / "a.csv", tmp_path / "spec.yaml"
    rows = (f"{item}é,{user},{time}\n" for user, item, time in corpora.interactions())
    source.write_text("Ware,Kunde,date\n" + "".join(rows), "cp1252")
    keys = ["data.encoding=cp1252", "data.columns.user=Kunde", "data.columns.item=1"]
    for count, needed in ((0, r"a.csv:2: .* data.encoding"), (1, "data.columns.user")):
        with pytest.raises(InvalidInputError, match=f"(?s){needed}.*add KEY=VALUE"):
            write_starter(str(source), path, overrides=keys[:count])
    _, scan = write_starter(str(source), path, overrides=[*keys, "data.eval_negatives=20"])
    data = load_spec(path).data
    assert (data.encoding, data.eval_negatives) == ("cp1252", 20)
    assert data.columns.model_dump(exclude_none=True) == {
        "user": "Kunde",
        "item": "1",
        "time": "date",
    }
    assert validate(load_spec(path)).inventory.fingerprint == scan.inventory.fingerprint


@pytest.mark.parametrize(
    ("override", "words"),
    [("train.epochs=1", "only keys that say how"), ("data.encoding=klingon", "not an encoding")],
)
def test_a_wrong_key_is_named(tmp_path, override, words):
    with pytest.raises(InvalidInputError, match=words):
        write_starter(str(write_colours(tmp_path / "a")), tmp_path / "a.yaml", overrides=[override])
