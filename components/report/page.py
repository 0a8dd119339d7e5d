"""The report: one self-contained HTML file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import jinja2

from tpuline.components.report import charts
from tpuline.components.report.outcome import ReportData
from tpuline.specs.comparison import Comparison
from tpuline.specs.errors import Finding, visible
from tpuline.specs.manifests import EvalMetrics
from tpuline.specs.results import format_duration, format_metrics, format_score
from tpuline.specs.tasks import task_spec

_MAX_CLASSES_IN_MATRIX = 30
_MAX_CONFUSIONS = 30
_MAX_FINDINGS_OF_A_KIND = 100


class Bar(NamedTuple):
    name: str
    score: float | None
    highlighted: bool = False


class Interval(NamedTuple):
    """A confidence interval, in per cent of the width of a line whose middle is no difference."""

    test: Comparison
    low: float
    middle: float
    high: float


def render_template(name: str, **values: object) -> str:
    # Escaping keeps file and class names as text.
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=_without_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        metrics=format_metrics, score=format_score, duration=format_duration, count="{:,}".format
    )
    environment.filters["metric_label"] = _metric_label
    environment.tests["kind"] = lambda section, kind: type(section).__name__ == kind
    return environment.get_template(name).render(layout=charts, **values)


def render(data: ReportData) -> str:
    validation = data.evaluation.validation if data.evaluation else None
    confusion = validation.confusion if validation else {}
    confusions = [
        (label, predicted, count)
        for label, row in confusion.items()
        for predicted, count in row.items()
        if predicted != label
    ]
    findings: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(data.findings, key=Finding.rank):
        findings.setdefault((finding.action, finding.kind), []).append(finding)
    return render_template(
        "page.html.jinja",
        data=data,
        result=data.result,
        validation=validation,
        task=task_spec(validation.task).info if validation else None,
        bars=list(_bars(data)),
        metric=validation and _metric(data, validation),
        intervals=list(_intervals(data)),
        changes=data.result.data_changes,
        curves=list(charts.curves(data.trained)) if data.trained else [],
        matrix=confusion if len(confusion) <= _MAX_CLASSES_IN_MATRIX else None,
        confusions=sorted(confusions, key=lambda confusion: -confusion[2])[:_MAX_CONFUSIONS],
        wrong=sum(count for _, _, count in confusions),
        findings=findings,
        max_findings=_MAX_FINDINGS_OF_A_KIND,
        thumbnails={sample.name: sample.jpeg for sample in data.thumbnails},
        lineage=[(label, value) for label, value in _lineage(data) if value],
    )


def _without_controls(value: object) -> object:
    """Markup is left as it is: its text has been through here already."""
    return "\n".join(map(visible, value.split("\n"))) if type(value) is str else value


def _bars(data: ReportData) -> Iterator[Bar]:
    if data.evaluation is None:
        return
    validation, verdict = data.evaluation.validation, data.verdict
    metric = _metric(data, validation)
    test = verdict.comparison if verdict else None
    if test and test.examples:
        yield Bar("This model", test.score, highlighted=True)
        yield Bar(f"Champion, version {test.version}", test.version_score)
    else:
        yield Bar("This model", validation.metrics[metric], highlighted=True)
    if verdict and isinstance(minimum := verdict.limits.get("min"), int | float):
        yield Bar("gate.min", minimum)
    yield Bar(task_spec(validation.task).info.baseline.capitalize(), validation.baseline_of(metric))
    if (validation.chance.get(metric) or 0) > validation.baseline_of(metric):
        yield Bar("A lucky random guess", validation.chance[metric])


def _metric(data: ReportData, validation: EvalMetrics) -> str:
    return data.verdict.metric if data.verdict else next(iter(validation.metrics))


def _metric_label(name: str) -> str:
    """Such as `AP small` for `ap_small`. Two letters at the start are taken for an acronym."""
    return re.sub(r"^[a-z]{2}(?![a-z])", lambda match: match[0].upper(), name).replace("_", " ")


def _intervals(data: ReportData) -> Iterator[Interval]:
    verdict = data.verdict
    tests = [verdict.comparison, verdict.reference_comparison] if verdict else []
    drawn = [test for test in tests if test and test.examples]
    reach = 1.15 * max((abs(end or 0) for t in drawn for end in (t.low, t.high)), default=0) or 1
    for test in drawn:
        places = (
            50 + 50 * (value or 0) / reach for value in (test.low, test.difference, test.high)
        )
        yield Interval(test, *(round(place, 1) for place in places))


def _lineage(data: ReportData) -> Iterator[tuple[str, object]]:
    result, plan, trained = data.result, data.plan, data.trained
    yield "Data", plan and plan.source
    if data.inventory:
        yield "Examples", f"{data.inventory.summary()}; fingerprint {data.inventory.fingerprint}"
    yield "Records", result.records
    if trained:
        recipe = trained.recipe
        yield "Network", recipe.describe_model()
        yield "Initial weights", plan and plan.weights
        start = recipe.warm_start
        yield "Warm start", start and f"from version {start.version}, digest {start.digest}"
        steps = f"{trained.steps:,} steps of {recipe.batch_size:,}"
        rate = f"{recipe.optimizer} at a peak learning rate of {recipe.learning_rate:g}"
        yield "Training", f"{steps}; {rate}; seed {recipe.seed}"
        yield "Hardware", trained.hardware and trained.hardware.summary()
        yield "Model digest", trained.digest
    for metric, signature in result.signatures.items():
        yield f"Signature of {metric}", signature
    yield "Evaluated in run", data.made_by != result.run_id and data.made_by
    yield "Export", result.export
    yield "Endpoint", result.serving()
    yield "Curves", result.training_logs
    yield "All mistakes", result.mistakes
    yield "All suspect labels", result.suspect_labels
    yield "Log", result.log
    yield from data.software.items()
