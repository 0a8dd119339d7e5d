"""Lays out curves and scores for a page's SVG, which needs no script and no font."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tpuline.specs.manifests import TrainedModel
from tpuline.specs.trials import SearchPlan, Trial, format_value
from tpuline.specs.tune import Range

WIDTH, HEIGHT = 360, 210
LEFT, RIGHT, TOP, BOTTOM = 52, 344, 10, 184
_MAX_POINTS = 400
# How many fit side by side under a chart.
_LABEL_CHARACTERS = 48

Points = Sequence[tuple[float, float]]
# From a value to its position on an axis.
Scale = Callable[[float], float]


class AxisLabel(NamedTuple):
    position: float
    text: str


class Line(NamedTuple):
    name: str
    points: Points


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    x_labels: list[AxisLabel]
    y_labels: list[AxisLabel]
    kept: float | None
    """The x position of the step whose weights were kept."""


def curves(trained: TrainedModel) -> Iterator[Chart]:
    def validation(name: str) -> Points:
        pairs = ((point.step, point.metrics.get(name)) for point in trained.scores)
        return [(step, value) for step, value in pairs if value is not None]

    names = [
        name for name in (trained.scores[0].metrics if trained.scores else ()) if name != "loss"
    ]
    rates = [(p.step, p.learning_rate) for p in trained.history if p.learning_rate is not None]
    charts: dict[str, dict[str, Points]] = {
        "Loss": {
            "training": [(p.step, p.loss) for p in trained.history],
            "validation": validation("loss"),
        },
        "Validation metrics": {name: validation(name) for name in names[:2]},
        "Learning rate": {"rate": rates},
    }
    for title, series in charts.items():
        if drawn := {name: points for name, points in series.items() if points}:
            yield _chart(title, drawn, trained.best_step)


def score_plots(
    search: SearchPlan, trials: Sequence[tuple[Mapping[str, float], Trial]], best: Trial | None
) -> Iterator[Chart]:
    """For each key, the trials' scores against its values. `trials` come with their points."""
    scored = [
        (point, trial, trial.metrics[search.metric] or 0)
        for point, trial in trials
        if trial.metrics
    ]
    if not scored:
        return
    y, y_labels = _y_axis([score for _, _, score in scored])
    for key, values in search.dimensions.items():
        x, x_labels = _key_axis(values)
        dots = {trial.number: (x(point[key]), y(score)) for point, trial, score in scored}
        first = dots.pop(best.number) if best else ()
        lines = [Line("trials", list(dots.values())), Line("best", [first] if first else [])]
        yield Chart(key, lines, x_labels, y_labels, None)


def _key_axis(values: Range | tuple[Any, ...]) -> tuple[Scale, list[AxisLabel]]:
    if not isinstance(values, Range):
        x, room = _scale(-0.5, len(values) - 0.5, LEFT, RIGHT), _LABEL_CHARACTERS // len(values)
        names = map(format_value, values)
        short = (
            name if len(name) <= room else f"\u2026{name[len(name) - room + 1 :]}" for name in names
        )
        return x, [AxisLabel(x(position), name) for position, name in enumerate(short)]
    low, high = values.low, values.high
    if not values.log:
        x = _scale(low, high, LEFT, RIGHT)
        return x, [AxisLabel(x(mark), f"{mark:.3g}") for mark in (low, (low + high) / 2, high)]
    logs = _scale(math.log(low), math.log(high), LEFT, RIGHT)
    marks = (low * (high / low) ** (n / 3) for n in range(4))
    return lambda value: logs(math.log(value)), [
        AxisLabel(logs(math.log(m)), f"{m:.3g}") for m in marks
    ]


def _scale(low: float, high: float, start: float, end: float) -> Scale:
    return lambda value: round(start + (end - start) * (value - low) / (high - low), 1)


def _y_axis(values: Sequence[float]) -> tuple[Scale, list[AxisLabel]]:
    marks = _round_numbers(min(values), max(values))
    y = _scale(marks[0], marks[-1], BOTTOM, TOP)
    return y, [AxisLabel(y(mark), f"{mark:.4g}") for mark in marks]


def _chart(title: str, series: dict[str, Points], kept: int | None) -> Chart:
    all_points = [point for points in series.values() for point in points]
    last = max(step for step, _ in all_points)
    steps = [step for step in _round_numbers(0, last, min_gap=1) if step <= last]
    x, (y, y_labels) = _scale(0, last, LEFT, RIGHT), _y_axis([value for _, value in all_points])
    lines = []
    for name, points in series.items():
        thinned = [*points[: -1 : math.ceil(len(points) / _MAX_POINTS)], points[-1]]
        lines.append(Line(name, [(x(step), y(value)) for step, value in thinned]))
    x_labels = [AxisLabel(x(step), f"{step:,.0f}") for step in steps]
    return Chart(title, lines, x_labels, y_labels, x(kept) if kept else None)


def _round_numbers(low: float, high: float, min_gap: float = 0) -> list[float]:
    """Two to six round, evenly spaced numbers that span `low` to `high`."""
    span = max(high - low, abs(high) / 100) or 1
    power = 10.0 ** math.floor(math.log10(span / 4))
    gap = max(min_gap, next(n * power for n in (1, 2, 5, 10) if n * power >= span / 4))
    first = math.floor(low / gap + 1e-9)
    return [n * gap for n in range(first, max(first + 1, math.ceil(high / gap - 1e-9)) + 1)]
