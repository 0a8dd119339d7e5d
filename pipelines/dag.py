"""The pipeline.

validate - changed? - convert - train - evaluate - export - gate - passed? - register
on any exit: report
"""

from typing import Any

from kfp import dsl

from tpuline.components.convert import convert_op
from tpuline.components.evaluate import evaluate_op
from tpuline.components.export import export_op
from tpuline.components.gate import gate_op
from tpuline.components.register import register_op
from tpuline.components.report import report_op
from tpuline.components.train import train_op
from tpuline.components.validate import validate_op
from tpuline.components.wrapping import encode
from tpuline.specs.fields import slug
from tpuline.specs.run import RunSpec


def build_pipeline(spec: RunSpec, *, smoke: bool = False) -> Any:
    """The KFP pipeline of `spec`. Its one parameter, `run_id`, defaults to the job's id.

    `smoke` is for a spec from `prepare_rehearsal`: later steps get a sample of the data.
    """

    def pipeline(run_id: str = dsl.PIPELINE_JOB_ID_PLACEHOLDER) -> None:
        def add(op: Any, **arguments: Any) -> Any:
            # KFP's cache looks at arguments and never at content, so it would miss a changed
            # file under the same path. The steps reuse their work by content instead.
            return op(run_id=run_id, **arguments).set_caching_options(False)

        output = encode(spec.output)
        training = encode(spec.train)
        with dsl.ExitHandler(add(report_op, name=encode(spec.name), output=output), name="run"):
            validate = add(validate_op, spec=encode(spec), smoke=smoke)
            with dsl.If(validate.outputs["Output"] == True, name="changed"):  # noqa: E712
                records = add(
                    convert_op,
                    data=encode(spec.data),
                    output=output,
                    inventory=validate.outputs["inventory"],
                ).outputs["records"]
                shared = {"output": output, "records": records}
                trained = add(
                    train_op, model=encode(spec.model), training=training, **shared
                ).outputs["trained"]
                evaluate = add(evaluate_op, training=training, trained=trained, **shared)
                exported = add(
                    export_op, trained=trained, metrics=evaluate.outputs["metrics"], **shared
                ).outputs["exported"]
                gate = add(gate_op, limits=encode(spec.gate), exported=exported, **shared)
                with dsl.If(gate.outputs["Output"] == True, name="passed"):  # noqa: E712
                    verdict = gate.outputs["verdict"]
                    add(register_op, output=output, exported=exported, verdict=verdict)

    return dsl.pipeline(pipeline, name=slug(spec.name), description=f"tpuline {spec.task}")
