"""Decodes every image of a source and decides which are used, under which class and split."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self, get_args

from tpuline.cloud import storage
from tpuline.records import images, splits
from tpuline.records.examples import Example, read_examples, write_examples
from tpuline.records.folders import Candidate, list_source
from tpuline.records.parallel import ordered_map
from tpuline.specs.errors import Finding, InvalidInputError, some_of
from tpuline.specs.fields import nearest
from tpuline.specs.manifests import Inventory, Split
from tpuline.specs.progress import Progress, Tick, silent
from tpuline.specs.run import DataSpec


@dataclasses.dataclass(frozen=True)
class Survey:
    inventory: Inventory
    examples: list[Example]

    def save(self, folder: Path) -> None:
        write_examples(folder, self.examples)
        storage.write_manifest(folder, self.inventory)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(storage.read_manifest(folder, Inventory), read_examples(folder))


def survey(data: DataSpec, progress: Progress = silent) -> Survey:
    """Raises `InvalidInputError` when the data cannot train and score a model."""
    source = Path(data.source).absolute()
    folder = Path(data.validation).absolute() if isinstance(data.validation, str) else None
    listing = list_source(source, folder)
    findings = listing.findings
    examples: list[Example] = []
    for done, (example, found) in enumerate(ordered_map(_examine, listing.candidates), 1):
        findings.extend(found)
        if example:
            examples.append(example)
        progress(Tick("decoding", done, len(listing.candidates), "images"))

    share = data.validation if isinstance(data.validation, float) else None
    if not listing.has("validation"):
        share = share or splits.DEFAULT_SHARE
        examples = [_hold_out(example, share) for example in examples]
    elif share:
        detail = f"has its own validation split, so data.validation ({share}) is not used"
        findings.append(_warning("unused_setting", source, detail))

    classes = tuple(sorted({example.label for example in examples}))
    tally = Counter((example.split, example.label) for example in examples)
    counts: dict[Split, tuple[int, ...]] = {
        split: tuple(tally[split, name] for name in classes)
        for split in get_args(Split)
        if split != "test" or listing.has("test")
    }
    unreadable = len(listing.candidates) - len(examples)
    if problem := _too_many_bad(data, unreadable, len(listing.candidates)) or _unusable(
        source, classes, counts, own_split=listing.has("validation")
    ):
        raise InvalidInputError(problem, findings)
    findings.extend(_class_warnings(source, classes, counts))
    inventory = Inventory(
        fingerprint=storage.key_of(sorted(example.identity for example in examples)),
        classes=classes,
        examples={split: sum(by_class) for split, by_class in counts.items()},
        class_counts=counts,
        findings=tuple(findings),
    )
    return Survey(inventory, examples)


def _examine(candidate: Candidate) -> tuple[Example | None, list[Finding]]:
    path = str(candidate.path)
    try:
        content = images.read_file(candidate.path)
        facts = images.inspect(content)
    except images.UnreadableImageError as error:
        return None, [Finding(kind="unreadable", action="excluded", path=path, detail=str(error))]
    example = Example(
        path=path,
        label=candidate.label,
        split=candidate.split,
        digest=storage.digest_bytes(content),
        size=len(content),
        width=facts.width,
        height=facts.height,
        clean_jpeg=facts.clean_jpeg,
    )
    return example, [
        Finding(kind=kind, action="repaired", path=path, detail=images.REPAIRS[kind])
        for kind in facts.repairs
    ]


def _hold_out(example: Example, share: float) -> Example:
    if example.split == "train" and splits.is_held_out(example.digest, share):
        return dataclasses.replace(example, split="validation")
    return example


def _too_many_bad(data: DataSpec, unreadable: int, total: int) -> str | None:
    if unreadable / total <= data.max_bad:
        return None
    return (
        f"data.max_bad: {unreadable:,} of the {total:,} images in {data.source} are unreadable "
        f"({unreadable / total:.2%}), and the limit is {data.max_bad:.2%}. "
        "Mend or remove them, or raise data.max_bad to leave them out."
    )


def _unusable(
    source: Path, classes: Sequence[str], counts: dict[Split, tuple[int, ...]], *, own_split: bool
) -> str | None:
    trained = [name for name, count in zip(classes, counts["train"], strict=True) if count]
    scored = [name for name, count in zip(classes, counts["validation"], strict=True) if count]
    if len(classes) < 2:
        return (
            f"data.source: {source} has {f'one class, {classes[0]}' if classes else 'no class'}, "
            "and a classifier needs two. Name the folder that directly holds the class folders."
        )
    if len(trained) < 2 or not scored:
        advice = "Add images." if own_split else "Add images, or change data.validation."
        return (
            f"data.source: {source} gives {sum(counts['train']):,} training images in "
            f"{len(trained)} classes and {sum(counts['validation']):,} validation images. A run "
            f"needs two classes to train on and an image to score. {advice}"
        )
    if not set(trained) & set(scored):
        return (
            f"data.source: the training classes ({some_of(trained)}) and the validation classes "
            f"({some_of(scored)}) have no name in common. Name the folders alike in both splits."
        )
    return None


def _class_warnings(
    source: Path, classes: Sequence[str], counts: dict[Split, tuple[int, ...]]
) -> Iterator[Finding]:
    trained = [name for name, count in zip(classes, counts["train"], strict=True) if count]
    for name, in_train, in_validation in zip(
        classes, counts["train"], counts["validation"], strict=True
    ):
        if not in_train:
            close = nearest(name, trained)
            hint = f" (is it '{close}' misspelt?)" if close else ""
            detail = f"the class '{name}' has no training image, so it cannot be learnt{hint}"
            yield _warning("class_not_trained", source, detail)
        elif not in_validation:
            detail = f"the class '{name}' has no validation image, so it is not scored"
            yield _warning("class_not_scored", source, detail)


def _warning(kind: str, path: Path, detail: str) -> Finding:
    return Finding(kind=kind, action="warned", path=str(path), detail=detail)
