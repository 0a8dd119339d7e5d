import csv
import gzip
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from cloud_projects import command
from pictures import encoded, swatch

from tpuline.pipelines.prediction import predict
from tpuline.pipelines.prediction.job import PredictionJob
from tpuline.records.cache import Cache
from tpuline.specs.manifests import ServingInfo
from tpuline.storage import uris
from tpuline.storage.manifests import write_manifest

COLOURS = {"007": "red", "b2": "green", "c3": "blue"}
FILES = {name: encoded(swatch(colour, 5)) for name, colour in COLOURS.items()}


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test").mkdir()
    for name, content in FILES.items():
        (tmp_path / f"test/{name}.jpg").write_bytes(content)
    return tmp_path / "test"


@pytest.fixture
def written(rivals, photos):
    def run(*arguments, model=rivals.exports[1]):
        done = command("predict", model, *arguments, "--output", "out.csv", "--force")
        if hasattr(done, "output"):
            with open(done.output, newline="", encoding="utf-8") as file:
                done.table = list(csv.DictReader(file))
            done.labels = {row.get("id"): row.get("label") for row in done.table}
        return done

    return run


def write_shard(path, options=None):
    """As Kaggle's flower competition has them, by TensorFlow's own writer."""
    with tf.io.TFRecordWriter(str(path), options) as writer:
        for name, content in FILES.items():
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(content)
            example.features.feature["id"].bytes_list.value.append(name.encode())
            writer.write(example.SerializeToString())
    return path


def test_a_test_split_gives_a_kaggle_submission(written, tmp_path):
    (tmp_path / "shards").mkdir()
    write_shard(tmp_path / "shards/00-192x192-3.tfrec")
    assert written("shards", "--columns", "id,Label=label").status == 0
    assert (tmp_path / "out.csv").read_bytes() == b"id,Label\r\n007,red\r\nb2,green\r\nc3,blue\r\n"


def test_every_kind_of_input_gives_the_same_ids_and_labels(written, photos, bucket, tmp_path):
    rows = [{"id": name, "image": {"bytes": content}} for name, content in FILES.items()]
    pq.write_table(pa.Table.from_pylist(rows), "images.parquet")
    shutil.make_archive("photos", "zip", tmp_path, "test")
    write_shard(tmp_path / "packed.tfrecord.gz", "GZIP")
    bucket.put_folder(photos, "test")
    bucket.put("shards/test-00000-of-00001", write_shard(tmp_path / "plain").read_bytes())
    bucket.put("test.csv", b"id\n007\nb2\nc3\n")
    local = "test", "./test/", photos, "photos.zip", "packed.tfrecord.gz", "plain", "images.parquet"
    inputs = (*local, "gs://data/test", "gs://data/shards/", "gs://data/test.csv")
    done = written(*inputs, "gs://data/test/b2.jpg")
    pairs = [(row["id"], row["label"]) for row in done.table]
    assert pairs == [*COLOURS.items()] * len(inputs) + [("b2", "green")]


TABLES = {
    "a sample submission": b"id,label\n007,0\nb2,0\nc3,0\n",
    "one column": b"ID\r\n007\r\n\r\nb2\r\nc3",
    "a title and semicolons": (
        "Fotos März\n\nPath;Id\ntest\\007.jpg;007\ntest\\b2.JPG;b2\ntest\\c3.jpg;c3\n"
    ).encode("utf-16"),
    "another heading": b"id\tphoto\n007\t007.jpg\nb2\tb2.jpg\nc3\tc3.jpg\n",
    "JSON": "".join(json.dumps({"id": n, "file": f"test/{n}.jpg"}) + "\n" for n in FILES).encode(),
}


def test_tables_as_people_save_them(written, tmp_path):
    for name, content in TABLES.items():
        (tmp_path / f"{name}.csv").write_bytes(content)
    (tmp_path / "packed.csv.gz").write_bytes(gzip.compress(TABLES["one column"]))
    table = written(*(f"{name}.csv" for name in TABLES), "packed.csv.gz").table
    assert [(row["id"], row["label"]) for row in table] == [*COLOURS.items()] * (len(TABLES) + 1)


def test_an_unclear_table_is_refused_with_the_option_that_settles_it(written, photos, tmp_path):
    (tmp_path / "two.csv").write_text("name,front,back\nx,test/007.jpg,test/b2.jpg\n")
    assert "Give --column" in written("two.csv").reason
    assert written("two.csv", "--column", "back", "--id-column", "name").labels == {"x": "green"}
    shutil.copytree(photos, tmp_path / "train")
    (tmp_path / "sample.csv").write_bytes(TABLES["a sample submission"])
    assert "Set --images" in written("sample.csv").reason
    assert written("sample.csv", "--images", "test").labels == COLOURS


def test_each_bad_input_gets_a_row_with_its_error(written, photos, tmp_path):
    (photos / "=cut.jpg").write_bytes(FILES["b2"][:-200])
    (tmp_path / "list.csv").write_text(
        "id,path\n-1,test/007.jpg\n2,test/gone.jpg\n3,\n4,test/b2.jpg\n5,test/c3.jpg\n"
    )
    shard = write_shard(tmp_path / "cut.tfrec")
    shard.write_bytes(shard.read_bytes()[:-9])
    done = written("test", "list.csv", "cut.tfrec")
    errors = {row["id"]: row["error"] for row in done.table if row["error"]}
    assert (done.status, done.rows, done.errors) == (2, 12, 4)
    assert list(errors) == ["'=cut", "2", "3", ""]
    assert "gone.jpg does not exist" in errors["2"]
    assert "the file ends inside it" in errors[""]
    assert done.labels["-1"] == "red"


def test_json_lines_in_a_bucket_hold_what_predict_returns(rivals, photos, bucket):
    command("predict", rivals.exports[1], photos, "--output", "gs://data/out.jsonl")
    rows = list(map(json.loads, bucket.read("out.jsonl").splitlines()))
    assert rows == [row.model_dump(mode="json") for row in predict(rivals.exports[1], [photos])]
    bucket.denied.add("storage.objects.create")
    refused = command("predict", rivals.exports[1], photos, "--output", "gs://data/out.jsonl")
    assert "cannot write gs://data/out.jsonl" in refused.reason


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("list.csv", "--output", "list.csv"), "is an input too"),
        (("test", "--output", "out.xlsx"), "must end in .csv or .jsonl"),
        (("test", "--output", "out.csv", "--columns", "id,lable"), "Did you mean 'label'?"),
        (("test", "--on", "vertex"), "Add --output"),
        (("test", "--on", "vertex", "--output", "out.csv"), "needs the spec"),
        (("absent", "--output", "out.csv"), "absent does not exist"),
    ],
)
def test_wrong_arguments_write_nothing(rivals, photos, tmp_path, arguments, words):
    (tmp_path / "list.csv").write_text("test/007.jpg\n")
    done = command("predict", rivals.exports[1], *arguments)
    assert (done.status, words in done.reason) == (2, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["list.csv", "test"]
    assert (tmp_path / "list.csv").read_text() == "test/007.jpg\n"


@pytest.mark.parametrize("address", ["mine.csv", "gs://data/mine.csv"])
def test_an_existing_file_is_replaced_only_by_force(rivals, photos, bucket, address):
    uris.write(address, b"my corrections")
    arguments = "predict", rivals.exports[1], "test", "--output", address
    refused = command(*arguments)
    assert (refused.status, uris.read(address)) == (2, b"my corrections")
    assert "exists. Name another file, or add --force" in refused.reason
    assert command(*arguments, "--force").rows == 3
    assert uris.read(address).startswith(b"id,input,label")


def test_files_that_differ_only_in_their_ending_get_different_ids(written, photos):
    (photos / "b2.jpeg").write_bytes(FILES["c3"])
    assert written("test").labels == {
        "007": "red",
        "b2.jpeg": "blue",
        "b2.jpg": "green",
        "c3": "blue",
    }


def test_only_a_few_batches_are_read_ahead(rivals, photos, tmp_path):
    (tmp_path / "many.csv").write_text("test/007.jpg\n" * 5000)
    with Cache() as cache:
        job = PredictionJob(rivals.exports[1] / "saved_model", ["many.csv"], cache)
        [source], batches = job._sources, job.batches()
        assert (len(next(batches)), job.total) == (16, 5000)
        del batches
        assert sum(1 for _ in source.items) > 4000


@pytest.fixture(scope="module")
def shouter(tmp_path_factory):
    """A translator into capitals."""

    def answer(text):
        score = tf.zeros(tf.shape(text))
        return {"translation": tf.strings.upper(text), "score": score, "truncated": score > 0}

    module, folder = tf.Module(), tmp_path_factory.mktemp("shouter")
    module.answer = tf.function(answer, [tf.TensorSpec((None,), tf.string, "text")])
    tf.saved_model.save(module, folder, module.answer)
    write_manifest(folder, ServingInfo(task="translation"), "assets.extra/tpuline.json")
    return folder


def test_text_comes_from_lines_and_from_tables(written, shouter, tmp_path):
    def translated(name, text, *options):
        (tmp_path / name).write_text(text)
        done = written(name, *options, model=shouter)
        return getattr(done, "reason", None) or [(r["id"], r["translation"]) for r in done.table]

    assert translated("a.txt", "id\n\nyes, sir\n") == [("1", "ID"), ("2", ""), ("3", "YES, SIR")]
    assert translated("a.csv", 'id,text\nx,"yes, sir"\ny,=no\n') == [
        ("x", "YES, SIR"),
        ("y", "'=NO"),
    ]
    assert translated("a.csv", "no\nyes, sir\n") == [("1", "NO"), ("2", "YES, SIR")]
    assert "Give --column" in translated("a.tsv", "en\tde\nyes\tja\n")
    assert translated("a.tsv", "en\tde\nyes\tja\n", "--column", "en") == [("1", "YES")]
    assert "Give --column" in translated("a.csv", "id\n1\n2\n")
