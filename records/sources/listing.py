"""`Listing`, which every source reader fills: labelled files, and findings about them."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tpuline.records.sources.tree import File
from tpuline.specs.dataset import Role, Split
from tpuline.specs.errors import Finding, InvalidInputError, warning

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
# Words for a split in a file name or a cell. A folder named `dev` or `eval` could be a class.
SPLIT_WORDS: dict[str, Split] = {
    **SPLIT_NAMES,
    "validate": "validation",
    "dev": "validation",
    "eval": "validation",
}


class OtherTaskError(InvalidInputError):
    """The source has nothing of the kind that the task reads."""


class Candidate(NamedTuple):
    file: File
    label: str
    split: Split | None
    """None if the split is to be chosen automatically, by hash."""
    name: str
    """The file name that its record gets."""
    group: str | None = None
    """Its cell in the column that `data.group` names."""
    annotations: object = None
    """What the source says about the image besides its class. Only the task reads it."""


class ExistingShard(NamedTuple):
    """A shard that needs no conversion: the user's own, or one that validation wrote."""

    path: str
    uri: str
    """The file or object that holds it."""
    in_place: bool
    """False if `uri` is a copy in the cache."""
    split: Role
    examples: int
    size: int
    digest: str
    gzip: bool = False


class Numbering(NamedTuple):
    """The source's own class numbers: `ids` if set, or else consecutive from `first_label`."""

    first_label: int
    classes: tuple[str, ...]
    ids: tuple[int | str, ...] = ()


@dataclass
class Listing:
    candidates: list[Candidate] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    shards: list[ExistingShard] = field(default_factory=list)
    numbering: Numbering | None = None
    root: str = ""
    """The folder that the source's paths start at."""
    used: set[str] = field(default_factory=set)
    """The source-specific keys of the spec's `data` section that this source used."""
    documents: list[File] = field(default_factory=list)
    """The files other than images that are read, such as annotations or tables."""
    objects_lost: int = 0
    columns: dict[str, str | None] = field(default_factory=dict)
    """The columns that were chosen, as `data.columns` would name them. None where tables differ."""
    settings: dict[str, str] = field(default_factory=dict)
    """Other keys of `data` that were worked out."""

    def note_columns(self, columns: Mapping[str, str]) -> None:
        for key, name in columns.items():
            self.columns[key] = name if self.columns.get(key, name) == name else None

    def has(self, split: Split | None) -> bool:
        return any(candidate.split == split for candidate in self.candidates)

    def replace_validation(self, validation: list[Candidate]) -> None:
        """Use the candidates from `data.validation` instead of the source's validation split."""
        paths, kept = {candidate.file.path for candidate in validation}, []
        for candidate in self.candidates:
            if candidate.split != "validation":
                kept.append(candidate._replace(split=candidate.split or "train"))
            elif candidate.file.path not in paths:
                detail = "data.validation is used in place of its split"
                self.ignore(candidate.file.path, "replaced_split", detail)
        self.candidates = kept + validation

    def ignore(self, path: str, kind: str, detail: str) -> None:
        self.findings.append(Finding(kind=kind, action="ignored", path=path, detail=detail))

    def exclude(self, path: str, kind: str, detail: str) -> None:
        """Report an example that is dropped. It counts towards `data.max_bad`."""
        self.findings.append(Finding(kind=kind, action="excluded", path=path, detail=detail))

    def leave_out(self, place: str, kind: str, detail: str) -> None:
        """Report an annotated object that is dropped while its image is kept."""
        self.exclude(place, kind, detail)
        self.objects_lost += 1

    def repair(self, path: str, kind: str, detail: str) -> None:
        self.findings.append(Finding(kind=kind, action="repaired", path=path, detail=detail))

    def warn(self, path: str, kind: str, detail: str) -> None:
        self.findings.append(warning(kind, path, detail))


def words_of(name: str) -> list[str]:
    """The lower-case words in `name`. A capital starts a new word, as in trainLabels."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_in_name(name: str) -> Split | None:
    splits = {SPLIT_WORDS[word] for word in words_of(name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def class_name(text: str, place: str) -> str:
    control = ("Cc", "Cs", "Zl", "Zp")
    if "\ufffd" in text or any(unicodedata.category(char) in control for char in text):
        raise InvalidInputError(
            f"{place}: the class {text!r} has a control character in its name, or the name is not "
            "UTF-8. Rename it."
        )
    # macOS stores accents apart from their letters; the same name must be the same class.
    return unicodedata.normalize("NFC", text)
