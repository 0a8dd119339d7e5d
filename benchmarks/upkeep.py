"""Measures warm starts, a search, and the disk that weeks of retraining take.

    python benchmarks/upkeep.py warm FLOWERS     a warm start against a fresh run; a model's bytes
    python benchmarks/upkeep.py search FLOWERS   twelve trials against one first run
    python benchmarks/upkeep.py weeks FLOWERS    twenty weeks with `keep`; then cleanings are killed

FLOWERS has a folder of JPEGs for each class.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from PIL import Image
from processes import TPULINE, write_spec

TESTS = Path(__file__).resolve().parents[1] / "tests/support"
SEARCH = {
    "train.learning_rate": {"low": 1e-4, "high": 1e-1, "log": True},
    "train.flip": [True, False],
}


def tpuline(*arguments: object) -> dict[str, Any]:
    command = [*TPULINE, *map(str, arguments), "--json"]
    done = subprocess.run(command, env={**os.environ, "NO_GCE_CHECK": "true"}, capture_output=True)
    result: dict[str, Any] = json.loads(done.stdout)
    if done.returncode in (1, 2):
        raise SystemExit(result["reason"])
    return result


def megabytes(*folders: Path) -> float:
    """A file with several links counts once."""
    files = (path.stat() for folder in folders for path in folder.rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in files}.values()) / 1e6


def warm(folder: Path, flowers: Path) -> None:
    classes = sorted(path for path in flowers.iterdir() if path.is_dir())
    for source in classes[:-1]:
        (folder / "data" / source.name).mkdir(parents=True)
        paths = sorted(source.glob("*.jpg"))
        for path in paths[: round(len(paths) / 1.1)]:
            shutil.copy(path, folder / "data" / source.name)
    spec, output = write_spec(folder, folder / "data"), folder / "output"
    tpuline("run", spec, "preset=finetune")
    size = megabytes(*(output / name for name in ("models", "runs", "registry")))
    print(f"a promoted ResNet-18: {size:.1f} MB, and {megabytes(output) - size:.1f} MB of data")

    for source in classes:
        shutil.copytree(source, folder / "data" / source.name, dirs_exist_ok=True)
    runs = [
        tpuline("run", spec, "preset=finetune", f"train.warm_start={start}", "--no-promote")
        for start in ("none", "champion")
    ]
    print("steps, fresh and warm:", [run["steps"] for run in runs])
    print(tpuline("compare", spec, *(run["run_id"] for run in runs))["reason"])


def search(folder: Path, flowers: Path) -> None:
    def seconds(command: str, output: str, *overrides: str) -> float:
        started = time.perf_counter()
        result = tpuline(
            command, write_spec(folder, flowers), f"output={folder / output}", *overrides
        )
        print(f"{output}: {time.perf_counter() - started:.0f} s. {result['reason']}")
        return time.perf_counter() - started

    first = seconds("run", "run")
    for parallel in (1, 4):
        overrides = f"tune.search={json.dumps(SEARCH)}", f"tune.parallel={parallel}"
        print(f"ratio: {seconds('tune', f'search-{parallel}', *overrides) / first:.2f}", flush=True)


def weeks(folder: Path, flowers: Path) -> None:
    """A window of 200 small PNGs, of which a fifth are new each week."""
    photos = random.Random(0).sample(sorted(flowers.glob("*/*.jpg")), 1000)
    spec, output = write_spec(folder, folder / "data"), folder / "output"
    network = "model.function=nets:steady", f"model.code={TESTS}", "model.image_size=16"
    keys = *network, "train.steps=20", "gate={min: 0, max_drop: 1, data_changes: allow}"

    def run(week: int, *overrides: str) -> str:
        shutil.rmtree(folder / "data", ignore_errors=True)
        for path in (photos * 2)[40 * week : 40 * week + 200]:
            (parent := folder / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
            Image.open(path).resize((64, 64)).save(parent / f"{path.stem}.png")
        return str(tpuline("run", spec, *keys, *overrides)["outcome"])

    for week in range(20):
        outcome = run(week, "keep={runs: 4, versions: 4}")
        print(f"week {week + 1}: {outcome}, {megabytes(output):.2f} MB", flush=True)

    pristine, command = (
        folder / "pristine",
        [*TPULINE, "clean", str(spec), "keep={runs: 1, versions: 1}", "--yes"],
    )
    shutil.copytree(output, pristine)
    for attempt in range(5):
        shutil.rmtree(output)
        shutil.copytree(pristine, output)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as cleaning:
            # Deleting takes a moment of the command's time, so the wait counts from its start.
            while cleaning.poll() is None and not (output / ".trash").exists():
                pass
            time.sleep(random.Random(attempt).uniform(0, 0.02))
            cleaning.kill()
        left = len(list(output.glob(".trash/*")))
        [prediction] = tpuline("predict", spec, photos[0])["predictions"]
        champion = tpuline("rollback", spec)["champion"]
        ending = f"killed with {left} in the trash" if cleaning.returncode else "not killed"
        print(f"{ending}: {prediction['label']}, back to {champion}, then {run(20)}", flush=True)


def main() -> None:
    jobs = {job.__name__: job for job in (warm, search, weeks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("--folder", type=Path, help="Work in this folder, and keep it.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        jobs[arguments.job](folder, arguments.flowers.absolute())


if __name__ == "__main__":
    main()
