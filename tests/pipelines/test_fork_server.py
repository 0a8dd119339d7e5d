import signal
import sys

import pytest

from tpuline.pipelines.fork_server import ForkServer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its steps")


def run(server, body, tmp_path):
    request = f'{{"outputs": {{"outputFile": "{tmp_path}/outputs.json"}}}}'
    source = f"import os, sys\n\ndef step():\n    {body}\n"
    return server.run(source, ["--executor_input", request, "--function_to_execute", "step"])


def test_each_step_gets_a_fresh_process_with_tensorflow_imported_but_unused(tmp_path):
    server = ForkServer()
    assert server.is_ready(wait=True)
    # Once TensorFlow has listed its devices, a forked process cannot use a GPU.
    unused = (
        "context = sys.modules['tensorflow.python.eager.context']._context; "
        "assert not (context and (context._physical_devices or context._initialized)); "
        "assert 'LEFT' not in os.environ; "
        "os.environ['LEFT'] = sys.modules['keras'].ops.ones(1).device"
    )
    assert (run(server, unused, tmp_path), run(server, unused, tmp_path)) == (0, 0)
    assert run(server, "raise ValueError", tmp_path) == 1
    assert run(server, "os.kill(os.getpid(), 9)", tmp_path) == -signal.SIGKILL

    assert run(server, "os.kill(os.getppid(), 9)", tmp_path) == 1
    server._process.wait()
    assert not server.is_ready(wait=True)
