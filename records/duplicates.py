"""What it means that a picture is there twice: a repeat, a conflict of labels, or a leak."""

from collections.abc import Iterator, Sequence

import numpy as np

from tpuline.records.examples import Example
from tpuline.records.lookalikes import group_alike
from tpuline.records.sketches import Sketches
from tpuline.specs.errors import Finding, warning

# Below this many pixels on the short side, different pictures often look alike.
_SMALL_SIDE = 48
_RANKS = {"train": 0, "validation": 1, "test": 2}


def find_copies(
    examples: Sequence[Example], sketches: Sketches | None, rows: Sequence[int]
) -> list[list[int]]:
    """The positions of each picture that is there more than once.

    `rows` gives each example's sketch. Without `sketches`, only exact copies are found.
    """
    exact: dict[str, list[int]] = {}
    for position, example in enumerate(examples):
        exact.setdefault(example.content_key, []).append(position)
    # In order of content, so that what is found does not depend on names or on the order of rows.
    sets = [exact[key] for key in sorted(exact)]
    if sketches is not None:
        firsts = [examples[positions[0]] for positions in sets]
        small = np.array([min(e.width, e.height) < _SMALL_SIDE for e in firsts], bool)
        groups = group_alike(sketches, np.array([rows[s[0]] for s in sets], np.intp), small)
        for index in np.flatnonzero(groups != np.arange(len(sets))):
            sets[groups[index]] += sets[index]
            sets[index] = []
    return sorted(sorted(positions) for positions in sets if len(positions) > 1)


def judge(
    examples: Sequence[Example], copies: list[list[int]]
) -> tuple[list[Example], list[Finding]]:
    """The examples without leaked copies. A picture stays in the earliest split that has it."""
    leaked: set[int] = set()
    findings: list[Finding] = []
    for positions in copies:
        first, *rest = sorted(positions, key=lambda position: _RANKS[examples[position].split])
        original = examples[first]
        twins = {original.content_key: original}
        for position in rest:
            copy = examples[position]
            if copy.split != original.split:
                leaked.add(position)
            findings.extend(_findings(copy, original, twins.get(copy.content_key)))
            if copy.split == original.split:
                twins.setdefault(copy.content_key, copy)
    return [e for position, e in enumerate(examples) if position not in leaked], findings


def _findings(copy: Example, original: Example, twin: Example | None) -> Iterator[Finding]:
    other = twin or original
    same = f"{'an exact copy of' if twin else 'the same picture as'} {other.path}"
    if copy.split != other.split:
        detail = f"{same}, which is in {other.split}, so it is not scored in {copy.split}"
        yield Finding(kind="leak", action="excluded", path=copy.path, detail=detail)
    if copy.label != other.label:
        detail = f"labelled '{copy.label}', but {same}, labelled '{other.label}'; correct one"
        yield warning("label_conflict", copy.path, detail)
    elif copy.split == other.split:
        yield warning("duplicate" if twin else "near_duplicate", copy.path, same)
