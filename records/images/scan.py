"""Decodes every image of a source, and decides which are used, under which class and split."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

from tpuline.records import class_balance
from tpuline.records.images import decoder, duplicates, splits
from tpuline.records.images.compact_hash import hashes_in_hex
from tpuline.records.images.examples import Example, ImageAnnotations
from tpuline.records.images.image_info import ImageInfo
from tpuline.records.images.in_place import usable_shards
from tpuline.records.images.inspector import inspect_files
from tpuline.records.images.perceptual_hash import PerceptualHashes
from tpuline.records.scan import ScanResult
from tpuline.records.sources.listing import ExistingShard, Listing
from tpuline.records.tasks import ScanContext
from tpuline.specs.dataset import ImageStats, ScanSummary, Split
from tpuline.specs.errors import Finding, InvalidInputError
from tpuline.specs.image_sections import ImageDataSpec
from tpuline.storage.digests import digest_bytes, key_of

if TYPE_CHECKING:
    from tpuline.records.images.task_data import ImageTaskData

# Beyond a camera's 3:2, the usual crop keeps barely half of an image's length.
_MIN_ELONGATED_RATIO, _MIN_ELONGATED_SHARE = 1.6, 0.25
_NARROW_RANGE = (
    "its 16-bit pixels use at most 12 bits, so it would be stored almost black; multiply all "
    "images by one factor to fill the range, such as 64 for 10 bits"
)
# Keys of `data` that mean something for some sources only.
_SOURCE_SPECIFIC_KEYS = {
    "images": "label files and annotations",
    "validation_images": "annotations in data.validation",
    "columns": "tables and existing records of a classifier",
    "first_label": "existing records of a classifier",
    "classes": "existing records of a classifier",
}


def scan_images(
    task_data: "ImageTaskData", data: ImageDataSpec, context: ScanContext
) -> ScanResult:
    task, cache, progress, hosts, evaluation_only, tuning, _ = context
    source = data.source if "://" in data.source else os.path.abspath(data.source)
    listing = task_data.list_files(data, context)
    groups = splits.find_groups(listing, data.group)
    files = [candidate.file for candidate in listing.candidates]
    with PerceptualHashes() as hashes:
        infos = inspect_files(files, data, cache, hashes, progress)
        annotations = task_data.annotate(listing, infos, source)
        rows = _readable_rows(listing, infos, data)
        examples = _build_examples(listing, infos, annotations, groups, rows, hashes, data)
        near = hashes if data.duplicates == "near" else None
        copies = duplicates.find_duplicates(examples, near, rows)
    own_split = listing.has("validation")
    _check_settings(listing, data, own_split)

    classes = _classes(listing, examples, source)
    if data.similar_classes == "refuse" and not listing.shards:  # Their numbers tell them apart.
        class_balance.require_distinct_names(source, classes, listing.findings)
    shards: Sequence[ExistingShard] = ()
    warnings: list[Finding] = []
    if evaluation_only:
        examples = _all_for_validation(examples, copies)
        counts = _class_counts(classes, examples)
        if not any(counts["validation"]):
            empty = (
                f"{source} has no labelled {task_data.labelled_unit}, so nothing can be evaluated."
            )
            raise InvalidInputError(empty, listing.findings)
    else:
        with_leaks = _class_counts(classes, examples)
        if problem := task_data.why_untrainable(source, classes, with_leaks, own_split):
            raise InvalidInputError(problem, listing.findings)
        if tuning:
            examples = splits.tuning_examples(examples, copies.groups)
            counts = _class_counts(classes, examples)
            if problem := task_data.why_untrainable(source, classes, counts, False):
                cause = "A search holds out a fifth of the training split, which leaves too little."
                raise InvalidInputError(f"{cause} {problem}", listing.findings)
        else:
            examples, warnings = duplicates.drop_leaks(examples, copies)
            counts = _class_counts(classes, examples)
            shards = usable_shards(listing, examples, hosts)
        warnings += class_balance.class_warnings(source, classes, counts, task_data.labelled_unit)
    sizes = Counter(example.split for example in examples)
    summary = ScanSummary(
        fingerprint=_fingerprint(examples, listing.shards),
        classes=classes,
        examples={split: sizes[split] for split in counts},
        class_counts=counts,
        findings=(*listing.findings, *warnings),
        first_label=listing.numbering.first_label if listing.numbering else 1,
        max_side=data.max_side,
        hosts=hosts,
        tuning=tuning,
        task=task,
        class_ids=listing.numbering.ids if listing.numbering else (),
        image_stats=_image_stats(examples),
        masks=any(annotation.has_masks for annotation in annotations),
    )
    named = {path for finding in summary.findings for path in (finding.path, finding.other)}
    finding_files = {file.path: file.place for file in files if file.path in named}
    return ScanResult(
        summary, examples, shards, own_split, finding_files, listing.columns, listing.settings
    )


def _readable_rows(listing: Listing, infos: Sequence[ImageInfo], data: ImageDataSpec) -> list[int]:
    """The positions of the candidates that decode. Raises if too many are lost."""
    rows, repairs = [], Counter(kind for info in infos for kind in info.facts.repairs)
    # A few may be dark frames. Scaling each image by its own range would hide their darkness, and
    # the exported model could not repeat a scale that was taken from the dataset.
    all_narrow = 2 * repairs["narrow_range"] > repairs["deep_colour"]
    for row, (candidate, info) in enumerate(zip(listing.candidates, infos, strict=True)):
        path = candidate.file.path
        if info.problem or (all_narrow and "narrow_range" in info.facts.repairs):
            listing.exclude(path, "unreadable", info.problem or _NARROW_RANGE)
            continue
        rows.append(row)
        for kind in info.facts.repairs:
            listing.repair(path, kind, decoder.REPAIRS[kind])
    bad = sum(finding.action == "excluded" for finding in listing.findings) - listing.objects_lost
    total = len(rows) + bad
    if bad and (bad / total > data.max_bad or not rows):
        first = next(finding for finding in listing.findings if finding.action == "excluded")
        limit = f", and the limit is {data.max_bad:.2%}" if data.max_bad < 1 else ""
        raise InvalidInputError(
            f"data.max_bad: {bad:,} of the {total:,} images in {data.source} are unreadable, "
            f"missing or unlabelled ({bad / total:.2%}){limit}. "
            f"The first is {first.path}: {first.detail}. Fix or remove them, or raise data.max_bad "
            "to leave them out.",
            listing.findings,
        )
    return rows


def _build_examples(
    listing: Listing,
    infos: Sequence[ImageInfo],
    annotations: Sequence[ImageAnnotations],
    groups: Sequence[str | None],
    rows: Sequence[int],
    hashes: PerceptualHashes,
    data: ImageDataSpec,
) -> list[Example]:
    share = data.validation if isinstance(data.validation, float) else splits.DEFAULT_SHARE
    automatic = (None,) if listing.has("validation") else (None, "train")
    examples = []
    for row, perceptual_hash in zip(rows, hashes_in_hex(hashes, rows), strict=True):
        (file, label, split, name, *_), info = listing.candidates[row], infos[row]
        if split is None or split in automatic:
            split = splits.automatic_split(info.content_key, groups[row], share)
        width, height, clean, _ = info.facts
        examples.append(
            Example(
                file.path,
                label,
                split,
                info.digest,
                info.size,
                width,
                height,
                clean,
                name,
                info.content_key,
                file.place,
                info.converted,
                annotations[row],
                groups[row] or "",
                perceptual_hash,
            )
        )
    if data.group:
        assignments = [(example.path, example.split) for example in examples]
        splits.check_groups(listing, assignments, [groups[row] for row in rows])
    return examples


def _all_for_validation(
    examples: Sequence[Example], copies: duplicates.Duplicates
) -> list[Example]:
    """Move every example to validation. Copies share a group, so training on one excludes all."""
    first = {row: examples[positions[0]].path for positions in copies.groups for row in positions}
    return [
        example._replace(split="validation", group=example.group or first.get(row, ""))
        for row, example in enumerate(examples)
    ]


def _check_settings(listing: Listing, data: ImageDataSpec, own_split: bool) -> None:
    if isinstance(data.validation, float) and own_split and not listing.has(None):
        detail = f"has its own validation split, so data.validation ({data.validation}) is not used"
        listing.warn(data.source, "unused_setting", detail)
    for key in data.model_dump(
        include=set(_SOURCE_SPECIFIC_KEYS) - listing.used, exclude_defaults=True
    ):
        detail = f"data.{key} is for {_SOURCE_SPECIFIC_KEYS[key]}, so it is not used"
        listing.warn(data.source, "unused_setting", detail)


def _classes(listing: Listing, examples: Sequence[Example], source: str) -> tuple[str, ...]:
    if listing.numbering:
        return listing.numbering.classes
    names = {example.label for example in examples}
    for name in sorted({candidate.label for candidate in listing.candidates} - names):
        detail = f"no image of '{name}' can be read, so it is not a class"
        listing.warn(source, "class_lost", detail)
    return tuple(sorted(names))


def _class_counts(
    classes: Sequence[str], examples: Sequence[Example]
) -> dict[Split, tuple[int, ...]]:
    counts = Counter((example.split, label) for example in examples for label in example.labels)
    has_test = any(example.split == "test" for example in examples)
    return {
        split: tuple(counts[split, name] for name in classes)
        for split in get_args(Split)
        if split != "test" or has_test
    }


def _image_stats(examples: Sequence[Example]) -> ImageStats:
    sides = ((example.width, example.height) for example in examples)
    elongated = sum(max(pair) >= _MIN_ELONGATED_RATIO * min(pair) for pair in sides)
    return ImageStats(
        elongated=elongated >= _MIN_ELONGATED_SHARE * len(examples),
        most_objects=max((len(e.annotations.labels) for e in examples), default=0),
    )


def _fingerprint(examples: Sequence[Example], shards: Sequence[ExistingShard]) -> str:
    identities = "\n".join(sorted(example.identity for example in examples))
    digest = digest_bytes(identities.encode(errors="surrogatepass"))
    return key_of(digest, [shard.digest for shard in shards])
