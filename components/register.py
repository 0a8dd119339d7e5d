"""Puts an export that passed the gate into the registry, as its champion."""

from pathlib import Path

from kfp.dsl import Input, Metrics, Model, Output

from tpuline.cloud.vertex.registry import open_registry
from tpuline.components.context import StepContext, step_context
from tpuline.components.downloads import download_records
from tpuline.components.gate import gate
from tpuline.components.wrapping import component
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Evaluation, Export, Verdict, Version
from tpuline.specs.progress import Notice, Notify, logged
from tpuline.specs.run import GateSpec
from tpuline.storage.manifests import read_manifest
from tpuline.storage.registry import ChampionChangedError
from tpuline.storage.workspace import EVALUATION_FILE, Workspace


class _NotPassedError(TpulineError):
    """The verdict is a rejection."""


def register(
    exported: Path,
    verdict: Verdict,
    output: str | Path | Workspace,
    run_id: str,
    run_key: str = "",
    notify: Notify = logged,
) -> Version:
    """Make the export the champion. Safe to repeat. Later runs with `run_key` are unchanged."""
    if verdict.model_digest != read_manifest(exported, Export).model_digest:
        raise TpulineError(f"The verdict is for another model. Run the gate on {exported}.")
    if not verdict.passed:
        raise _NotPassedError(f"{exported} did not pass the gate: {verdict.reason}")
    return open_registry(output, notify).register(exported, run_id, run_key, verdict)


def run_task(output: str, run_id: str, exported: Model, verdict: Metrics, champion: Model) -> None:
    with step_context("register", output, run_id) as step:
        plan = step.run.plan()
        folder = step.store.download(step.folder(exported), None, step.progress)
        decision, key = step.store.read(step.folder(verdict), Verdict), plan.key if plan else ""
        while True:
            try:
                version = register(folder, decision, step.workspace, step.run.id, key, step.notify)
                break
            except (ChampionChangedError, _NotPassedError) as error:
                step.on_register_refused(error)
            if not decision.passed:
                step.record("done", "not registered: another run's model became the champion first")
                return
            decision = _gate_again(step, folder, decision)
        champion.uri = step.registry().address(version.number)
        champion.metadata["version"] = version.number
        summary = f"version {version.number} is the champion"
        step.record("done", "in the smoke test's registry" if plan and plan.rehearsal else summary)


def _gate_again(step: StepContext, exported: Path, earlier: Verdict) -> Verdict:
    step.notify(Notice("The champion changed after the gate had run, so the gate runs again."))
    key = read_manifest(exported, Evaluation, EVALUATION_FILE).records_key
    records = download_records(step.store, step.workspace.records(key), step.progress, "validation")
    limits = GateSpec.model_validate(earlier.limits)
    verdict = gate(exported, records, limits, step.workspace, step.progress)
    step.store.write(step.run.verdict, verdict)
    return verdict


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
