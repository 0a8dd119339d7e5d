"""What `predict` prints and asks."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tpuline.cli.arguments import Runner
from tpuline.cli.terminal import Terminal
from tpuline.pipelines.prediction.job import PredictionJob
from tpuline.pipelines.prediction.output import OutputFile
from tpuline.specs import InvalidInputError, load_spec
from tpuline.specs.costs import replica_hourly
from tpuline.specs.deploy import DeploySpec
from tpuline.specs.predictions import DEFAULT_MIN_SCORE, Prediction
from tpuline.specs.results import EXIT_CODES
from tpuline.specs.tasks import task_spec
from tpuline.specs.vertex_context import VertexContext

_SHOWN_ERRORS = 20


class CloudChampion(NamedTuple):
    vertex: VertexContext
    version: int
    export: str
    machines: DeploySpec


def show(
    terminal: Terminal, results: Sequence[Prediction], task: str, min_score: float | None
) -> int:
    """Print each prediction. Returns the exit status."""
    threshold = DEFAULT_MIN_SCORE if min_score is None else min_score
    for result in results:
        if result.error:
            _show_error(terminal, result)
        elif not terminal.as_json:
            remark = "; unlike the training images" if result.unfamiliar else ""
            terminal.say(task_spec(task).format_prediction(result, threshold) + remark)
            if result.truncated:
                terminal.note(f"{result.input[:40]}... is too long, so only its start was used.")
    terminal.emit({"predictions": [result.model_dump(mode="json") for result in results]})
    return EXIT_CODES["invalid"] if any(result.error for result in results) else 0


def write(terminal: Terminal, results: Iterable[Prediction], file: OutputFile, address: str) -> int:
    """Write the file, and print the first errors. Returns the exit status."""
    allowance = iter(range(_SHOWN_ERRORS))

    def on_error(result: Prediction) -> None:
        if next(allowance, None) is not None:
            _show_error(terminal, result)

    count, errors = file.write(results, on_error)
    failed = f", {errors:,} of them with an error in place of a prediction" if errors else ""
    terminal.say(f"Wrote {count:,} row{'s' * (count != 1)} to {address}{failed}.")
    terminal.emit({"output": address, "rows": count, "errors": errors})
    return EXIT_CODES["invalid"] if errors else 0


def cloud_champion(spec_file: str) -> CloudChampion:
    from tpuline.cli.workspace import open_workspace
    from tpuline.cloud.vertex.registry import open_registry
    from tpuline.pipelines.vertex.deployments import require_champion

    if not spec_file.lower().endswith((".yaml", ".yml", ".json")):
        raise InvalidInputError(f"--on vertex needs the spec in place of {spec_file}. Give that.")
    spec = load_spec(Path(spec_file))
    with open_workspace(spec, Runner.vertex) as workspace:
        assert workspace.vertex
        number = require_champion(workspace)
        export = open_registry(workspace).address(number)
        return CloudChampion(workspace.vertex, number, export, spec.deploy or DeploySpec())


def predict_on_vertex(
    terminal: Terminal, job: PredictionJob, champion: CloudChampion, yes: bool
) -> Iterator[Prediction]:
    from tpuline.pipelines.vertex.batch_prediction import BatchPrediction

    vertex, version, _, machines = champion
    with (
        tempfile.TemporaryDirectory(prefix="tpuline-") as scratch,
        closing(BatchPrediction(job, Path(scratch), terminal.progress)) as batch,
    ):
        price = replica_hourly(vertex.cloud, machines).times(machines.most_replicas)
        terminal.say(
            f"Version {version} will predict {batch.instances:,} inputs on "
            f"{machines.most_replicas} x {machines.machine}, at {price} an hour. A job may take "
            "40 minutes to start."
        )
        if batch.instances and not yes:
            terminal.confirm(f"Start the job in the project {vertex.project}?")
        yield from batch.run(vertex, version, machines, terminal.notify)


def _show_error(terminal: Terminal, result: Prediction) -> None:
    terminal.error(f"{result.input}: {result.error}. Fix this input, or leave it out.")
