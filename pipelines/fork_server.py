"""Starts a local run's steps by forking a process that has imported TensorFlow already.

The import takes seconds, and four steps need it. This server does it once, while the pipeline is
being compiled. Each step still has a process of its own. Run as a module, this file is the server.
"""

import gc
import importlib
import multiprocessing
import os
import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

_PRELOADED = ("keras", "kfp.dsl.executor_main", "tpuline.components.validate")
_POLL_SECONDS = 0.02


class ForkServer:
    def __init__(self, lanes: int = 1) -> None:
        """`lanes` is how many steps may run at once."""
        pipes = [multiprocessing.Pipe() for _ in range(lanes)]
        theirs = [far.fileno() for _, far in pipes]
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            env={**os.environ, "_KFP_RUNTIME": "true"},
            pass_fds=theirs,
        )
        self._free: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        for near, far in pipes:
            far.close()
            self._free.put(near)
        self._first, self._ready, self._lock = pipes[0][0], False, threading.Lock()

    def is_ready(self, *, wait: bool) -> bool:
        """False while the server is still importing, or if it has died."""
        with self._lock, suppress(EOFError, OSError):
            if not self._ready and (wait or self._first.poll()):
                self._ready = self._first.recv()
        return self._ready and self._process.poll() is None

    def run(self, source: str, arguments: list[str]) -> int:
        """Run a KFP component, given its source and its executor's arguments, to its exit."""
        lane = self._free.get()
        try:
            lane.send((source, arguments))
            return int(lane.recv())
        except (EOFError, OSError):
            return 1
        finally:
            self._free.put(lane)


def _serve(lanes: list[Connection]) -> None:
    from tpuline.trainers.cpu_kernels import choose_cpu_kernels
    from tpuline.trainers.process import reduce_gc_work

    reduce_gc_work()
    choose_cpu_kernels()
    for module in _PRELOADED:  # None may run a TensorFlow op: its threads would not survive a fork.
        importlib.import_module(module)
    gc.freeze()
    lanes[0].send(True)
    running: dict[Connection, BaseProcess] = {}
    while True:
        wait(lanes, _POLL_SECONDS)
        for lane in lanes:
            if lane.poll():
                arguments = lanes, *lane.recv()
                running[lane] = multiprocessing.get_context("fork").Process(
                    target=_run_step, args=arguments
                )
                running[lane].start()
            elif lane in running and running[lane].exitcode is not None:
                lane.send(running.pop(lane).exitcode)


def _run_step(lanes: list[Connection], source: str, arguments: list[str]) -> None:
    """What the shell command of a compiled component does."""
    for lane in lanes:
        lane.close()
    path = Path(tempfile.mkdtemp(), "ephemeral_component.py")
    path.write_text(source)
    sys.argv[1:] = ["--component_module_path", str(path), *arguments]
    importlib.import_module("kfp.dsl.executor_main").executor_main()


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # The run has ended.
        _serve([Connection(int(descriptor)) for descriptor in sys.argv[1:]])
