"""What a run records about itself."""

import datetime
from typing import Literal

from tpuline.specs.changes import DataChanges
from tpuline.specs.comparison import Comparison, Drift
from tpuline.specs.costs import CostRange
from tpuline.specs.deploy import EndpointStatus
from tpuline.specs.errors import Finding
from tpuline.specs.export import FormatFile
from tpuline.specs.fields import FrozenModel, Manifest
from tpuline.specs.manifests import Hardware, Metrics
from tpuline.specs.recipe import TaskRecipe
from tpuline.specs.tasks import task_names, task_spec
from tpuline.specs.trials import SearchPlan, Trial

STEPS = ("validate", "convert", "train", "evaluate", "export", "gate", "register", "deploy")

Outcome = Literal[
    "promoted",
    "unchanged",
    "evaluated",
    "tuned",
    "rehearsed",
    "submitted",
    "assisted",
    "failed",
    "invalid",
    "rejected",
]
EXIT_CODES: dict[Outcome, int] = {
    "promoted": 0,
    "unchanged": 0,
    "evaluated": 0,
    "tuned": 0,
    "rehearsed": 0,
    "submitted": 0,
    "assisted": 0,
    "failed": 1,
    "invalid": 2,
    "rejected": 3,
}
StepStatus = Literal["running", "done", "reused", "skipped", "failed", "invalid"]
CANCELLED = "Cancelled. Run again, and training resumes from its last checkpoint."
# How long a training that is told to stop may take to save a checkpoint.
SAVING_SECONDS = 120


def format_time(seconds: float) -> str:
    """Seconds since the epoch as ISO 8601 in UTC, to the second."""
    return datetime.datetime.fromtimestamp(int(seconds), datetime.UTC).isoformat()


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_score(score: float | None) -> str:
    return "NaN" if score is None else f"{score:.4f}"


def format_metrics(metrics: Metrics) -> str:
    infos = [task_spec(task).info for task in task_names()]
    hidden = {(name, info.best) for info in infos for name in info.hidden_when_perfect}
    shown = (item for item in metrics.items() if item not in hidden)
    return ", ".join(f"{name} {format_score(score)}" for name, score in shown)


def format_evaluation(metrics: Metrics, evaluated: int, task: str | None) -> str:
    unit = task_spec(task).info.unit if task else "examples"
    return f"{format_metrics(metrics)} on {evaluated:,} {unit}"


def describe_format(file: FormatFile) -> str:
    scores = f" scores {format_metrics(file.metrics)}" if file.metrics else " matches it too"
    return f"{file.name} ({file.bytes / 1e6:,.1f} MB){scores}"


class RunPlan(Manifest):
    """What `validate` decided about a run."""

    key: str
    """Changes with the data, the weights, and any setting that could change the outcome."""
    records_key: str
    model_key: str | None = None
    champion: int | None
    same_as_version: int | None = None
    same_as_rejected_run: str | None = None
    blocked: str | None = None
    """Why the data's changes stop the run."""
    rehearsal: bool = False
    """True for a smoke test."""
    promote: bool = True
    deploy: bool = False
    source: str = ""
    weights: str | None = None
    recipe: TaskRecipe | None = None
    """The resolved settings that the train step follows."""
    search: SearchPlan | None = None

    @property
    def changed(self) -> bool:
        """True if there is a model to train."""
        return not (self.same_as_version or self.same_as_rejected_run or self.blocked)


class StepSummary(FrozenModel):
    name: str
    status: StepStatus
    seconds: float = 0.0
    summary: str = ""
    """What the step did or, if it failed, why."""
    notices: tuple[str, ...] = ()
    """What it told the user while it ran."""


class StepRecord(StepSummary, Manifest):
    started: float
    findings: tuple[Finding, ...] = ()
    process: int | None = None


class Delivery(FrozenModel):
    channel: Literal["email", "webhook"]
    sent: bool
    detail: str = ""


class RunResult(Manifest):
    """The outcome of one run; `tpuline run --json` prints it."""

    run_id: str
    name: str
    outcome: Outcome
    reason: str
    started: str
    seconds: float
    metrics: Metrics = {}
    test_metrics: Metrics | None = None
    baseline: float | None = None
    evaluated: int = 0
    comparison: Comparison | None = None
    data_changes: DataChanges | None = None
    drift: Drift | None = None
    task: str | None = None
    """Known once a model has been evaluated."""
    signatures: dict[str, str] = {}
    steps: int = 0
    """The training steps behind the model, whichever run took them."""
    warm_start: int | None = None
    """The version whose weights those steps started from."""
    hardware: Hardware | None = None
    input_wait: float | None = None
    version: int | None = None
    endpoint: str | None = None
    traffic: dict[int, int] = {}
    """The percentage of the endpoint's requests that each version takes, after the run."""
    records: str | None = None
    export: str | None = None
    formats: tuple[FormatFile, ...] = ()
    """The files beside the SavedModel."""
    report: str
    log: str | None = None
    training_logs: str | None = None
    mistakes: str | None = None
    suspect_labels: str | None = None
    console: str | None = None
    cost_usd: CostRange | None = None
    notifications: tuple[Delivery, ...] = ()
    timeline: tuple[StepSummary, ...]
    notices: tuple[str, ...] = ()
    """What cleaning and tracking had to say, after the outcome was known."""
    trials: tuple[Trial, ...] = ()
    best: Trial | None = None

    def serving(self) -> str | None:
        status = EndpointStatus(traffic=self.traffic).summary()
        return self.endpoint and f"{self.endpoint}: {status}"

    def scores(self) -> str:
        return format_evaluation(self.metrics, self.evaluated, self.task)
