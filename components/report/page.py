"""The report: one HTML file that needs nothing else."""

from collections.abc import Sequence
from importlib import resources

import jinja2

from tpuline.specs.errors import Finding
from tpuline.specs.manifests import Evaluation
from tpuline.specs.results import RunResult, format_score

_MOST_CLASSES_IN_MATRIX = 30
_MOST_CONFUSIONS = 30
_MOST_FINDINGS = 500


def render(result: RunResult, evaluation: Evaluation | None, findings: Sequence[Finding]) -> str:
    # Escaping keeps file and class names as text.
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["score"] = format_score
    source = (resources.files(__package__) / "page.html.jinja").read_text("utf-8")
    confusion = evaluation.validation.confusion if evaluation else {}
    mistakes = [
        (truth, answer, count)
        for truth, row in confusion.items()
        for answer, count in row.items()
        if answer != truth
    ]
    return environment.from_string(source).render(
        result=result,
        scores=evaluation.validation if evaluation else None,
        matrix=confusion if len(confusion) <= _MOST_CLASSES_IN_MATRIX else None,
        mistakes=sorted(mistakes, key=lambda mistake: -mistake[2])[:_MOST_CONFUSIONS],
        findings=sorted(findings, key=Finding.rank)[:_MOST_FINDINGS],
        finding_count=len(findings),
    )
