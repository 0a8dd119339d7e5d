"""The process in which kfp.local executes a run. `local.py` starts it and logs its output."""

import contextlib
import itertools
import json
import os
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from tpuline.pipelines.fork_server import ForkServer

if TYPE_CHECKING:
    from tpuline.specs.run import RunSpec


def execute(folder: Path, smoke: bool, promote: bool) -> None:
    search_file = folder / "search.json"
    lanes = json.loads(search_file.read_bytes())["parallel"] if search_file.exists() else 1
    # It starts before the slow imports below. macOS's system libraries are not safe to fork.
    server = ForkServer(lanes) if sys.platform == "linux" else None
    from kfp import components, local

    from tpuline.pipelines.compiler import compile_pipeline
    from tpuline.specs.run import RunSpec
    from tpuline.specs.search_space import SearchSpace
    from tpuline.storage.atomic import write_text
    from tpuline.storage.workspace import RunFolder

    run, compiled = RunFolder(folder), folder / "pipeline.yaml"
    spec = RunSpec.model_validate_json(run.spec.read_bytes())
    search = (
        SearchSpace.model_validate_json(search_file.read_bytes()) if search_file.exists() else None
    )
    write_text(compiled, compile_pipeline(spec, smoke=smoke, promote=promote, search=search))
    _point_python3_here()
    if server:
        _fork_steps(server, spec)
    if search:
        _allow_parallel_trials(lanes)
    local.init(local.SubprocessRunner(use_venv=False), str(run.path / "kfp"), raise_on_error=False)
    components.load_component_from_file(str(compiled))(run_id=run.id)


def _fork_steps(server: ForkServer, spec: "RunSpec") -> None:
    """Have KFP start steps through `server`. Only those that need TensorFlow wait for it."""
    from kfp.local import subprocess_task_handler

    from tpuline.specs.sections import ModelSpec, TrainSpec
    from tpuline.trainers.cpu_kernels import has_large_batches, wants_onednn

    start_shell = subprocess_task_handler.run_local_subprocess
    waiting = {"train_op", "evaluate_op", "export_op", *["validate_op"] * bool(spec.model.function)}

    def needs_own_kernels(executor_input: str) -> bool:
        """TensorFlow settles on its kernels when it is imported, and training may want others."""
        values = json.loads(executor_input)["inputs"]["parameterValues"]
        model = ModelSpec.model_validate_json(values["model"])
        train = TrainSpec.model_validate_json(values["training"])
        return wants_onednn(has_large_batches(model, train)) != wants_onednn(False)

    def start(full_command: list[str], env_vars: dict[str, str] | None = None) -> int:
        _shell, _options, _script, source, *arguments = full_command
        options = dict(itertools.pairwise(arguments))
        step = options["--function_to_execute"]
        own_kernels = step == "train_op" and needs_own_kernels(options["--executor_input"])
        if own_kernels or not server.is_ready(wait=step in waiting):
            return int(start_shell(full_command, env_vars))
        return server.run(source, arguments)

    subprocess_task_handler.run_local_subprocess = start


def _allow_parallel_trials(count: int) -> None:
    """Have KFP run `count` turns of a loop at once, each with output files of its own.

    It would run two at a time, and give both the same files. It also replaces `print` while a
    task runs, in a way that is not safe with threads.
    """
    from kfp.local import executor_input_utils, logging_utils
    from kfp.local.orchestrator import enhanced_dag_orchestrator

    class Executor(enhanced_dag_orchestrator.ParallelExecutor):  # type: ignore[misc]
        def __init__(self) -> None:
            self.max_workers = self.conservative_max = count

    shared_root, numbers = executor_input_utils.construct_local_task_root, itertools.count()
    executor_input_utils.construct_local_task_root = lambda **names: (
        f"{shared_root(**names)}-{next(numbers)}"
    )
    enhanced_dag_orchestrator.ParallelExecutor = Executor
    logging_utils.indented_print = contextlib.nullcontext


def _point_python3_here() -> None:
    """Make `python3` mean this interpreter, and have KFP leave the word alone.

    KFP replaces `python3` with `sys.executable`, unquoted, throughout a step's shell command and
    its arguments. That breaks an interpreter whose path has a space, and an artifact whose path
    has `python3` in it.
    """
    folder = Path(sys.executable).parent
    sibling = folder / "python3"
    # A virtual environment has its own `python3`, as a link or as a copy. A link to that from
    # outside would start Python without the environment's packages.
    in_venv = sys.prefix != sys.base_prefix
    if not (sibling.exists() and (in_venv or sibling.samefile(sys.executable))):
        folder = Path(tempfile.mkdtemp())
        (folder / "python3").symlink_to(sys.executable)
    os.environ["PATH"] = os.pathsep.join([str(folder), os.environ.get("PATH", os.defpath)])
    sys.executable = "python3"


def _exit_with_parent() -> None:
    """Standard input closes when the parent ends, even by SIGKILL. No step may outlive it."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    execute(Path(sys.argv[1]), "smoke" in sys.argv[2:], "promote" in sys.argv[2:])
