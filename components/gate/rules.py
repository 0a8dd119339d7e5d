"""The gate's rules. They compare results and run no model. See docs/retraining.md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tpuline.components.gate.paired_test import paired_test
from tpuline.specs.comparison import Comparison, Drift
from tpuline.specs.errors import join_some
from tpuline.specs.manifests import EvalMetrics
from tpuline.specs.results import format_score
from tpuline.specs.run import GateSpec
from tpuline.specs.tasks import task_spec
from tpuline.trainers.example_results import ExampleResults

# Scores are ratios of counts, so a drop of exactly `max_drop` must not fail by rounding.
_ROUNDING = 1e-9
_MIN_EXAMPLES, _MAX_EXCLUDED_SHARE = 30, 0.25
# A loss confined to a few groups is never significant by group. From this size on, it is also
# tested by example.
_LARGE_DROP = 0.05
# A class or a metric has collapsed when it keeps at most this share of its score.
_COLLAPSED = 0.5
# An equally good model may lose this share of a class's right answers, and win others. A loss
# counts as a collapse when it is less likely than `_SIGNIFICANCE`, shared among the classes.
_USUAL_LOSS, _SIGNIFICANCE = 0.2, 0.01
# Losing this many right answers and keeping none is a collapse among any number of classes.
_ALL_LOST = 5


class Rival(NamedTuple):
    """A registered model, evaluated on today's validation examples."""

    version: int
    scores: EvalMetrics
    results: ExampleResults
    trained_on: np.ndarray
    """True for the examples that it was trained on, and for copies of training images."""
    lacks: frozenset[str] = frozenset()
    """The classes in today's data that the model does not have."""
    drift: Drift | None = None


class Decision(NamedTuple):
    passed: bool
    reason: str
    comparison: Comparison | None = None
    reference_comparison: Comparison | None = None
    reference: int | None = None
    drift: Drift | None = None


def below_floor(scores: EvalMetrics, metric: str, limits: GateSpec) -> str | None:
    """Why the model is too weak to ship whatever the champion does, or None."""
    score = scores.metrics[metric]
    if score is None:
        return f"{metric} is NaN: the model's outputs are not numbers. Lower train.learning_rate."
    summary = f"{metric} {format_score(score)}"
    if limits.min is not None:
        return (
            f"{summary} is below gate.min, {limits.min:g}."
            if score < limits.min - _ROUNDING
            else None
        )
    floors = {
        task_spec(scores.task).info.baseline: scores.baseline_of(metric),
        "a lucky random guess": scores.chance.get(metric) or 0,
    }
    for name, floor in floors.items():
        if score <= floor + _ROUNDING:
            return (
                f"{summary} is no better than {name} ({format_score(floor)}). Check the labels, "
                "and train for longer or on more data; or set gate.min to the lowest score to ship."
            )
    return None


@dataclass(frozen=True)
class Challenger:
    """The new model, and the limits that it has to meet."""

    metric: str
    limits: GateSpec
    scores: EvalMetrics
    results: ExampleResults
    groups: np.ndarray

    def decide(self, champion: Rival, load_reference: Callable[[], Rival | None]) -> Decision:
        """The champion's reference is loaded only if the model passes against the champion."""
        first = self._against(champion, f"the champion, version {champion.version}")
        if not first.passed or self.limits.max_drop is not None or not first.comparison:
            return first
        reference = load_reference()
        second = reference and self._against(reference, f"version {reference.version}")
        if not second or not second.comparison or _too_few(second.comparison):
            return first._replace(reference=None if first.comparison.better else champion.version)
        first = first._replace(reference_comparison=second.comparison)
        if not second.passed:
            reason = f"Small losses have added up since an earlier champion: {second.reason}"
            return first._replace(passed=False, reason=reason)
        return first._replace(
            reference=None if second.comparison.better else second.comparison.version
        )

    def _against(self, rival: Rival, name: str) -> Decision:
        task, max_drop = task_spec(self.scores.task).info, self.limits.max_drop
        if rival.scores.metrics.get(self.metric) is None:
            summary = f"{self.metric} {format_score(self.scores.metrics[self.metric])}"
            return Decision(
                True, f"{summary}; {name}, gives no {self.metric} on the same {task.unit}."
            )
        test = self._test(self.metric, rival)
        if _too_few(test):
            reason = (
                f"Too few {task.unit} for a fair comparison: {name}, was trained on "
                f"{test.excluded:,} of the {test.excluded + test.examples:,} that are held out, "
                f"which leaves {test.examples:,}, and {_MIN_EXAMPLES} are needed."
            )
            if self._allows(task.best):
                return Decision(True, f"{reason} But gate.max_drop allows any drop.", test)
            advice = "Restore the earlier split, hold out new data, or `tpuline promote` this run."
            return Decision(False, f"{reason} {advice}", test)
        passed, ruling = _pass_and_reason(test, max_drop)
        reason = (
            f"{self.metric} {format_score(test.score)} against {format_score(test.version_score)} "
            f"for {name}, on the same {test.examples:,} {task.unit}: {ruling}. {test.details()}"
        )
        losses = [*self._collapsed_classes(rival), *self._collapsed_metrics(rival)]
        if passed and max_drop is None:
            losses += [*self._loss_within_groups(rival, test), *self._loss_on_known_classes(rival)]
        if losses:
            return Decision(False, f"{join_some(losses, 3)}. Overall, {reason}", test)
        return Decision(passed, reason, test)

    def _loss_within_groups(self, rival: Rival, test: Comparison) -> Iterator[str]:
        if test.groups and (test.difference or 0) <= -_LARGE_DROP:
            by_example = replace(self, groups=np.zeros_like(self.groups))._test(self.metric, rival)
            if by_example.worse:
                yield "The loss lies in a few groups, but is too large to be chance"

    def _loss_on_known_classes(self, rival: Rival) -> Iterator[str]:
        """The rival is wrong on every example of a new class, which could hide such a loss."""
        if not rival.lacks:
            return
        known = self.results.by_class(~rival.trained_on).keys() - rival.lacks
        (new, counted), (old, _) = self.results.among(known), rival.results.among(known)
        excluded = rival.trained_on | ~counted
        test = paired_test(self.metric, new, old, rival.version, excluded, self.groups)
        if test.worse:
            yield (
                f"On the classes that version {rival.version} has too, {self.metric} fell from "
                f"{format_score(test.version_score)} to {format_score(test.score)}"
            )

    def _test(self, metric: str, rival: Rival) -> Comparison:
        return paired_test(
            metric, self.results, rival.results, rival.version, rival.trained_on, self.groups
        )

    def _allows(self, drop: float) -> bool:
        return self.limits.max_drop is not None and drop <= self.limits.max_drop + _ROUNDING

    def _collapsed_classes(self, rival: Rival) -> Iterator[str]:
        kept = ~rival.trained_on
        new, old = self.results.by_class(kept), rival.results.by_class(kept)
        for name, (before, total) in old.items():
            now = new[name].right
            if before and now <= _COLLAPSED * before and not self._allows((before - now) / total):
                from scipy.special import bdtrc  # The binomial distribution's upper tail.

                p_value = bdtrc(before - now - 1, before, _USUAL_LOSS)
                if p_value < _SIGNIFICANCE / len(old) or (not now and before >= _ALL_LOST):
                    counts = f"from {before:,} to {now:,} right of {total:,}"
                    yield f"The class '{name}' collapsed {counts}"

    def _collapsed_metrics(self, rival: Rival) -> Iterator[str]:
        kept = ~rival.trained_on
        for name in self.scores.metrics:
            if name == self.metric or rival.scores.metrics.get(name) is None:
                continue
            now, before = self.results.metric(name, kept), rival.results.metric(name, kept)
            halved = now <= _COLLAPSED * before and not self._allows(before - now)
            if halved and self._test(name, rival).worse:
                yield f"{name} collapsed from {format_score(before)} to {format_score(now)}"


def _too_few(test: Comparison) -> bool:
    """True if exclusions left too few examples. A split that is simply small is still used."""
    many_excluded = test.excluded >= _MAX_EXCLUDED_SHARE * (test.examples + test.excluded)
    return test.examples < _MIN_EXAMPLES and many_excluded


def _pass_and_reason(test: Comparison, max_drop: float | None) -> tuple[bool, str]:
    drop = -(test.difference or 0)
    if max_drop is not None and drop > 0:
        passed = drop <= max_drop + _ROUNDING
        relation = "within" if passed else "more than"
        return passed, f"a drop of {drop:.4f}, {relation} gate.max_drop, {max_drop:g}"
    if test.worse:
        return False, "significantly worse"
    return True, "better" if test.better else "no significant difference"
