"""Lists a source of class folders: which file has which class, and in which split."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tpuline.records.images import is_meant_as_image
from tpuline.specs.errors import Finding, InvalidInputError, some_of
from tpuline.specs.manifests import Split
from tpuline.specs.run import is_inside

_SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
_LAYOUT = "Put each image in a folder named after its class, such as"


@dataclass(frozen=True)
class Candidate:
    path: Path
    label: str
    split: Split


@dataclass
class Listing:
    candidates: list[Candidate] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def has(self, split: Split) -> bool:
        return any(candidate.split == split for candidate in self.candidates)

    def ignore(self, path: Path, kind: str, detail: str) -> None:
        self.findings.append(Finding(kind=kind, action="ignored", path=str(path), detail=detail))

    def add_classes(self, folder: Path, split: Split) -> None:
        for class_folder in self.subfolders(folder):
            paths = list(self.images_below(class_folder, frozenset({folder.resolve()})))
            if not paths:
                self.ignore(class_folder, "empty_folder", "holds no image, so it is not a class")
                continue
            label = _class_name(class_folder)
            self.candidates.extend(Candidate(path, label, split) for path in paths)

    def subfolders(self, folder: Path) -> list[Path]:
        """The folders in `folder`. Files here have no class, and are reported."""
        folders, files = self._entries(folder)
        for path in files:
            self.ignore(path, "no_class", "an image outside every class folder")
        return folders

    def _entries(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """The folders and the images in `folder`. Everything else is reported."""
        folders, files = [], []
        for entry in _scan(folder):
            path = Path(entry.path)
            if _is_hidden(entry.name):
                self.ignore(path, "hidden", "hidden, or made by the operating system")
            elif path.is_dir():
                folders.append(path)
            elif is_meant_as_image(path):
                files.append(path)
            elif path.exists():
                self.ignore(path, "not_an_image", "not an image")
            else:
                self.ignore(path, "broken_link", "a link that leads nowhere")
        return folders, files

    def images_below(self, folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
        real = folder.resolve()
        if any(ancestor.is_relative_to(real) for ancestor in above):
            self.ignore(folder, "link_loop", "a link to a folder that holds it")
            return
        folders, files = self._entries(folder)
        yield from files
        for inner in folders:
            yield from self.images_below(inner, above | {real})


def list_source(source: Path, validation: Path | None = None) -> Listing:
    """`validation` is a folder of class folders that replaces the source's own validation split."""
    _require_folder(source, "data.source")
    listing = Listing()
    splits = _split_folders(source)
    if not splits:
        listing.add_classes(source, "train")
        _check_depth(listing, source)
    else:
        for folder in listing.subfolders(source):
            if folder not in splits:
                listing.ignore(folder, "not_a_split", "beside the split folders, so it is not used")
            elif splits[folder] != "validation" or validation is None:
                listing.add_classes(folder, splits[folder])
                if splits[folder] == "validation":
                    _require_validation(listing, folder, "data.source")
            elif not folder.samefile(_require_folder(validation, "data.validation")):
                listing.ignore(folder, "replaced_split", "data.validation is used in its place")
    if validation is not None:
        _require_folder(validation, "data.validation")
        trained_on = [folder for folder in splits if splits[folder] == "train"] or [source]
        if any(is_inside(validation, f) or is_inside(f, validation) for f in trained_on):
            raise InvalidInputError(
                f"data.validation: {validation} overlaps the training images in {source}. "
                "Move it beside that folder, or give a share such as 0.2."
            )
        listing.add_classes(validation, "validation")
        _require_validation(listing, validation, "data.validation")
    if not listing.has("train"):
        raise InvalidInputError(
            f"data.source: {source} has no class folder with training images. "
            f"{_LAYOUT} {next(iter(splits), source) / 'cat' / '1.jpg'}.",
            listing.findings,
        )
    return listing


def has_validation_folder(source: Path) -> bool:
    return "validation" in _split_folders(source).values()


def _split_folders(source: Path) -> dict[Path, Split]:
    """The source's split folders, or nothing if its folders are classes.

    A folder named `train` can be a class too (beside `bus` and `car`), so what it holds decides.
    """
    folders = _visible(source, folders=True)
    named = {f: _SPLIT_NAMES[f.name.lower()] for f in folders if f.name.lower() in _SPLIT_NAMES}
    others = [folder for folder in folders if folder not in named]
    nested = any(_visible(folder, folders=True) for folder in named)
    several = "train" in named.values() and len(set(named.values())) > 1
    if not named or (others and not nested and not several):
        return {}
    like_classes = [f for f in others if any(map(is_meant_as_image, _visible(f, folders=False)))]
    if like_classes:
        raise InvalidInputError(
            f"data.source: {next(iter(named))} looks like a split and {like_classes[0]} like a "
            "class. Keep only split folders or only class folders here, or rename one of the two."
        )
    if "train" not in named.values():
        raise InvalidInputError(
            f"data.source: {source} has {next(iter(named)).name}/ but no train/. "
            "Name the folder of training classes `train`."
        )
    return named


def _check_depth(listing: Listing, source: Path) -> None:
    """Folders that all hold the same subfolders and no image may be splits under other names."""
    inner: dict[str, set[str]] = {}
    for candidate in listing.candidates:
        folder, *below = candidate.path.parts[len(source.parts) :]
        if len(below) == 1:
            return
        inner.setdefault(folder, set()).add(below[0])
    shared = sorted(set.intersection(*inner.values())) if len(inner) > 1 else []
    if not shared:
        return
    both = f"{some_of(inner)} each hold {some_of(shared)}"
    if any("train" in name.lower() for name in (*inner, *shared)):
        raise InvalidInputError(
            f"data.source: in {source}, {both}, so some of these look like splits. Arrange the "
            "images as train/CLASS/ and validation/CLASS/, or point data.source and "
            "data.validation at one split each."
        )
    detail = f"{both}; the outer folders are taken as the classes"
    listing.findings.append(
        Finding(kind="nested_folders", action="warned", path=str(source), detail=detail)
    )


def _scan(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        raise InvalidInputError(
            f"{folder}: cannot be listed ({error.strerror}). Check its permissions."
        ) from None


def _visible(folder: Path, *, folders: bool) -> list[Path]:
    paths = (Path(entry.path) for entry in _scan(folder) if not _is_hidden(entry.name))
    return [path for path in paths if path.is_dir() == folders]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found")


def _class_name(folder: Path) -> str:
    if any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in folder.name):
        raise InvalidInputError(
            f"{folder.parent}: the class folder {folder.name!r} has a control character in its "
            "name, or the name is not UTF-8. Rename it."
        )
    # macOS stores accents apart from their letters; the same name must be the same class.
    return unicodedata.normalize("NFC", folder.name)


def _require_folder(path: Path, key: str) -> Path:
    if path.is_file():
        raise InvalidInputError(
            f"{key}: {path} is a file, and this version reads folders of class folders. "
            "Unpack it if it is an archive, and name the folder."
        )
    if not path.is_dir():
        raise InvalidInputError(
            f"{key}: {path} does not exist. Check the path: in a spec file, a relative one starts "
            "at the spec's folder."
        )
    return path


def _require_validation(listing: Listing, folder: Path, key: str) -> None:
    if not listing.has("validation"):
        raise InvalidInputError(
            f"{key}: {folder} has no class folder with images. "
            f"{_LAYOUT} {folder / 'cat' / '1.jpg'}.",
            listing.findings,
        )
