import codecs

import pydantic
import pytest

from tpuline.specs import InvalidInputError, RunSpec, load_spec
from tpuline.specs.sections import PRESETS
from tpuline.specs.tasks import task_names, task_spec

MINIMAL = "name: pets\ntask: classification\ndata:\n  source: photos\n"
FULL = """\
name: flowers
task: classification
data:
  source: photos/
  validation: 0.2
  max_bad: 0.01
model: {name: resnet18, weights: "hf://timm/resnet18.a1_in1k", image_size: 160, freeze: backbone}
train: {epochs: 5, batch_size: 32, seed: 0, backend: auto}
gate: {min: 0.8, max_drop: 0.005}
output: runs/flowers
cloud: {project: p, region: us-central1, bucket: "gs://my-bucket", accelerator: v5e-8}
schedule: {cron: "0 3 * * 1", timezone: Europe/Berlin}
notify: {email: [ml@example.com]}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, **options):
        path = tmp_path / "spec.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_spec(path, overrides, **options)

    return load


def test_every_section_is_read(load):
    spec = load(FULL)
    assert (spec.data.validation, spec.model.image_size, spec.gate.max_drop) == (0.2, 160, 0.005)
    assert (spec.cloud.accelerator, spec.notify.email) == ("v5e-8", ("ml@example.com",))
    assert RunSpec.model_validate_json(spec.model_dump_json()) == spec


def test_a_spec_is_frozen(load):
    with pytest.raises(pydantic.ValidationError):
        load(MINIMAL).train.seed = 1


def test_no_weights_can_be_spelt_in_several_ways(load):
    for nothing in ("null", "none", "None", ""):
        assert load(MINIMAL, f"model.weights={nothing}").model.weights is None


def test_the_file_covers_the_preset_and_arguments_cover_the_file(load):
    text = MINIMAL + "preset: frozen\nmodel: {image_size: 96}\ntrain: {epochs: 7, seed: 1}\n"
    spec = load(text, "train.seed=2")
    assert (spec.model.freeze, spec.model.image_size) == ("backbone", 96)
    assert (spec.train.epochs, spec.train.seed) == (7, 2)


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_are_valid(load, preset):
    task = next(task for task in task_names() if preset in task_spec(task).presets)
    spec = load(MINIMAL, f"preset={preset}", f"task={task}")
    assert (spec.preset, RunSpec.model_validate_json(spec.model_dump_json())) == (preset, spec)


def test_a_translator_starts_from_its_preset_unless_the_spec_says_otherwise(load):
    spec = load(MINIMAL, "task=translation", "model.name=gnmt", "train.warmup_epochs=1")
    assert (spec.train.clip_norm, spec.data.max_length, spec.train.warmup_steps) == (5, 48, None)
    spec = load(MINIMAL, "task=translation", "gate.min=25", "data.languages=en,de")
    assert (spec.model.name, spec.model.weights) == ("transformer-small", None)
    assert (spec.gate.min, spec.data.languages) == (25, ("en", "de"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("gate.min=25", "classification go from 0 to 1"),
        ("data.languages=[en,de]", "it is for translation, not classification"),
        (
            "task=translation train.flip=true",
            "it is for classification, multilabel, detection, not translation",
        ),
        ("task=translation data.columns.user=a", "it is for recommendation"),
        ("task=translation data.languages=[en]", "not two languages"),
        ("task=translation model.channels=30", "has 4 heads"),
        ("task=translation model.name=ncf", "ncf is for recommendation"),
        ("task=recommendation data.validation=0.1", "not recommendation"),
        ("task=detection train.mixup=0.2", "it is for classification, multilabel, not detection"),
        ("task=detection train.target.mask_ap=0.3", "ssd has no 'mask_ap'"),
    ],
)
def test_what_does_not_suit_the_task_is_refused(load, overrides, message):
    with pytest.raises(InvalidInputError, match=f"{overrides.split()[-1][:8]}.*{message}"):
        load(MINIMAL, *overrides.split())


def test_steps_in_a_later_layer_replace_epochs(load):
    for text in (FULL, MINIMAL + "preset: frozen\n"):
        train = load(text, "train.steps=9").train
        assert (train.steps, train.epochs) == (9, None)


def test_paths_start_at_the_spec_and_arguments_at_the_working_folder(load, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    spec = load(MINIMAL, "data.validation=held")
    assert spec.data.source == str(tmp_path / "photos")
    assert spec.output == str(tmp_path / "runs" / "pets")
    assert spec.data.validation == str(tmp_path / "elsewhere" / "held")
    assert load(MINIMAL, anchor=False).data.source == "photos"


@pytest.mark.parametrize(
    "name", ["007", "no", "1e3", "2024-01-01", "1.10", "true", "0x10", "Blüten 花"]
)
def test_a_name_stays_as_typed(load, name):
    assert load(MINIMAL.replace("pets", name)).name == name
    assert load(MINIMAL, f"name={name}").name == name


def test_numbers_and_switches_are_read_as_people_write_them(load):
    spec = load(MINIMAL + "train: {learning_rate: 1e-3, steps: 1_000, seed: 010, flip: no}\n")
    assert (spec.train.learning_rate, spec.train.steps) == (0.001, 1000)
    assert (spec.train.seed, spec.train.flip) == (10, False)


def test_an_argument_is_not_cut_at_a_comment_sign(load):
    assert load(MINIMAL, "data.source=/a #1: b=c").data.source == "/a #1: b=c"
    assert load(MINIMAL, "notify.email=[a@b.c, d@e.f]").notify.email == ("a@b.c", "d@e.f")


ACCENTED = MINIMAL.replace("photos", "café")


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + ACCENTED.encode(),
        ACCENTED.encode("utf-16"),
        ACCENTED.replace("\n", "\r\n").encode(),
        f"---\n{ACCENTED}gate:\n---\n".encode(),
    ],
)
def test_files_as_editors_save_them(load, saved):
    assert load(saved) == load(ACCENTED)


def test_a_spec_that_is_not_unicode_is_refused_with_its_line(load):
    with pytest.raises(InvalidInputError, match=r"spec.yaml:4: .* Save the file as UTF-8\.$"):
        load(ACCENTED.encode("cp1252"))


@pytest.mark.parametrize(
    ("extra", "line", "words"),
    [
        ("train:\n  epocs: 3", 6, ["train.epocs", "Did you mean 'train.epochs'?"]),
        ("epochs: 3", 5, ["epochs", "Did you mean 'train.epochs'?"]),
        ("train:\n  lr: 3", 6, ["Did you mean 'train.learning_rate'?"]),
        ("train.epochs: 3", 5, ["indented under `train:`"]),
        ("model:\n  name: resnet-50", 6, ["model.name", "Did you mean 'resnet50'?"]),
        ("model: resnet50", 5, ["model", "a section", "name"]),
        ("model:\n  freeze: backbon", 6, ["Did you mean 'backbone'?"]),
        ("model:\n  name: resnet18\n  freeze: backbone", 7, ["model.freeze", "stay random"]),
        ("model:\n  weights: hf://timm/resnet50.a1_in1k", 6, ["Set model.name to resnet50"]),
        ("model:\n  name: efficientnet-b0\n  weights: imagenet", 7, ["model.weights", "hf:"]),
        ("preset: frozn", 5, ["Did you mean 'frozen'?"]),
        ("train:\n  epochs: 1\n  steps: 2", 7, ["train.steps", "Keep one"]),
        ("train:\n  batch_size: 0", 6, ["train.batch_size", "greater than 0"]),
        ("train:\n  steps: true", 6, ["train.steps", "integer"]),
        ("train:\n  learning_rate: nan", 6, ["train.learning_rate", "finite"]),
        ("train:\n  seed:", 6, ["train.seed", "no value"]),
        ("gate:\n  min: 80", 6, ["gate.min", "from 0 to 1"]),
        ("  validation: 20%", 5, ["data.validation", "such as 0.2"]),
        ("  validation: 0,2", 5, ["data.validation", "such as 0.2"]),
        ("  validation: s3://bucket/val", 5, ["data.validation", "neither a local path nor"]),
        ("  images: gs://B", 5, ["data.images", "not a bucket's address"]),
        ("  max_size: 512", 5, ["Did you mean 'data.max_side'?"]),
        ("  first_label: 2", 5, ["data.first_label", "less than or equal to 1"]),
        ("  beam: {runner: Dataflow}", 5, ["Did you mean 'DataflowRunner'?"]),
        ("  beam: {runner: DataflowRunner}", 5, ["data.beam.staging", "need a bucket"]),
        ("  beam: {runner: DataflowRunner, staging: gs://abc}", 5, ["options", "--project"]),
        ("output: photos/out", 5, ["output", "inside the data folder"]),
        ("output: gs://bucket/out", 5, ["output", "writes to cloud.bucket"]),
        ("name: again", 5, ["already given on line 1"]),
        ("train:\n\tepochs: 3", 6, ["Replace the tab"]),
        ('output: "C:\\Users"', 5, ["forward slashes"]),
        ("output: \u201cout\u201d", 5, ["curly quotes"]),
        ("gate:\n\xa0\xa0min: 0.5", 6, ["no-break space"]),
        ("```", 5, ["Remove the ```"]),
        ("output: !env OUT", 5, ["the tag !env"]),
        ("gate: &a {min: *a}", 5, ["aliases"]),
        ("---\nname: two", 6, ["second document"]),
        ("schedule: {cron: 61 3 1 1 1}", 5, ["schedule.cron", "five fields"]),
        ("schedule: {cron: 1 1 1 1 1, timezone: Europe/Berln}", 5, ["'Europe/Berlin'?"]),
        ("cloud: {accelerator: v5e8}", 5, ["Did you mean 'v5e-8'?"]),
        ("cloud: {accelerator: v5e-12}", 5, ["not a slice that exists", "v5e-16 (4x4)"]),
        ("cloud: {accelerator: v6e-3x3}", 5, ["not a slice that exists"]),
        ("model: {name: mobilenet_v2}", 5, ["Did you mean 'MobileNetV2'?"]),
        ("model: {name: ResNet50}", 5, ["Did you mean 'resnet50'?"]),
        ("model: {name: Xception, image_size: 64}", 5, ["needs at least 71"]),
        ("model: {name: Xception, weights: a.safetensors}", 5, ["Write imagenet"]),
        ("model: {function: nets.py}", 5, ["not an import path"]),
        ("model: {function: a:b, name: VGG16}", 5, ["model.name", "builds the whole network"]),
        ("model:\n  head:\n    - dense: 8\n    - dropot: 0.5", 8, ["'model.head.dropout'?"]),
        ("model: {head: [256]}", 5, ["model.head.0", "Give keys under it: dense"]),
        ("model: {head: {dense: 8}}", 5, ["this is a list"]),
        ("model: {head: [{activation: rleu}]}", 5, ["Did you mean 'relu'?"]),
        ("train: {tpu: 10.0.0.2}", 5, ["train.tpu", "grpc://10.0.0.2:8470"]),
        ("train: {tpu: mine, backend: jax}", 5, ["train.tpu", "the TPU's own machines"]),
        ("train: {profile: [9, 3]}", 5, ["the earlier comes first"]),
        ("train: {decay_rate: 0.5}", 5, ["needs train.schedule: exponential"]),
        ("train: {schedule: cosin}", 5, ["Did you mean 'cosine'?"]),
        ("train: {cluster: {coordinator: a:1, hosts: 2, host: 2}}", 5, ["give 0 to 1"]),
        ("train: {checkpoints: photos/saves}", 5, ["train.checkpoints", "inside the data"]),
        ("notify: {email: [nobody]}", 5, ["notify.email", "not one email address"]),
    ],
)
def test_a_mistake_gets_its_file_line_key_and_fix(load, tmp_path, extra, line, words):
    with pytest.raises(InvalidInputError) as caught:
        load(f"{MINIMAL}{extra}\n")
    message = str(caught.value)
    assert message.startswith(f"{tmp_path / 'spec.yaml'}:{line}: ")
    assert [word for word in words if word not in message] == []


def test_every_mistake_is_listed_once(load):
    with pytest.raises(InvalidInputError) as caught:
        load("name: a\ndata:\n  sorce: x\ntrain: {seed: -1}\n")
    keys = [line.split(": ")[1] for line in str(caught.value).splitlines()]
    assert keys == ["task", "data.sorce", "train.seed"]


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("train.epoch=3", "Did you mean 'train.epochs'?"),
        ("trian.epochs=3", "Did you mean 'train'?"),
        ("train.epochs=many", "valid number"),
        ("name=../up", "cannot name a folder"),
        ("train.epochs", "key=value"),
        ("notify.email=[a", "not valid YAML"),
    ],
)
def test_a_mistaken_argument_is_named_instead_of_the_file(load, argument, words):
    with pytest.raises(InvalidInputError) as caught:
        load(FULL, argument)
    assert str(caught.value).startswith(f"argument '{argument}': ")
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "content", [b"", b"- a\n- b\n", b"\xff\xd8\xff\xe0\x00\x10JFIF", b"[" * 5000]
)
def test_a_file_that_is_no_spec(load, content):
    with pytest.raises(InvalidInputError, match=r"spec\.yaml:1: "):
        load(content)


def test_a_missing_file_or_a_folder(tmp_path):
    for path in (tmp_path, tmp_path / "absent.yaml"):
        with pytest.raises(InvalidInputError, match="tpuline init"):
            load_spec(path)


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("publish.to=hub", "Choose from: name, task, preset, data, model, train, gate"),
        ("train.patch=1", "Choose from: epochs, steps"),
        ("tarin.epochs=1", "Did you mean 'train'?"),
        ("train.epoch=1", "Did you mean 'train.epochs'?"),
        ("train.num_epochs=1", "Did you mean 'train.epochs'?"),
        ("train.batch=1", "Did you mean 'train.batch_size'?"),
        ("model.learning_rat=1", "Did you mean 'train.learning_rate'?"),
    ],
)
def test_only_a_key_that_is_really_close_is_suggested(load, override, advice):
    with pytest.raises(InvalidInputError) as raised:
        load(MINIMAL, override)
    assert f"unknown key. {advice}" in str(raised.value)


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("export.formats=[onnx,", "Put the whole argument in quotes"),
        ("train.warm_start=true", "Choose from: champion, none"),
        ("gate.metric=accuracy", "Choose from: top1, "),
    ],
)
def test_a_wrong_value_is_told_the_way_on(load, override, advice):
    with pytest.raises(InvalidInputError, match=advice):
        load(MINIMAL, override)
