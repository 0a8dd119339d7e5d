"""How often the default gate ships simulated classifiers whose true accuracy is known.

    python benchmarks/gate_simulation.py [--trials N]

Most examples are always right or always wrong. 16% are borderline, and the first model gets half of
those right, so two models differ on about 8% of the examples. A worse model gets fewer of them
right, and then loses easy ones too.
"""

import argparse
from collections.abc import Callable, Iterator

import numpy as np

from tpuline.components.gate.rules import Challenger, Decision, Rival
from tpuline.specs.manifests import EvalMetrics
from tpuline.specs.run import GateSpec
from tpuline.trainers.tasks.classification.results import Results

CLASSES = np.array(list("abcde"))
EASY, BORDERLINE, DISAGREEMENT = 0.8, 0.16, 0.08
WEEKS = 20

# From a generator, a number of examples and each model's loss, to whether each is right on each.
Models = Callable[[np.random.Generator, int, list[float]], Iterator[np.ndarray]]


def independent(
    random: np.random.Generator, count: int, losses: list[float]
) -> Iterator[np.ndarray]:
    """Any two models differ on about 8% of the examples."""
    kind = random.random(count)
    for loss in losses:
        borderline = max(0, 0.5 - loss / BORDERLINE)
        easy = 1 - max(0, loss - BORDERLINE / 2) / EASY
        yield random.random(count) < np.select(
            [kind < EASY, kind < EASY + BORDERLINE], [easy, borderline]
        )


def drifting(random: np.random.Generator, count: int, losses: list[float]) -> Iterator[np.ndarray]:
    """Each model differs from the one before on 8%, and so from earlier ones on more."""
    accuracy, last_loss = EASY + BORDERLINE / 2, 0.0
    right = random.random(count) < accuracy
    yield right
    for loss in losses[1:]:
        step, last_loss = loss - last_loss, loss
        lost, won = (DISAGREEMENT + step) / 2, (DISAGREEMENT - step) / 2
        right = right ^ (
            random.random(count) < np.where(right, lost / accuracy, won / (1 - accuracy))
        )
        accuracy -= step
        yield right


def history(
    random: np.random.Generator, models: Models, count: int, losses: list[float], limits: GateSpec
) -> list[int]:
    """The models that become champion, by their places in `losses`. The first is one already."""
    labels, nothing = random.integers(len(CLASSES), size=count), np.zeros(count, bool)
    rivals: dict[int, Rival] = {}
    references: dict[int, int | None] = {0: None}
    for number, right in enumerate(models(random, count, losses)):
        scores = EvalMetrics(
            task="classification",
            evaluated=count,
            metrics={"top1": right.mean()},
            baseline=0.2,
            per_class=(),
        )
        rivals[number] = Rival(
            number,
            scores,
            Results(CLASSES, labels, np.where(right, labels, -1), right),
            nothing,
        )
        if number:
            champion = max(references)
            decision = decide(rivals, number, champion, references[champion], limits)
            if decision.passed:
                references[number] = decision.reference
    return list(references)


def decide(
    rivals: dict[int, Rival], new: int, champion: int, reference: int | None, limits: GateSpec
) -> Decision:
    _, scores, results, no_groups, *_ = rivals[new]
    challenger = Challenger("top1", limits, scores, results, no_groups)
    return challenger.decide(
        rivals[champion], lambda: rivals.get(-1 if reference is None else reference)
    )


def pass_rate(count: int, loss: float, trials: int, limits: GateSpec, models: Models) -> float:
    random = np.random.default_rng([count, round(1000 * loss)])
    runs = (history(random, models, count, [0, loss], limits) for _ in range(trials))
    return sum(len(champions) == 2 for champions in runs) / trials


def histories(step: float, trials: int, limits: GateSpec, models: Models) -> list[list[int]]:
    random, losses = np.random.default_rng(1), [step * week for week in range(WEEKS + 1)]
    return [history(random, models, 2000, losses, limits) for _ in range(trials)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    columns = [
        (GateSpec(), independent),
        (GateSpec(), drifting),
        (GateSpec(max_drop=0), independent),
        (GateSpec(max_drop=0.01), independent),
    ]
    print("| Case | Default | Default, drifting | `max_drop: 0` | `max_drop: 0.01` |")

    def row(case: str, shares: list[float]) -> None:
        print(f"| {case} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)

    for count, loss in ((200, 0), (200, 0.05), (2000, 0), (2000, 0.02)):
        rates = [pass_rate(count, loss, trials, *column) for column in columns]
        case = f"{100 * loss:g} points worse is rejected" if loss else "an equal model passes"
        row(f"{count:,} examples: {case}", [1 - rate if loss else rate for rate in rates])
    falling = [histories(0.01, trials // 5, *column) for column in columns]
    within = [float(np.mean([champions[-1] <= 2 for champions in runs])) for runs in falling]
    row(f"{WEEKS} models, each a point worse: the champion ends within 2 points", within)
    level = [histories(0, trials // 20, *column) for column in columns]
    passed = [float(np.mean([len(champions) - 1 for champions in runs])) / WEEKS for runs in level]
    row(f"{WEEKS} equal models in a row: the share that pass", passed)


if __name__ == "__main__":
    main()
