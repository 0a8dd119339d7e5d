"""Puts an export that passed the gate into the registry, as its champion."""

from pathlib import Path

from kfp.dsl import Input, Metrics, Model, Output

from tpuline.cloud import storage
from tpuline.cloud.registry import Registry
from tpuline.components.journal import recorded
from tpuline.components.wrapping import component
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Export, Verdict, Version


def register(
    exported: Path, verdict: Verdict, output: str | Path, run_id: str, run_key: str = ""
) -> Version:
    """Safe to repeat. A later run whose plan has `run_key` ends as unchanged."""
    if verdict.model_digest != storage.read_manifest(exported, Export).model_digest:
        raise TpulineError(f"The verdict is about another model than {exported}. Gate that one.")
    if not verdict.passed:
        raise TpulineError(f"{exported} did not pass the gate: {verdict.reason}")
    return Registry(output).register(exported, run_id, run_key, verdict)


def run_task(output: str, run_id: str, exported: Model, verdict: Metrics, champion: Model) -> None:
    with recorded("register", output, run_id) as step:
        plan = step.run.plan()
        decision = storage.read_manifest(Path(verdict.path), Verdict)
        version = register(
            Path(exported.path), decision, step.output, run_id, plan.key if plan else ""
        )
        champion.uri = str(Registry(step.output).folder(version.number))
        champion.metadata["version"] = version.number
        standing = f"version {version.number} is the champion"
        step.record("done", "into a registry of its own" if plan and plan.rehearsal else standing)


@component
def register_op(
    output: str,
    run_id: str,
    exported: Input[Model],
    verdict: Input[Metrics],
    champion: Output[Model],
) -> None:
    """Add the export to the registry, and make it the champion."""
    from tpuline.components.register import run_task

    run_task(output, run_id, exported, verdict, champion)
