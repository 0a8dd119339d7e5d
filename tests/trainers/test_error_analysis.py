import base64
import csv
import io
import shutil

import numpy as np
from pictures import COLOURS, encoded, swatch
from PIL import Image

from tpuline.components.convert import convert
from tpuline.components.evaluate import evaluate
from tpuline.components.validate import validate
from tpuline.specs.manifests import Gallery
from tpuline.storage.manifests import read_manifest
from tpuline.trainers.error_analysis import write_error_analysis
from tpuline.trainers.tasks import ErrorAnalysis

NAMES = {"=cmd|'calc'!A0.jpg": "green", '-1,"é".jpg': "blue", "'quoted.jpg": "green"}


def test_wrong_answers_are_listed_with_their_own_names_and_pictures(made, tmp_path):
    source = shutil.copytree(made.source, tmp_path / "photos")
    for seed, (name, colour) in enumerate(NAMES.items()):
        (source / "validation/red" / name).write_bytes(encoded(swatch(colour, seed)))
    data = made.spec.data.model_copy(update={"source": str(source)})
    spec = made.spec.model_copy(update={"data": data, "output": str(tmp_path / "output")})
    records = convert(validate(spec), data, spec.output).folder
    evaluate(made.model.folder, records, tmp_path / "scored", batch_size=5)

    with (tmp_path / "scored/mistakes.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {(row["file"], row["label"], row["answer"]) for row in rows} == {
        (f"'{name}", "red", colour) for name, colour in NAMES.items()
    }
    sure = [float(row["confidence"]) for row in rows]
    assert sure == sorted(sure, reverse=True)
    exhibits = read_manifest(tmp_path / "scored", Gallery, "gallery.json").exhibits
    assert [f"'{exhibit.name}" for exhibit in exhibits] == [row["file"] for row in rows]
    for exhibit in exhibits:
        pixels = np.array(Image.open(io.BytesIO(base64.b64decode(exhibit.jpeg))))
        assert np.allclose(pixels.mean((0, 1)), COLOURS[NAMES[exhibit.name]], atol=6)


def test_control_characters_are_written_as_escapes(tmp_path):
    write_error_analysis(ErrorAnalysis(["file"], [["\x1b[2J\n\u202egpj.exe"]], []), tmp_path)
    text = (tmp_path / "mistakes.csv").read_text("utf-8-sig")
    assert text.splitlines() == ['"file"', r'"\x1b[2J\n\u202egpj.exe"']
