"""Holds out validation examples by their content, or by their group."""

import re
from collections.abc import Iterable, Sequence

from tpuline.records.images.examples import Example
from tpuline.records.sources.listing import Candidate, Listing
from tpuline.specs.dataset import Split
from tpuline.specs.errors import InvalidInputError
from tpuline.storage.digests import digest_bytes

DEFAULT_SHARE = 0.2
# Roboflow names each augmented copy of PHOTO.jpg as PHOTO_jpg.rf.HASH.jpg.
_AUGMENTED = re.compile(r"([^/]+)\.rf\.[0-9a-f]{32}\.\w+$")


def is_held_out(digest: str, share: float) -> bool:
    """Whether the file or the group with this digest belongs to validation.

    Nothing else decides. New data therefore never moves an old example, copies stay together, and
    a champion is not evaluated on what it was trained on. Changing this rule would break that for
    every existing registry.
    """
    return int(digest[:16], 16) < share * 2**64


def automatic_split(content_key: str, group: str | None, share: float) -> Split:
    key = digest_bytes(group.encode(errors="surrogatepass")) if group else content_key
    return "validation" if is_held_out(key, share) else "train"


def tuning_digest(digest: str) -> str:
    """What `is_held_out` gets for a search's own split. It is independent of the first split."""
    return digest_bytes(f"tuning {digest}".encode(errors="surrogatepass"))


def tuning_examples(examples: Sequence[Example], copies: Iterable[Sequence[int]]) -> list[Example]:
    """The training examples, with a share moved to validation. `copies` are lists of positions."""
    splits: dict[int, Split] = {}
    for position, example in enumerate(examples):
        if example.split == "train":
            digest = tuning_digest(example.group or example.content_key)
            splits[position] = "validation" if is_held_out(digest, DEFAULT_SHARE) else "train"
    for positions in copies:
        if any(splits.get(position) == "train" for position in positions):
            for leaked in [p for p in positions if splits.get(p) == "validation"]:
                del splits[leaked]
    return [examples[position]._replace(split=split) for position, split in splits.items()]


def find_groups(listing: Listing, key: str | None) -> list[str | None]:
    """Each candidate's group: its cell in the column `key`, or what the regex `key` captures.

    Without `key`, the augmented copies of one photo form a group.
    """
    candidates = listing.candidates
    if key is None:
        # With a split of its own, equal names may be different photos, such as two videos' frames.
        if listing.has("validation"):
            return [None] * len(candidates)
        return [match[1] if (match := _AUGMENTED.search(c.name)) else None for c in candidates]
    if any(candidate.group is not None for candidate in candidates):
        groups = [candidate.group or None for candidate in candidates]
    else:
        pattern = _compile_pattern(key)
        groups = [_match_group(pattern, candidate, listing.root) for candidate in candidates]
    if candidates and not any(groups):
        raise InvalidInputError(
            f"data.group: '{key}' matches no image, such as {candidates[0].file.path}. "
            "Name a filled column, or write a regex that matches the names."
        )
    for candidate, group in zip(candidates, groups, strict=True):
        if group is None:
            detail = "data.group gives it no group, so it is split on its own"
            listing.warn(candidate.file.path, "no_group", detail)
    return groups


def check_groups(
    listing: Listing, assignments: Sequence[tuple[str, Split]], groups: Sequence[str | None]
) -> None:
    """Warn of groups that the source's own splits divide. `assignments` has paths and splits."""
    first_of_group: dict[str, tuple[str, Split]] = {}
    warned = set()
    for (path, split), group in zip(assignments, groups, strict=True):
        if group is None:
            continue
        first, first_split = first_of_group.setdefault(group, (path, split))
        if split != first_split and group not in warned:
            warned.add(group)
            detail = (
                f"it is in {split}, and its group, '{group}', also has {first} in {first_split}"
            )
            listing.warn(path, "group_in_two_splits", detail)


def _compile_pattern(key: str) -> re.Pattern[str]:
    advice = r"Name a column of the label file, or write a regex such as '^(patient\d+)_'."
    try:
        pattern = re.compile(key)
    except re.error as error:
        raise InvalidInputError(f"data.group: '{key}' is a bad regex ({error}). {advice}") from None
    if not pattern.groups:
        raise InvalidInputError(
            f"data.group: '{key}' is neither a column nor a regex with a capture group. {advice}"
        )
    return pattern


def _match_group(pattern: re.Pattern[str], candidate: Candidate, source: str) -> str | None:
    """What `pattern` captures. It never sees folders above `source`, so the data can move."""
    path = candidate.file.path
    relative = path.removeprefix(f"{source}/") if path.startswith(f"{source}/") else ""
    match = pattern.search(candidate.name) or pattern.search(relative)
    return "/".join(filter(None, match.groups())) or None if match else None
