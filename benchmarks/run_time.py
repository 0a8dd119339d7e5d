"""Times whole runs of `tpuline run`.

    python benchmarks/run_time.py default FLOWERS RELEASE   three keys, against its flowers.yaml
    python benchmarks/run_time.py tiny FLOWERS RELEASE      one convolution on 120 tiny images
    python benchmarks/run_time.py retrain FLOWERS           5,000 photos, and then 5% more

FLOWERS has a folder of JPEGs for each class. RELEASE is a checkout of the version to compare with.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from PIL import Image, ImageOps
from processes import TPULINE, write_spec

TESTS = Path(__file__).resolve().parents[1] / "tests/support"
PHOTOS, MORE = 5_000, 250


def timed(
    name: str, spec: Path, *overrides: str, release: Path | None = None
) -> tuple[float, Path]:
    """The seconds that the run took, and its export."""
    environment = {**os.environ, "NO_GCE_CHECK": "true"}
    environment |= {"PYTHONPATH": str(release.absolute() / "src")} if release else {}
    os.sync()
    started = time.perf_counter()
    done = subprocess.run(
        [*TPULINE, "run", spec, *overrides, "--json"], env=environment, capture_output=True
    )
    seconds, result = time.perf_counter() - started, json.loads(done.stdout)
    if not result.get("export"):
        raise SystemExit(result["reason"])
    steps = ", ".join(f"{step['name']} {step['seconds']:.0f}" for step in result["timeline"])
    print(f"{name}: {seconds:.1f} s, top-1 {result['metrics']['top1']:.3f} ({steps})", flush=True)
    return seconds, Path(result["export"]).parent


def default(folder: Path, flowers: Path, release: Path) -> float:
    example, keys = (
        release / "examples/flowers.yaml",
        (f"data.source={flowers}", f"output={folder}/old"),
    )
    before, _ = timed("the release's example", example, *keys, release=release)
    return timed("three keys", write_spec(folder, flowers))[0] / before


def tiny(folder: Path, flowers: Path, release: Path) -> float:
    for path in random.Random(0).sample(sorted(flowers.glob("*/*.jpg")), 120):
        (folder / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((16, 16)).save(folder / "data" / path.parent.name / path.name)
    spec = write_spec(folder, folder / "data")
    keys = (
        "model.function=nets:steady",
        f"model.code={TESTS}",
        "model.image_size=16",
        "train.steps=60",
    )
    before, _ = timed(
        "the release", spec, *keys, "gate.min=0", f"output={folder}/old", release=release
    )
    return timed("now", spec, *keys, "gate.min=0")[0] / before


def write_mosaics(flowers: Path, data: Path, numbers: range) -> None:
    """Distinct photos of an ordinary size, each made of four from one class."""
    classes = [sorted(path.glob("*.jpg")) for path in sorted(flowers.iterdir()) if path.is_dir()]
    for number in numbers:
        paths, mosaic = (
            random.Random(number).sample(classes[number % len(classes)], 4),
            Image.new("RGB", (500, 376)),
        )
        for n, path in enumerate(paths):
            mosaic.paste(ImageOps.fit(Image.open(path), (250, 188)), (n % 2 * 250, n // 2 * 188))
        (data / paths[0].parent.name).mkdir(parents=True, exist_ok=True)
        mosaic.save(data / paths[0].parent.name / f"{number}.jpg", quality=90)


def weights_of(export: Path) -> list[np.ndarray]:
    items: list[object] = []
    with h5py.File(export / "model.weights.h5") as file:
        file.visititems(lambda _, item: items.append(item))
        return [item[()] for item in items if isinstance(item, h5py.Dataset)]


def retrain(folder: Path, flowers: Path, release: None) -> float:
    spec = write_spec(folder, folder / "data")
    write_mosaics(flowers, folder / "data", range(PHOTOS))
    first, _ = timed("the first run", spec)
    write_mosaics(flowers, folder / "data", range(PHOTOS, PHOTOS + MORE))
    second, cached = timed("the retrain", spec)
    _, fresh = timed("the same with an empty cache", spec, f"output={folder}/fresh")
    pairs = zip(weights_of(cached), weights_of(fresh), strict=True)
    print("identical weights:", all(np.array_equal(*pair) for pair in pairs))
    return second / first


def main() -> None:
    jobs = {job.__name__: job for job in (default, tiny, retrain)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("release", type=Path, nargs="?")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as folder:
            ratio = jobs[arguments.job](
                Path(folder), arguments.flowers.absolute(), arguments.release
            )
        print(f"ratio: {ratio:.2f}")


if __name__ == "__main__":
    main()
