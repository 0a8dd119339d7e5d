"""Describes a run or a search's trials for Vertex AI Experiments."""

from collections.abc import Iterable, Mapping

from tpuline.cloud.vertex.experiments import ExperimentRun
from tpuline.components.trials import StoredTrial
from tpuline.specs.results import RunPlan, RunResult
from tpuline.specs.settings import flatten
from tpuline.specs.trials import format_value


def tracked_run(result: RunResult, plan: RunPlan | None) -> ExperimentRun:
    params = _params(plan, {"outcome": result.outcome, "version": result.version})
    test = {f"test_{name}": score for name, score in (result.test_metrics or {}).items()}
    failed = result.outcome in ("failed", "invalid")
    return ExperimentRun(result.run_id, params, result.metrics | test, failed)


def tracked_trials(result: RunResult, trials: Iterable[StoredTrial]) -> list[ExperimentRun]:
    """A trial's metrics are named apart, since they are not from the validation split."""
    return [
        ExperimentRun(
            run.id,
            _params(
                run.plan(), {**trial.overrides, "search": result.run_id, "trial": trial.number}
            ),
            {f"tune_{name}": score for name, score in trial.metrics.items()},
            trial.status != "scored",
        )
        for run, _, trial, _ in trials
    ]


def _params(plan: RunPlan | None, more: Mapping[str, object]) -> dict[str, str | float]:
    """Experiments take only text and numbers."""
    recipe = flatten(plan.recipe.model_dump(mode="json")) if plan and plan.recipe else {}
    data = {"data": plan.source, "records": plan.records_key} if plan else {}
    return {
        key: value if type(value) in (int, float, str) else format_value(value)
        for key, value in {**recipe, **data, **more}.items()
        if value not in (None, "")
    }
