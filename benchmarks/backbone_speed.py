"""Images a second on this CPU, from JPEG files, against transformers on PyTorch.

    python benchmarks/backbone_speed.py features|finetune PHOTOS PEER_PYTHON [--rounds N]

`features` runs the default frozen backbone, and `finetune` trains all of ResNet-18 at 160 pixels.
tpuline has its default settings. PHOTOS is a folder of class folders, and PEER_PYTHON is a Python
with torch and transformers. Both sides leave out their start-up and their first batches.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tpuline.components.convert import convert
from tpuline.components.train import train
from tpuline.components.validate import validate
from tpuline.specs import RunSpec
from tpuline.specs.progress import ProgressEvent

WARM_UP_IMAGES = 64
FINE_TUNING = {
    "preset": "finetune",
    "model": {"image_size": 160},
    "train": {"steps": 20, "checkpoint_every": 20},
}


class EnoughError(Exception):
    """Ends a training once its rate is known."""


def our_rate(spec: RunSpec, activity: str, images_per_unit: int) -> float:
    marks: list[tuple[float, int]] = []

    def watch(event: ProgressEvent) -> None:
        if event.activity == activity and event.done * images_per_unit >= WARM_UP_IMAGES:
            marks.append((time.perf_counter(), event.done * images_per_unit))
            if event.done == event.total:
                raise EnoughError

    records = convert(validate(spec), spec.data, spec.output).folder
    try:
        train(records, spec.model, spec.train, spec.output, watch)
    except EnoughError:
        return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])
    raise SystemExit("There are too few photos.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("features", "finetune"))
    parser.add_argument("photos")
    parser.add_argument("peer_python")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    tuning, ratios = arguments.job == "finetune", []
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as output:
            values = {"name": "speed", "task": "classification", "output": output}
            spec = RunSpec(
                **values, data={"source": arguments.photos}, **FINE_TUNING if tuning else {}
            )
            ours = our_rate(spec, *(("training", 32) if tuning else ("extracting features", 1)))
        peer_arguments = arguments.job, arguments.photos, str(spec.model.image_size)
        command = [
            arguments.peer_python,
            Path(__file__).with_name("pytorch_peer.py"),
            *peer_arguments,
        ]
        peer = json.loads(subprocess.check_output(command))
        ratios.append(ours / max(peer.values()))
        print(
            f"tpuline {ours:.1f}; PyTorch " + ", ".join(f"{v:.1f} in {k}" for k, v in peer.items())
        )
    print(f"median ratio to the peer's best: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
