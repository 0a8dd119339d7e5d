"""What a run records about itself."""

from typing import Literal

from tpuline.specs.errors import Finding
from tpuline.specs.manifests import Manifest, Metrics, Part

STEPS = ("validate", "convert", "train", "evaluate", "export", "gate", "register")

Outcome = Literal["promoted", "unchanged", "failed", "invalid", "rejected"]
EXIT_CODES: dict[Outcome, int] = {
    "promoted": 0,
    "unchanged": 0,
    "failed": 1,
    "invalid": 2,
    "rejected": 3,
}
StepStatus = Literal["running", "done", "reused", "skipped", "failed", "invalid"]
INTERRUPTED = "Interrupted. Run the same command again; training resumes from its last checkpoint."


def format_score(score: float | None) -> str:
    return "NaN" if score is None else f"{score:.4f}"


def format_metrics(metrics: Metrics) -> str:
    return ", ".join(f"{name} {format_score(score)}" for name, score in metrics.items())


class RunPlan(Manifest):
    """What `validate` decided about a run."""

    key: str
    """Changes with the data, the weights, and any setting that could change the outcome."""
    records_key: str
    champion: int | None
    same_as_version: int | None = None
    same_as_rejected_run: str | None = None

    @property
    def changed(self) -> bool:
        return self.same_as_version is None and self.same_as_rejected_run is None


class StepSummary(Part):
    name: str
    status: StepStatus
    seconds: float = 0.0
    summary: str = ""
    """What the step did or, if it failed, why."""


class StepRecord(StepSummary, Manifest):
    started: float
    findings: tuple[Finding, ...] = ()


class RunResult(Manifest):
    """The outcome of one run; `tpuline run --json` prints it."""

    run_id: str
    name: str
    outcome: Outcome
    reason: str
    started: str
    seconds: float
    metrics: Metrics = {}  # noqa: RUF012 (pydantic copies defaults)
    test_metrics: Metrics | None = None
    baseline: float | None = None
    evaluated: int = 0
    steps: int = 0
    """The training steps behind the model, whichever run took them."""
    version: int | None = None
    records: str | None = None
    export: str | None = None
    report: str
    log: str | None = None
    timeline: tuple[StepSummary, ...]
