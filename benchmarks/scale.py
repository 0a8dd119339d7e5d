"""How the time and the memory of `tpuline convert` grow with ten times as many small images.

    python benchmarks/scale.py

The images are 64-pixel JPEGs of smooth noise. One in a hundred is a smaller copy of another, so
the run also shows how many near duplicates the search finds at each size.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from processes import TPULINE, measure, write_spec

CLASSES = 100
COPY_EVERY = 100


def write_images(count: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(CLASSES):
        (folder / str(number)).mkdir(parents=True)
    for number in range(count):
        if number % COPY_EVERY != 1:
            noise = Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8))
            image, label = noise.resize((64, 64)), random.integers(CLASSES)
        else:
            image = image.resize((52, 52))
        image.save(folder / str(label) / f"{number}.jpg", quality=85)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="of the smaller set")
    arguments = parser.parse_args()
    times = []
    for count in (arguments.count, 10 * arguments.count):
        with tempfile.TemporaryDirectory() as scratch:
            write_images(count, Path(scratch, "images"))
            spec = write_spec(Path(scratch), Path(scratch, "images"))
            cost = measure(*TPULINE, "convert", spec)
            report = subprocess.run([*TPULINE, "check", spec, "--json"], capture_output=True)
        kinds = [finding["kind"] for finding in json.loads(report.stdout)["findings"]]
        found = sum(kind in ("near_duplicate", "leak") for kind in kinds)
        times.append(cost.seconds)
        print(
            f"{count:,} images: {cost.seconds:.1f} s, {cost.megabytes:,.0f} MB; "
            f"{found:,} near duplicates found, of {count // COPY_EVERY:,} made"
        )
    print(f"Time grew {times[1] / times[0]:.1f} times.")


if __name__ == "__main__":
    main()
