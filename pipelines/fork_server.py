"""Starts a local run's steps by forking a process that has imported TensorFlow already.

The import takes seconds, and four steps need it. This server does it once, while the pipeline is
being compiled. Each step still has a process of its own. Run as a module, this file is the server.
"""

import gc
import importlib
import json
import multiprocessing
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path

_PRELOADED = ("keras", "kfp.dsl.executor_main", "tpuline.components.validate")


class ForkServer:
    def __init__(self) -> None:
        read_end, write_end = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(write_end)],
            stdin=subprocess.PIPE,
            env={**os.environ, "_KFP_RUNTIME": "true"},
            pass_fds=[write_end],
        )
        os.close(write_end)
        self._replies = os.fdopen(read_end, "rb", buffering=0)
        self._ready = False

    def is_ready(self, *, wait: bool) -> bool:
        """False while the server is still importing, or if it has died."""
        if not self._ready and (wait or select.select([self._replies], [], [], 0)[0]):
            self._ready = bool(self._replies.readline())
        return self._ready and self._process.poll() is None

    def run(self, source: str, arguments: list[str]) -> int:
        """Run a KFP component, given its source and its executor's arguments, to its exit."""
        assert self._process.stdin
        self._process.stdin.write(json.dumps([source, arguments]).encode() + b"\n")
        self._process.stdin.flush()
        return int(self._replies.readline() or 1)


def _serve(replies: int) -> None:
    from tpuline.trainers.cpu_kernels import choose_cpu_kernels
    from tpuline.trainers.process import reduce_gc_work

    reduce_gc_work()
    choose_cpu_kernels()
    for module in _PRELOADED:  # None may run a TensorFlow op: its threads would not survive a fork.
        importlib.import_module(module)
    gc.freeze()
    os.write(replies, b"ready\n")
    for request in sys.stdin:
        arguments = replies, *json.loads(request)
        step = multiprocessing.get_context("fork").Process(target=_run_step, args=arguments)
        step.start()
        step.join()
        os.write(replies, f"{step.exitcode}\n".encode())


def _run_step(replies: int, source: str, arguments: list[str]) -> None:
    """What the shell command of a compiled component does."""
    os.close(replies)
    path = Path(tempfile.mkdtemp(), "ephemeral_component.py")
    path.write_text(source)
    sys.argv[1:] = ["--component_module_path", str(path), *arguments]
    importlib.import_module("kfp.dsl.executor_main").executor_main()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
