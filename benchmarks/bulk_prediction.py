"""Images a second from `tpuline predict --output`, against direct calls to its SavedModel.

The command is paused now and then for a round of direct calls, so both meet the same machine.
Its time includes its start-up, and reading and checking every file.
"""

import argparse
import itertools
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from processes import TPULINE, resident_bytes

from tpuline.serving.exports import find_saved_model
from tpuline.trainers.cpu_kernels import choose_cpu_kernels

BATCH_SIZES = (8, 16, 32, 64)
TURN_SECONDS, ROUND_IMAGES = 12, 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export")
    parser.add_argument("flowers", type=Path)
    parser.add_argument("--photos", type=int, default=20_000)
    arguments = parser.parse_args()
    choose_cpu_kernels()
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as scratch:
        folder, paths = Path(scratch), sorted(arguments.flowers.absolute().glob("*/*.jpg"))
        (folder / "photos").mkdir()
        for number, path in zip(range(arguments.photos), itertools.cycle(paths), strict=False):
            (folder / f"photos/{number}.jpg").symlink_to(path)
        model = tf.saved_model.load(str(find_saved_model(arguments.export, folder)))
        files = itertools.cycle([path.read_bytes() for path in paths])

        def direct_seconds(size: int) -> float:
            batches = [list(itertools.islice(files, size)) for _ in range(ROUND_IMAGES // size)]
            started = time.perf_counter()
            for batch in batches:
                model.signatures["serving_default"](image_bytes=tf.constant(batch))
            return time.perf_counter() - started

        direct_seconds(BATCH_SIZES[0])
        best = min(BATCH_SIZES, key=direct_seconds)
        command = [*TPULINE, "predict", arguments.export, folder / "photos", "-o", folder / "a.csv"]
        ours, rounds, megabytes = 0.0, [], []
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.returncode is None:
                started = time.perf_counter()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(TURN_SECONDS)
                process.send_signal(signal.SIGSTOP)
                ours += time.perf_counter() - started
                megabytes.append(resident_bytes(process.pid) // 10**6)
                rounds.append(direct_seconds(best))
                process.send_signal(signal.SIGCONT)
    assert process.returncode == 0
    rate, direct = arguments.photos / ours, ROUND_IMAGES * len(rounds) / sum(rounds)
    print(f"predict {rate:.1f}, direct {direct:.1f} at batch {best}: ratio {rate / direct:.3f}")
    print("MB after each turn:", megabytes[:-1])


if __name__ == "__main__":
    main()
