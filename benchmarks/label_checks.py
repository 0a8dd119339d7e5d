"""How well the default model finds wrong labels, altered copies and unfamiliar images.

    python benchmarks/label_checks.py PHOTOS STRANGERS [--seed N]

PHOTOS has a folder of JPEGs for each class, and STRANGERS has JPEGs of something else, best from a
fixed camera. It splits the photos in three: training, validation, and some that no step sees.
"""

import argparse
import csv
import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps
from processes import TPULINE, write_spec

CHANGED_SHARE, LOOKED_AT_SHARE, COPIES = 0.05, 0.075, 20


def tpuline(*arguments: str | Path) -> Any:
    return json.loads(
        subprocess.run([*TPULINE, *arguments, "--json"], stdout=subprocess.PIPE).stdout
    )


def altered(path: Path, kind: str, chance: random.Random) -> Image.Image:
    image = Image.open(path).convert("RGB")
    if "cropped" in kind:
        sides = [round(side * chance.uniform(0.6, 0.9)) for side in image.size]
        left, top = (chance.randint(0, n - side) for n, side in zip(image.size, sides, strict=True))
        image = image.crop((left, top, left + sides[0], top + sides[1]))
    return ImageOps.mirror(image) if "mirrored" in kind else image


def place(data: Path, split: str, label: str, name: str) -> Path:
    (data / split / label).mkdir(parents=True, exist_ok=True)
    return data / split / label / name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("strangers", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, photos = random.Random(arguments.seed), sorted(arguments.photos.glob("*/*.jpg"))
    chance.shuffle(photos)
    unseen, validation, train = (
        photos[::5],
        photos[1::5],
        [*photos[2::5], *photos[3::5], *photos[4::5]],
    )
    classes = sorted({path.parent.name for path in photos})
    changed = {path.name: path.parent.name for path in train[: round(CHANGED_SHARE * len(train))]}
    kinds = ("mirrored", "cropped", "mirrored and cropped")

    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        for path in (*train, *validation):
            label = path.parent.name
            if path.name in changed:
                label = chance.choice([name for name in classes if name != label])
            shutil.copy(path, place(data, "train" if path in train else "val", label, path.name))
        for n, path in enumerate(train[-COPIES * len(kinds) :]):
            kind = kinds[n % len(kinds)]
            altered(path, kind, chance).save(
                place(data, "val", path.parent.name, f"{kind}-{n}.jpg")
            )
        result = tpuline("run", write_spec(Path(scratch), data))
        with open(result["suspect_labels"], encoding="utf-8-sig") as file:
            suspects = list(csv.DictReader(file))
        leaks = json.loads(Path(result["export"]).with_name("training.json").read_text())[
            "analysis"
        ]["leaks"]
        predictions = tpuline("predict", result["export"], *unseen, arguments.strangers)[
            "predictions"
        ]

    first = suspects[: round(LOOKED_AT_SHARE * len(train))]
    hits = [row for row in first if row["file"] in changed]
    right = sum(row["suggested"] == changed[row["file"]] for row in hits)
    print(
        f"{len(suspects)} suspects among {len(train)} training images. The first {len(first)} hold"
    )
    print(f"  {len(hits)} of the {len(changed)} changed labels, {right} with the right suggestion")
    sorts = [leak["name"].rpartition("-")[0] for leak in leaks]
    print(f"Leaks, of {COPIES} each:", ", ".join(f"{sorts.count(kind)} {kind}" for kind in kinds))
    print(
        "  others:",
        [(k["name"], k["original"]) for k, s in zip(leaks, sorts, strict=True) if not s],
    )
    seen, strangers = predictions[: len(unseen)], predictions[len(unseen) :]
    for name, rows in (("unseen photos", seen), ("strangers", strangers)):
        print(f"{sum(row['unfamiliar'] for row in rows)} of {len(rows)} {name} are unfamiliar")
    top1 = sum(row["label"] == Path(row["input"]).parent.name for row in seen) / len(seen)
    score = sum(row["score"] for row in seen) / len(seen)
    print(f"On the unseen photos: top-1 {top1:.3f}, mean score {score:.3f}")


if __name__ == "__main__":
    main()
