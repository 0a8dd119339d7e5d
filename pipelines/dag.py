"""The pipelines.

A run:     validate - changed? - convert - train - evaluate - export - gate - passed? - register
           and on Vertex AI, deploy: after register, or if nothing has changed
A search:  validate - convert - for each trial: suggest - train - evaluate
On any exit of either: report
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kfp import dsl

from tpuline.components import train_on_vertex
from tpuline.components.convert import convert_op
from tpuline.components.deploy import deploy_op
from tpuline.components.evaluate import evaluate_op
from tpuline.components.export import export_op
from tpuline.components.gate import gate_op
from tpuline.components.register import register_op
from tpuline.components.report import report_op
from tpuline.components.suggest import suggest_op
from tpuline.components.train import train_op
from tpuline.components.validate import validate_op
from tpuline.components.wrapping import RUN_NAME, encode
from tpuline.specs.budget import DEFAULT_CORES, GB_A_CORE
from tpuline.specs.fields import slug
from tpuline.specs.retention import Retention
from tpuline.specs.run import RunSpec
from tpuline.specs.search_space import SearchSpace
from tpuline.specs.vertex_context import VertexContext

_RETRIES = 2
_START = "_KFP_RUNTIME=true python3"


def build_pipeline(
    spec: RunSpec,
    *,
    smoke: bool = False,
    vertex: VertexContext | None = None,
    promote: bool = True,
    search: SearchSpace | None = None,
) -> Any:
    """The KFP pipeline of `spec`. Its one parameter, `run_id`, defaults to the job's id.

    `smoke` is for a spec from `prepare_smoke_test`: later steps get a sample of the data. With a
    `vertex` it is for Vertex AI, and has no parameter. Without `promote` it ends after the gate.
    With a `search` it runs that search's trials.
    """

    def steps(run_id: str) -> None:
        graph = _Graph(spec, vertex, run_id)
        with dsl.ExitHandler(graph.report(), name="run"):
            if search:
                graph.search(search)
            else:
                graph.run(smoke, promote)

    def anywhere(run_id: str = dsl.PIPELINE_JOB_ID_PLACEHOLDER) -> None:
        steps(run_id)

    def on_vertex() -> None:
        steps(RUN_NAME)

    name = vertex.id if vertex else slug(spec.name)
    return dsl.pipeline(
        on_vertex if vertex else anywhere, name=name, description=f"tpuline {spec.task}"
    )


@dataclass(frozen=True)
class _Graph:
    """Adds steps to the pipeline that is being defined."""

    spec: RunSpec
    vertex: VertexContext | None
    run_id: str

    def report(self) -> Any:
        notify = {"notify": encode(self.spec.notify)} if self.spec.notify else {}
        keep = {"keep": encode(Retention.of(self.spec))} if self.spec.keep else {}
        return self._add(report_op, name=encode(self.spec.name), **notify, **keep)

    def run(self, smoke: bool, promote: bool) -> None:
        validate = self._validate(smoke=smoke, promote=promote)
        deploy = self.spec.deploy if self.vertex and promote else None
        with _if(validate, "changed"):
            records = self._convert(validate)
            trained, metrics = self._train(
                records, encode(self.spec.model), encode(self.spec.train)
            )
            formats = {"settings": encode(self.spec.export)} if self.spec.export.formats else {}
            export = self._add(
                export_op, trained=trained, metrics=metrics, records=records, **formats
            )
            exported = export.outputs["exported"]
            gate = self._add(
                gate_op, limits=encode(self.spec.gate), exported=exported, records=records
            )
            if promote:
                with _if(gate, "passed"):
                    verdict = gate.outputs["verdict"]
                    registered = self._add(register_op, exported=exported, verdict=verdict).outputs
                    if deploy:
                        self._add(deploy_op, settings=encode(deploy), **registered)
        if deploy:
            with _if(validate, "unchanged", False):
                self._add(deploy_op, settings=encode(deploy))

    def search(self, space: SearchSpace) -> None:
        records = self._convert(self._validate(search=encode(space)))
        numbers = list(range(1, space.count() + 1))
        with dsl.ParallelFor(numbers, name="trials", parallelism=space.parallel) as number:
            suggest = self._add(suggest_op, search=encode(space), number=number, records=records)
            with _if(suggest, "new"):
                chosen = suggest.outputs
                trial = {"run_id": chosen["trial_id"], "output": chosen["trial_output"]}
                self._train(records, chosen["model"], chosen["training"], **trial)

    def _validate(self, **options: Any) -> Any:
        # Locally the spec has the output, which may be a relative path.
        output = {} if self.vertex else {"output": ""}
        return self._add(validate_op, spec=encode(self.spec), **output, **options)

    def _convert(self, validate: Any) -> Any:
        inventory = validate.outputs["inventory"]
        return self._add(convert_op, data=encode(self.spec.data), inventory=inventory).outputs[
            "records"
        ]

    def _train(self, records: Any, model: Any, training: Any, **trial: Any) -> tuple[Any, Any]:
        """Train and evaluate. Returns the model and its metrics."""
        shared = {"records": records, "training": training, **trial}
        op = train_on_vertex.train_op if self.vertex else train_op
        trained = self._add(op, model=model, planned=True, **shared).outputs["trained"]
        return trained, self._add(evaluate_op, trained=trained, **shared).outputs["metrics"]

    def _add(self, op: Callable[..., Any], **arguments: Any) -> Any:
        shared = {"run_id": self.run_id, "output": encode(self.vertex or self.spec.output)}
        # KFP's cache looks at arguments and never at content, so it would miss a changed file
        # under the same path. The steps reuse their work by content instead.
        task = op(**shared | arguments).set_caching_options(False)
        step = task.name.removesuffix("-op")
        return _configure_for_vertex(task, step, self.vertex) if self.vertex else task


def _if(task: Any, name: str, value: bool = True) -> Any:
    return dsl.If(task.outputs["Output"] == value, name=name)


def _configure_for_vertex(task: Any, step: str, vertex: VertexContext) -> Any:
    # KFP starts a step from a shell, which as a container's first process swallows SIGTERM.
    container = task.container_spec
    container.command = [
        part.replace(_START, f"exec env {_START}", 1) for part in container.command
    ]
    task.set_container_image(vertex.cloud.images.steps)
    if (cores := vertex.step_cores.get(step, DEFAULT_CORES)) != DEFAULT_CORES:
        task.set_cpu_limit(str(cores)).set_memory_limit(f"{cores * GB_A_CORE}G")
    return task if step == "report" else task.set_retry(_RETRIES, "30s")
