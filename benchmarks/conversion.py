"""Times `tpuline convert` against tensorflow/tpu's `imagenet_to_gcs.py` on the same JPEGs.

    python benchmarks/conversion.py PHOTOS PEER

PHOTOS is a folder of ImageNet-sized JPEGs, and PEER is the path of that script.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import simplejpeg
import xxhash
from processes import TPULINE, measure, write_spec

CLASSES = 50


def write_raw_imagenet(photos: list[Path], count: int, folder: Path) -> None:
    """Each copy gets trailing bytes of its own. No photo is in both splits, so all are stored."""
    labels = []
    for number in range(count):
        index = number % len(photos)
        synset = f"n{index % CLASSES:08d}"
        held_out = index < CLASSES
        path = folder / ("validation" if held_out else f"train/{synset}") / f"{number:08d}.JPEG"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(photos[index].read_bytes() + b"%08d" % number)
        labels += [synset] * held_out
    (folder / "synset_labels.txt").write_text("".join(f"{label}\n" for label in labels))


def bare_loop(source: Path, destination: Path) -> float:
    """The floor: decode at an eighth of the size, hash and write, on every core, and no more."""

    def work(path: Path) -> bytes:
        content = path.read_bytes()
        simplejpeg.decode_jpeg(content, min_height=1, min_width=1)
        xxhash.xxh3_128_digest(content)
        return content

    started = time.perf_counter()
    with destination.open("wb") as file, ThreadPoolExecutor() as pool:
        file.writelines(pool.map(work, source.rglob("*.JPEG")))
    seconds = time.perf_counter() - started
    destination.unlink()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("peer", type=Path)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    photos = sorted(p for p in arguments.photos.iterdir() if p.suffix.lower() in (".jpg", ".jpeg"))

    with tempfile.TemporaryDirectory() as scratch:
        folder, source, output = Path(scratch), Path(scratch, "raw"), Path(scratch, "output")
        write_raw_imagenet(photos, arguments.count, source)
        ours = [*TPULINE, "convert", write_spec(folder, source)]
        peer = [sys.executable, arguments.peer, "--nogcs_upload", f"--raw_data_dir={source}"]
        rows = []
        for _ in range(arguments.rounds):
            row = {"peer": measure(*peer, f"--local_scratch_dir={output}").seconds}
            shutil.rmtree(output)
            row |= {"tpuline": measure(*ours).seconds, "again": measure(*ours).seconds}
            shutil.rmtree(output)
            rows.append(row | {"bare loop": bare_loop(source, folder / "bare")})
            print(", ".join(f"{name} {seconds:.2f} s" for name, seconds in rows[-1].items()))

    median = {name: statistics.median(row[name] for row in rows) for name in rows[0]}
    print(
        f"Medians: tpuline is {median['peer'] / median['tpuline']:.2f} times as fast as the peer, "
        f"and takes {median['tpuline'] / median['bare loop']:.2f} times the bare loop. "
        f"An unchanged second run takes {median['again'] / median['tpuline']:.1%} of the first."
    )


if __name__ == "__main__":
    main()
