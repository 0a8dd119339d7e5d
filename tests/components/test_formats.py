"""`export.formats`: ONNX and LiteRT."""

import importlib.util
import json

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from pictures import encoded, swatch
from PIL import Image
from projects import make_spec, own

from tpuline.components.export import export
from tpuline.components.run_plan import plan_run
from tpuline.components.validate import validate
from tpuline.pipelines.prediction import predict
from tpuline.specs import InvalidInputError, RunSpec, TpulineError, load_spec
from tpuline.storage.registry import Registry
from tpuline.trainers.classifiers import formats
from tpuline.trainers.export import converters


def exported(rivals, folder, *kinds, **options):
    return export(
        rivals.model, rivals.records.folder, rivals.evaluation, folder, formats=kinds, **options
    )


@pytest.fixture(scope="module")
def both(rivals, tmp_path_factory):
    folder = tmp_path_factory.mktemp("both") / "export"
    return folder, exported(rivals, folder, "onnx", "litert")


def by_litert(path, pixels):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels)
    interpreter.invoke()
    types = {tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), types


def test_the_description_and_a_runtime_are_all_that_an_app_needs(both, tmp_path):
    folder, manifest = both
    about = json.loads((folder / "model.json").read_text())
    (path := tmp_path / "photo.jpg").write_bytes(encoded(swatch("green", 3, (90, 60))))
    photo, side = Image.open(path), round(60 * about["centre_crop"])
    left, top = (90 - side) // 2, (60 - side) // 2
    square = photo.crop((left, top, left + side, top + side))
    pixels = np.float32(square.resize((about["size"],) * 2, Image.Resampling.BICUBIC))[None]

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    [from_onnx] = session.run([about["output"]], {about["input"]: np.repeat(pixels, 2, 0)})
    from_int8, types = by_litert(folder / "model.int8.tflite", pixels)
    [expected] = predict(folder, [path])
    for row in (from_onnx[1], by_litert(folder / "model.tflite", pixels)[0][0], from_int8[0]):
        assert about["labels"][row.argmax()] == expected.label == "green"
        assert row.max() == pytest.approx(expected.score, abs=0.02)
    assert np.int8 in types
    assert [(file.name, file.int8, file.metrics) for file in manifest.formats[:2]] == [
        ("model.onnx", None, None),
        ("model.tflite", None, None),
    ]
    assert (manifest.formats[2].int8, manifest.formats[2].metrics["top1"]) == ("calibrated", 1)
    assert {"model.json", *(file.name for file in manifest.formats)} <= manifest.files.keys()


def test_a_file_that_answers_otherwise_fails_the_export(rivals, tmp_path, monkeypatch):
    def load(path):
        return lambda pixels: converters.load_onnx(path)(pixels[..., ::-1])

    monkeypatch.setitem(formats._FLOAT_FILES, "onnx", ("model.onnx", converters.write_onnx, load))
    with pytest.raises(TpulineError, match=r"model\.onnx disagrees with the evaluated model"):
        exported(rivals, tmp_path / "export", "onnx")
    assert not (tmp_path / "export").exists()


def test_calibration_that_ruins_the_score_gives_way_to_dynamic_ranges(
    rivals, tmp_path, monkeypatch
):
    dark, notices = [np.full((8, 8, 3), 0.01, np.float32)], []
    monkeypatch.setattr(formats.FormatWriter, "_calibration_images", lambda self: dark)
    int8 = exported(rivals, tmp_path / "export", "litert", notify=notices.append).formats[-1]
    assert (int8.int8, int8.metrics["top1"]) == ("dynamic", 1)
    assert "With calibrated ranges, model.int8.tflite scores top1 0." in notices[0].text


def test_gelu_survives_the_way_to_onnx(tmp_path):
    converters.write_onnx(lambda x: keras.ops.gelu(x, approximate=False), 2, tmp_path / "gelu.onnx")
    pixels = np.linspace(-4, 4, 12, dtype=np.float32).reshape(1, 2, 2, 3)
    actual = converters.load_onnx(tmp_path / "gelu.onnx")(pixels)
    np.testing.assert_allclose(actual, tf.nn.gelu(pixels), atol=1e-6)


def test_adding_a_format_gives_the_same_model_a_new_version(rivals, both, tmp_path):
    spec = rivals.spec.model_copy(update={"output": str(tmp_path)})
    with_onnx, scan = (
        RunSpec(**{**spec.model_dump(), "export": {"formats": "ONNX"}}),
        validate(spec),
    )
    plain, other = (plan_run(one, scan, None) for one in (spec, with_onnx))
    assert (plain.model_key, plain.key == other.key) == (other.model_key, False)
    registry, exports = Registry(tmp_path), (rivals.exports[1], both[0], both[0], rivals.exports[1])
    assert [registry.register(folder, "run").number for folder in exports] == [1, 2, 2, 2]
    assert (registry.folder(2) / "model.onnx").exists()


def test_only_the_champion_gets_more_formats(rivals, both, tmp_path):
    plain = rivals.spec.model_copy(update={"output": str(tmp_path)})
    with_onnx = RunSpec(**{**plain.model_dump(), "export": {"formats": "onnx"}})
    scan, registry, notices = validate(plain), Registry(tmp_path), []

    def plan(spec):
        return plan_run(spec, scan, None, notify=notices.append)

    registry.register(rivals.exports[0], "older")
    registry.register(rivals.exports[1], "plain", plan(plain).key)
    registry.rollback()
    assert plan(with_onnx).same_as_version == 2
    assert notices[0].text.startswith("Version 2 lacks some of export.formats.")
    registry.promote(2)
    assert plan(with_onnx).changed
    registry.register(both[0], "formats", plan(with_onnx).key)
    assert (plan(plain).same_as_version, plan(with_onnx).same_as_version) == (3, 3)
    registry.rollback()
    assert (plan(plain).same_as_version, plan(with_onnx).same_as_version) == (2, 3)


@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_a_network_with_an_op_that_the_format_lacks_is_refused_by_the_check(rivals, kind):
    spec = make_spec(
        rivals.source, rivals.spec.output, model=own("exotic"), export={"formats": kind}
    )
    with pytest.raises(InvalidInputError, match=f"cannot be written as {kind} .*the op Erfinv"):
        validate(spec)


def test_other_tasks_and_a_missing_extra_are_refused_at_once(rivals, tmp_path, monkeypatch):
    text = "name: a\ntask: translation\ndata: {source: b}\nexport:\n  formats: [onnx]\n"
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(InvalidInputError, match=r"5.*export\.formats: a model for translation"):
        load_spec(tmp_path / "spec.yaml")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InvalidInputError, match=r"pip install '\.\[export\]'"):
        validate(make_spec("absent", tmp_path, export={"formats": ["tflite"]}))
