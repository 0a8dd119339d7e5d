"""How often the ONNX and LiteRT files give the SavedModel's label, on every photo in a folder.

The pixels are made as an app would make them: with Pillow, from what model.json says.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from processes import TPULINE, write_spec

from tpuline.pipelines.prediction import predict
from tpuline.trainers.cpu_kernels import choose_cpu_kernels

WEIGHTS = {
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "efficientnet-b0": "hf://timm/efficientnet_b0.ra_in1k",
    "dinov2-small": None,
}


def pixels_of(path: Path, size: int, centre_crop: float | None) -> np.ndarray:
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    if centre_crop:
        side = round(centre_crop * min(photo.size))
        left, top = (photo.width - side) // 2, (photo.height - side) // 2
        photo = photo.crop((left, top, left + side, top + side))
    return np.asarray(photo.resize((size, size), Image.Resampling.BICUBIC), np.float32)


def measure(spec: Path, name: str, paths: list[Path]) -> None:
    from tpuline.trainers.export.converters import load_litert, load_onnx

    frozen = {"name": name, "weights": WEIGHTS[name], "freeze": "backbone", "image_size": 160}
    model = [f"model={json.dumps(frozen)}"] if WEIGHTS[name] else []
    overrides = *model, f"output={spec.with_name(name)}", "export.formats=[onnx, litert]"
    command = [*TPULINE, "run", spec, *overrides, "--json"]
    run = json.loads(subprocess.check_output(command, env={**os.environ, "NO_GCE_CHECK": "true"}))
    [step] = (step for step in run["timeline"] if step["name"] == "export")
    print(
        f"{name}: top1 {run['metrics']['top1']:.4f}, export {step['seconds']:.0f} s",
        *step["notices"],
    )
    folder = Path(run["export"]).parent
    about = json.loads((folder / "model.json").read_text())
    expected = [about["labels"].index(row.label) for row in predict(folder, paths)]
    pixels = np.stack([pixels_of(path, about["size"], about["centre_crop"]) for path in paths])
    for file in run["formats"]:
        runtime = (load_onnx if file["format"] == "onnx" else load_litert)(folder / file["name"])
        batches = np.split(pixels, range(16, len(pixels), 16))
        same = np.concatenate([runtime(batch).argmax(axis=1) for batch in batches]) == expected
        score = f", {file['int8']}, top1 {file['metrics']['top1']:.4f}" if file["int8"] else ""
        size = f"{file['bytes'] / 1e6:.1f} MB"
        print(f"  {file['name']}: {same.sum()} of {len(same)}, {size}{score}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("--folder", type=Path, help="Work in this folder, and keep it.")
    parser.add_argument("--model", choices=WEIGHTS, action="append")
    arguments = parser.parse_args()
    choose_cpu_kernels()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (arguments.folder or Path(scratch)).absolute()).mkdir(exist_ok=True)
        spec = write_spec(folder, flowers := arguments.flowers.absolute())
        for name in arguments.model or WEIGHTS:
            measure(spec, name, sorted(flowers.glob("*/*.jpg")))


if __name__ == "__main__":
    main()
