"""Compares a dataset with the one that a registered model was trained on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tpuline.records.index.alarms import with_alarms
from tpuline.records.index.labels import PairedLabels
from tpuline.records.index.matches import Matches, match_examples
from tpuline.records.index.table import ExampleIndex
from tpuline.records.tasks import task_data
from tpuline.specs.changes import ClassChanges, DataChanges
from tpuline.specs.tasks import task_spec

_MAX_NAMES = 3


class IndexDiff(NamedTuple):
    changes: DataChanges
    trained_on: np.ndarray
    """For each of the new validation examples, True if the old model was trained on it."""
    added: np.ndarray
    """For each of them, True if the old data did not have it."""


def diff_indexes(old: ExampleIndex, new: ExampleIndex, version: int) -> IndexDiff:
    """Compare `new` with `old`, which is the index of the registered model `version`."""
    data = task_data(new.task)
    matches = match_examples(old, new, data.label_keys)
    changes = _count_changes(old, new, data.pair_labels(old, new, matches), version)
    added = np.ones(len(new), bool)
    added[matches.new] = False
    trained_on, validation = find_trained_on(old, new, matches), new.in_split("validation")
    return IndexDiff(with_alarms(changes, data.label_name), trained_on, added[validation])


def diff_class_counts(
    task: str, before: Mapping[str, int], after: Mapping[str, int], version: int
) -> DataChanges:
    """Compare training counts by class, for a registered version that has no index."""
    gone, appeared = before.keys() - after.keys(), after.keys() - before.keys()
    sizes = Counter([*map(before.get, gone), *map(after.get, appeared)])
    # A new class was renamed if it has exactly the size of one that is gone, and no other has.
    gone_by_size = {before[name]: name for name in gone if sizes[before[name]] == 2}
    old_names = {
        name: gone_by_size[after[name]] for name in appeared if after[name] in gone_by_size
    }

    def changes_of(name: str) -> ClassChanges:
        old, new = before.get(old_names.get(name, name), 0), after.get(name, 0)
        net = {"added": max(0, new - old), "removed": max(0, old - new)}
        return ClassChanges(
            name=name,
            renamed_from=old_names.get(name),
            before=old,
            after=new,
            lost=old > 0 == new,
            **net,
        )

    by_class = tuple(
        changes_of(name) for name in {**after, **before} if name not in old_names.values()
    )
    changes = DataChanges(
        version=version,
        unit=f"training {task_spec(task).info.labelled_unit}",
        before=sum(before.values()),
        after=sum(after.values()),
        added=sum(entry.added for entry in by_class),
        removed=sum(entry.removed for entry in by_class),
        by_class=by_class,
        by_example=False,
    )
    return with_alarms(changes)


def find_trained_on(old: ExampleIndex, new: ExampleIndex, matches: Matches) -> np.ndarray:
    """For each validation example of `new`, True if `old` has it, or its group, in training."""
    trained, validation = old.in_split("train"), new.in_split("validation")
    matched = matches.new[trained[matches.old]]

    def shares_with_trained(column: str, values: np.ndarray) -> np.ndarray:
        """Matched rows count under their new value too: re-encoding changes an image's key."""
        trained_values = np.r_[old.column(column)[trained], values[matched]]
        return _isin(values[validation], trained_values)

    trained_on = shares_with_trained("key", new.column("key"))
    if new.has("group"):
        groups = new.column("group")
        # A source's own split may divide a group. Then both models were trained on that group.
        held_out = (groups[validation] != 0) & ~_isin(
            groups[validation], groups[new.in_split("train")]
        )
        trained_on |= held_out & shares_with_trained("group", groups)
    return trained_on


def _isin(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """As `np.isin`, with a fraction of its memory."""
    others = np.sort(others)
    among: np.ndarray = np.searchsorted(others, values, "right") > np.searchsorted(others, values)
    return among


def _renames(old: Sequence[str], new: Sequence[str], paired: PairedLabels) -> dict[str, str]:
    """Old class names and their new ones. A class was renamed if most of its examples moved."""
    gone, appeared = set(old) - set(new), set(new) - set(old)
    if not (gone and appeared):
        return {}
    before = paired.old.classes[paired.matches.old].astype(np.int64)
    after = paired.new.classes[paired.matches.new]
    old_sizes, new_sizes = np.bincount(before), np.bincount(after)
    moves, counts = np.unique(before * len(new) + after, return_counts=True)
    return {
        old[source]: new[target]
        for source, target, count in zip(moves // len(new), moves % len(new), counts, strict=True)
        if old[source] in gone
        and new[target] in appeared
        and 2 * count > max(old_sizes[source], new_sizes[target])
    }


class _Subset:
    """Some labels of one index, counted by class, with a few file names for each class."""

    def __init__(self, index: ExampleIndex, rows: np.ndarray, classes: np.ndarray) -> None:
        self.order = np.argsort(classes, kind="stable")
        self._index, self._rows, self._classes = index, rows[self.order], classes[self.order]

    def __len__(self) -> int:
        return len(self._rows)

    def span(self, number: int) -> slice:
        return slice(*self._classes.searchsorted(np.array([number, number + 1], np.int32)).tolist())

    def count(self, number: int) -> int:
        return len(self._rows[self.span(number)])

    def names(self, number: int | None = None) -> tuple[str, ...]:
        rows = self._rows if number is None else self._rows[self.span(number)]
        spread = rows[:: max(1, len(rows) // _MAX_NAMES)][:_MAX_NAMES]
        return tuple(dict.fromkeys(self._index.names(spread)))


def _count_changes(
    old: ExampleIndex, new: ExampleIndex, paired: PairedLabels, version: int
) -> DataChanges:
    renames = _renames(old.classes, new.classes, paired)
    old_names = [renames.get(name, name) for name in old.classes]
    numbers = {name: n for n, name in enumerate(dict.fromkeys([*new.classes, *old_names]))}
    before = np.array([numbers[name] for name in old_names] or [0], np.int32)[paired.old.classes]
    after, (old_matched, new_matched) = paired.new.classes, paired.matches

    gone, appeared = paired.matches.unmatched(len(before), len(after))
    moved = before[old_matched] != after[new_matched]
    changed = moved | paired.altered
    removed = _Subset(old, paired.old.rows[gone], before[gone])
    relabelled = _Subset(new, paired.new.rows[new_matched[changed]], before[old_matched[changed]])
    received = _Subset(new, paired.new.rows[new_matched[moved]], after[new_matched[moved]])
    names, old_name_of = list(numbers), {new_name: name for name, new_name in renames.items()}
    destinations = after[new_matched[changed]][relabelled.order]

    def commonest_destination(number: int) -> str | None:
        targets = destinations[relabelled.span(number)]
        return names[np.bincount(targets).argmax()] if len(targets) else None

    def count(classes: np.ndarray) -> list[int]:
        counts: list[int] = np.bincount(classes, minlength=len(names)).tolist()
        return counts

    old_sizes, new_sizes, added = count(before), count(after), count(after[appeared])
    old_trained = count(before[old.in_split("train")[paired.old.rows]])
    new_trained = count(after[new.in_split("train")[paired.new.rows]])
    by_class = tuple(
        ClassChanges(
            name=name,
            renamed_from=old_name_of.get(name),
            before=old_sizes[n],
            after=new_sizes[n],
            added=added[n],
            removed=removed.count(n),
            removed_names=removed.names(n),
            relabelled=relabelled.count(n),
            relabelled_names=relabelled.names(n),
            relabelled_as=commonest_destination(n),
            received=received.count(n),
            received_names=received.names(n),
            lost=old_trained[n] > 0 == new_trained[n],
        )
        for n, name in enumerate(names)
    )
    return DataChanges(
        version=version,
        unit=task_spec(new.task).info.labelled_unit,
        before=len(before),
        after=len(after),
        added=len(appeared),
        removed=len(removed),
        removed_names=removed.names(),
        relabelled=len(relabelled),
        relabelled_names=relabelled.names(),
        by_class=by_class,
        totals={name: (total, new.totals[name]) for name, total in old.totals.items()},
    )
