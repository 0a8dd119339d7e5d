"""The local model registry: numbered copies of exports, and which one is the champion."""

import datetime
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from tpuline.cloud import storage
from tpuline.cloud.workspace import EVALUATION_FILE
from tpuline.specs.errors import InvalidInputError, TpulineError, some_of
from tpuline.specs.manifests import Evaluation, Export, RegistryIndex, Verdict, Version


def damaged_file(export: Path) -> Path | None:
    """The first file of an export that is no longer as it was when the export was checked."""
    manifest = storage.find_manifest(export, Export)
    return storage.first_damaged(export, manifest.files) if manifest else export / storage.MANIFEST


class Registry:
    """The registry under a spec's `output` folder."""

    def __init__(self, output: str | Path) -> None:
        self._root = Path(output) / "registry"

    def versions(self) -> tuple[Version, ...]:
        return self._index().versions

    def champion(self) -> Version | None:
        index = self._index()
        return self._version(index, index.champion) if index.champion else None

    def folder(self, number: int) -> Path:
        """The export that is version `number`."""
        return self._root / "versions" / str(number)

    def register(
        self, export: Path, run_id: str, run_key: str = "", verdict: Verdict | None = None
    ) -> Version:
        """Make `export` the champion. A model that is here already keeps its version number.

        With a `verdict`, the champion must still be the one that the gate compared against.
        """
        manifest = storage.read_manifest(export, Export)
        with self._locked() as index:
            digest = manifest.model_digest
            version = next((v for v in index.versions if v.model_digest == digest), None)
            champion = index.champion
            promoted_already = version is not None and version.number == champion
            if verdict and verdict.champion != champion and not promoted_already:
                raise TpulineError(
                    f"The champion became version {champion} after the gate had run. "
                    "Run again to compare with it; the trained model will be reused."
                )
            if version is None:
                version = self._new_version(index, export, run_id, digest)
                self._copy(export, version.number)
            elif damaged_file(self.folder(version.number)):
                self._copy(export, version.number)
            if run_key and run_key not in version.run_keys:
                version = version.model_copy(update={"run_keys": (*version.run_keys, run_key)})
            others = [v for v in index.versions if v.number != version.number]
            versions = tuple(sorted([*others, version], key=lambda v: v.number))
            self._crown(index.model_copy(update={"versions": versions}), version.number)
            return version

    def promote(self, number: int) -> Version:
        """Make version `number` the champion."""
        self._version(self._index(), number)  # Before the lock makes a folder.
        with self._locked() as index:
            self._require_whole(number)
            self._crown(index, number)
            return self._version(index, number)

    def rollback(self) -> Version:
        """Undo the latest promotion. No version is deleted."""
        self._earlier_champion(self._index())  # Before the lock makes a folder.
        with self._locked() as index:
            number = self._earlier_champion(index)
            self._require_whole(number)
            self._write(index.model_copy(update={"champions": index.champions[:-1]}))
            return self._version(index, number)

    def _index(self) -> RegistryIndex:
        return storage.find_manifest(self._root, RegistryIndex) or RegistryIndex()

    def _write(self, index: RegistryIndex) -> None:
        storage.write_manifest(self._root, index)

    @contextmanager
    def _locked(self) -> Iterator[RegistryIndex]:
        self._root.mkdir(parents=True, exist_ok=True)
        with FileLock(self._root / ".lock"):
            yield self._index()

    def _crown(self, index: RegistryIndex, number: int) -> None:
        if index.champion != number:
            index = index.model_copy(update={"champions": (*index.champions, number)})
        self._write(index)

    def _new_version(self, index: RegistryIndex, export: Path, run_id: str, digest: str) -> Version:
        # A folder that the index does not list is never overwritten: the index may have been lost.
        on_disk = [int(p.name) for p in self._root.glob("versions/*") if p.name.isdecimal()]
        return Version(
            number=max([*on_disk, *(v.number for v in index.versions)], default=0) + 1,
            run_id=run_id,
            created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            model_digest=digest,
            metrics=storage.read_manifest(export, Evaluation, EVALUATION_FILE).validation.metrics,
            run_keys=(),
        )

    def _copy(self, export: Path, number: int) -> None:
        with storage.replacing_folder(self.folder(number)) as copy:
            shutil.copytree(export, copy, dirs_exist_ok=True)
            if damaged := damaged_file(copy):
                raise TpulineError(
                    f"{export / damaged.relative_to(copy)} changed after the export was checked, "
                    "so it is not the model that was scored. Run again to export it afresh."
                )

    def _require_whole(self, number: int) -> None:
        if damaged := damaged_file(self.folder(number)):
            raise TpulineError(
                f"{damaged} is missing or has changed, so version {number} is not the model that "
                "was scored. Restore the file, or promote another version."
            )

    def _version(self, index: RegistryIndex, number: int) -> Version:
        for version in index.versions:
            if version.number == number:
                return version
        known = some_of(str(version.number) for version in reversed(index.versions))
        advice = f"It holds: {known}." if known else "It is empty: `tpuline run` fills it."
        raise InvalidInputError(f"{self._root} has no version {number}. {advice}")

    def _earlier_champion(self, index: RegistryIndex) -> int:
        if len(index.champions) < 2:
            raise InvalidInputError(
                f"{self._root} has no earlier champion to go back to. "
                "`tpuline runs` lists the versions, and `tpuline promote` picks one."
            )
        return index.champions[-2]
