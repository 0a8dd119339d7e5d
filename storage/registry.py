"""The local model registry: numbered copies of exports, and which one is the champion."""

import shutil
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from tpuline.specs.errors import InvalidInputError, TpulineError, join_some
from tpuline.specs.manifests import Evaluation, Export, RegistryIndex, Verdict, Version
from tpuline.specs.results import format_time
from tpuline.storage import removal
from tpuline.storage.atomic import atomic_folder, copy_folder
from tpuline.storage.digests import first_damaged_file
from tpuline.storage.links import link_or_copy
from tpuline.storage.manifests import MANIFEST, describe_manifest, read_manifest, write_manifest
from tpuline.storage.stores import LocalStore, Store
from tpuline.storage.workspace import EVALUATION_FILE, SAVED_MODEL

Index = TypeVar("Index", bound=RegistryIndex)
# The versions alone cannot tell that the newest was rolled back, so the index is kept twice.
_BACKUP = "manifest.backup.json"


class ChampionChangedError(TpulineError):
    """The champion is no longer the one that the gate compared with."""


def damaged_file(export: Path) -> Path | None:
    """The first file of an export that is missing or has changed, if any."""
    manifest = LocalStore().find_intact(export, Export)
    return first_damaged_file(export, manifest.files) if manifest else export / MANIFEST


def is_intact(export: Path, store: Store) -> bool:
    manifest = store.find_intact(export, Export)
    return manifest is not None and store.has_intact_files(export, manifest.files)


def require_intact_export(copy: Path, export: Path) -> None:
    if damaged := damaged_file(copy):
        raise TpulineError(
            f"{export / damaged.relative_to(copy)} changed after the export was checked, "
            "so it is not the model that was evaluated. Run again to redo the export."
        )


def new_version(number: int, export: Path, run_id: str) -> Version:
    return Version(
        number=number,
        run_id=run_id,
        created=format_time(time.time()),
        model_digest=read_manifest(export, Export).model_digest,
        metrics=read_manifest(export, Evaluation, EVALUATION_FILE).validation.metrics,
        run_keys=(),
        formats=read_manifest(export, Export).format_names,
    )


def with_champion(index: Index, number: int) -> Index:
    if index.champion == number:
        return index
    return index.model_copy(update={"champions": (*index.champions, number)})


def with_version(index: RegistryIndex, version: Version) -> RegistryIndex:
    """`index` with `version` added, in place of any version with the same number."""
    others = [v for v in index.versions if v.number != version.number]
    versions = tuple(sorted([*others, version], key=lambda v: v.number))
    return index.model_copy(update={"versions": versions})


def without_version(index: RegistryIndex, number: int) -> RegistryIndex:
    """`index` with no trace of the version, which must not be in use."""
    if number in _in_use(index):
        raise TpulineError(f"Version {number} has just come into use. Clean again.")
    versions = tuple(version for version in index.versions if version.number != number)
    champions = tuple(n for n in index.champions if n != number)
    return index.model_copy(update={"versions": versions, "champions": champions})


def _in_use(index: RegistryIndex) -> set[int]:
    """The champion and its rollback target, and the versions that the gate tests beside them."""
    newest = list(dict.fromkeys(reversed(index.champions)))[:2]
    references = (version.reference for version in index.versions if version.number in newest)
    return {*newest, *filter(None, references)}


class Registry:
    """The registry under a spec's `output` folder."""

    def __init__(self, output: str | Path) -> None:
        self._root = Path(output) / "registry"
        self._store: Store = LocalStore()
        manifest = Path(output, MANIFEST)
        is_export = manifest.is_file() and Path(output, SAVED_MODEL).is_dir()
        if is_export and (actual := describe_manifest(manifest.read_bytes())):
            raise InvalidInputError(
                f"{output} holds {actual}, but this needs a spec's `output` folder. Pass the "
                "folder that contains registry/ and runs/."
            )

    def versions(self) -> tuple[Version, ...]:
        return self._index().versions

    def champion(self) -> Version | None:
        index = self._index()
        return self._version(index, index.champion) if index.champion else None

    def folder(self, number: int) -> Path:
        """The folder of version `number`'s export."""
        return self._root / "versions" / str(number)

    def address(self, number: int) -> str:
        return self._store.address(self.folder(number))

    def version(self, number: int) -> Version:
        return self._version(self._index(), number)

    def download(self, number: int, names: Collection[str] | None = None) -> Path:
        """Make version `number`'s files, or only `names`, available here. Returns their folder."""
        return self.folder(number)

    def is_intact(self, number: int) -> bool:
        return is_intact(self.folder(number), self._store)

    def repair(self) -> str | None:
        """Repair the index before a run uses it. Returns a notice for the user, if any."""
        stored, backup = self._stored_index(MANIFEST), self._stored_index(_BACKUP)
        if (stored and stored == backup) or not self._numbers_on_disk():
            return None
        index = self._update_index(lambda index: index)
        if stored:  # Only the backup was wrong.
            return None
        source = "its backup" if backup else "the versions"
        return (
            f"{self._root / MANIFEST} was missing or damaged, and was rebuilt from "
            f"{source}. The champion is version {index.champion}; `tpuline promote` picks another."
        )

    def register(
        self, export: Path, run_id: str, run_key: str = "", verdict: Verdict | None = None
    ) -> Version:
        """Make `export` the champion. A model that is here already keeps its version number.

        With a `verdict`, the champion must still be the one that the gate compared against.
        """
        manifest = read_manifest(export, Export)

        def is_same(version: Version) -> bool:
            """A version's files never change, so another format needs another version."""
            has_formats = set(manifest.format_names) <= set(version.formats)
            return version.model_digest == manifest.model_digest and has_formats

        def change(index: RegistryIndex) -> RegistryIndex:
            # The newest, since a model that was registered again has several.
            version = next(filter(is_same, reversed(index.versions)), None)
            champion = index.champion
            promoted_already = version is not None and version.number == champion
            if verdict and verdict.champion != champion and not promoted_already:
                raise ChampionChangedError(
                    f"The champion became version {champion} after the gate had run. "
                    "Run again to compare with it; the trained model will be reused."
                )
            version = self._store_version(index, version, export, run_id)
            if not promoted_already:
                reference = verdict.reference if verdict else None
                current = self._version(index, champion) if champion else None
                if current and current.model_digest == version.model_digest:  # A format was added.
                    reference = current.reference
                version = version.model_copy(update={"reference": reference})
            if run_key and run_key not in version.run_keys:
                version = version.model_copy(update={"run_keys": (*version.run_keys, run_key)})
            return with_champion(with_version(index, version), version.number)

        return self._set_champion(change)

    def promote(self, number: int) -> Version:
        """Make version `number` the champion."""
        self._version(self._index(), number)  # Fail before locking creates a folder.

        def change(index: RegistryIndex) -> RegistryIndex:
            self._require_intact(number)
            return with_champion(index, number)

        return self._set_champion(change)

    def rollback(self) -> Version:
        """Undo the latest promotion. No version is deleted."""
        self._earlier_champions(self._index())  # Fail before locking creates a folder.

        def change(index: RegistryIndex) -> RegistryIndex:
            champions = self._earlier_champions(index)
            self._require_intact(champions[-1])
            return index.model_copy(update={"champions": champions})

        return self._set_champion(change)

    def reinstate(self, number: int, instead_of: int) -> Version:
        """Make version `number` the champion again, if version `instead_of` still is."""

        def change(index: RegistryIndex) -> RegistryIndex:
            if index.champion != instead_of:
                return index
            if index.champions[-2:] == (number, instead_of):  # No rollback may lead to that one.
                return index.model_copy(update={"champions": index.champions[:-1]})
            return with_champion(index, number)

        return self._set_champion(change)

    def needed(self, newest: int) -> set[int]:
        """The versions that a cleaning keeps: the `newest` ones, and any that are in use."""
        index = self._index()
        return {version.number for version in index.versions[-newest:]} | _in_use(index)

    def export_addresses(self, numbers: Collection[int]) -> list[str]:
        """The exports of these versions, and any others that depend on this output's files."""
        return [self.address(v.number) for v in self.versions() if v.number in numbers]

    def removable(self, kept: Collection[int]) -> list[int]:
        """The versions other than `kept`, with any folder that a killed cleaning left behind."""
        numbers = {*self._numbers_on_disk(), *(version.number for version in self.versions())}
        return sorted(n for n in numbers if n not in kept and n < max(kept, default=0))

    def remove(self, number: int, trash: Path) -> None:
        self._update_index(lambda index: without_version(index, number))
        removal.remove(self.address(number), trash)

    def _set_champion(self, change: Callable[[RegistryIndex], RegistryIndex]) -> Version:
        index = self._update_index(change)
        return self._version(index, index.champions[-1])

    def _index(self) -> RegistryIndex:
        stored = self._stored_index(MANIFEST) or self._stored_index(_BACKUP)
        return stored or self._index_from_versions()

    def _stored_index(self, name: str) -> RegistryIndex | None:
        index = self._store.find_intact(self._root, RegistryIndex, name)
        return index if index and index.champion else None

    def _index_from_versions(self) -> RegistryIndex:
        """Rebuild the index from the folders. The newest version is assumed to be the champion."""
        versions = []
        for number in self._numbers_on_disk():
            try:
                version = new_version(number, self.folder(number), "unknown")
            except TpulineError as error:
                raise TpulineError(
                    f"{self._root / MANIFEST} is missing or damaged, and cannot be "
                    f"rebuilt: {error} If version {number} is lost, move its folder away."
                ) from None
            written = (self.folder(number) / MANIFEST).stat().st_mtime
            versions.append(version.model_copy(update={"created": format_time(written)}))
        return RegistryIndex(versions=tuple(versions), champions=tuple(v.number for v in versions))

    def _numbers_on_disk(self) -> list[int]:
        return sorted(int(p.name) for p in self._root.glob("versions/*") if p.name.isdecimal())

    def _update_index(self, change: Callable[[RegistryIndex], RegistryIndex]) -> RegistryIndex:
        """Apply `change` to the stored index atomically, and return the new index."""
        self._root.mkdir(parents=True, exist_ok=True)
        with FileLock(self._root / ".lock"):
            index = change(self._index())
            write_manifest(self._root, index)
            write_manifest(self._root, index, _BACKUP)
            return index

    def _store_version(
        self, index: RegistryIndex, version: Version | None, export: Path, run_id: str
    ) -> Version:
        """Store `export` as a new version, or repair `version`, which already has this model."""
        if version and self.is_intact(version.number):
            return version
        # A folder that the index does not list is never overwritten.
        number = max([*self._numbers_on_disk(), *(v.number for v in index.versions)], default=0) + 1
        version = version or new_version(number, export, run_id)
        with atomic_folder(self.folder(version.number)) as copy:
            # A link to a folder of the user's own could be changed from outside.
            is_ours = export.resolve().is_relative_to(self._root.parent.resolve())
            copy_folder(export, copy, link_or_copy if is_ours else shutil.copyfile)
            require_intact_export(copy, export)
        return version

    def _require_intact(self, number: int) -> None:
        if damaged := damaged_file(self.folder(number)):
            raise TpulineError(
                f"{damaged} is missing or has changed, so version {number} is not the model that "
                "was evaluated. Restore the file, or promote another version."
            )

    def _version(self, index: RegistryIndex, number: int) -> Version:
        for version in index.versions:
            if version.number == number:
                return version
        known = join_some(str(version.number) for version in reversed(index.versions))
        advice = f"It holds: {known}." if known else "It is empty: `tpuline run` fills it."
        place = self._store.address(self._root)
        raise InvalidInputError(f"{place} has no version {number}. {advice}")

    def _earlier_champions(self, index: RegistryIndex) -> tuple[int, ...]:
        champions = index.champions
        # Once a version between them is deleted, two promotions in a row may be of one version.
        while champions and champions[-1] == index.champion:
            champions = champions[:-1]
        if not champions:
            raise InvalidInputError(
                f"{self._store.address(self._root)} has no earlier champion to go back to. "
                "`tpuline runs` lists the versions, and `tpuline promote` picks one."
            )
        return champions
