"""The registry of cloud runs: versions in Vertex's Model Registry, and an index in the bucket.

An object in a bucket can be updated conditionally, and an alias cannot. So the index decides
which version is the champion, and the default alias follows it. Changes in the console, such as
moving the alias or deleting a version, are merged into the index, and a lost index is rebuilt.
"""

import time
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from tpuline.cloud import container_images
from tpuline.cloud.services import pause
from tpuline.cloud.vertex import last_part, models
from tpuline.specs.cloud import ImagesSpec
from tpuline.specs.errors import InvalidInputError, TpulineError
from tpuline.specs.manifests import Evaluation, Export, RegistryIndex, Version
from tpuline.specs.progress import Notice, Notify, logged
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage import gcs, removal, transfers, uris
from tpuline.storage.digests import key_of
from tpuline.storage.manifests import DamagedFileError, parse_manifest, read_manifest
from tpuline.storage.registry import (
    Registry,
    is_intact,
    new_version,
    require_intact_export,
    with_champion,
    with_version,
    without_version,
)
from tpuline.storage.stores import GcsStore
from tpuline.storage.workspace import EVALUATION_FILE, Workspace

# For this long after a promotion, an alias on another version may have been set by a slower run.
SETTLING_SECONDS = 600
_MAX_ATTEMPTS = 20


class VertexIndex(RegistryIndex):
    aliased: int | None = None
    """The version that was last seen to have the default alias."""
    promoted: float = 0.0
    """When the champion last changed."""
    writer: str = ""


class VertexRegistry(Registry):
    def __init__(
        self, workspace: Workspace, vertex: VertexContext, notify: Notify = logged
    ) -> None:
        super().__init__(workspace.root)
        self._store, self._vertex, self._notify = workspace.store, vertex, notify
        # Each project and region has a model of its own, and they may share a bucket.
        self._uri = self._store.address(self._root / f"{vertex.project}.{vertex.region}.json")
        self._cached_index: VertexIndex | None = None

    def folder(self, number: int) -> Path:
        return self._root / "versions" / (last_part(self.address(number)) or "foreign")

    def address(self, number: int) -> str:
        return self._version(self._index(), number).address or ""

    def download(self, number: int, names: Collection[str] | None = None) -> Path:
        if not self.address(number):
            raise TpulineError("it was not made by tpuline, so it cannot be evaluated.")
        return self._store_of(number).download(self.folder(number), names)

    def is_intact(self, number: int) -> bool:
        return bool(self.address(number)) and is_intact(self.folder(number), self._store_of(number))

    def repair(self) -> None:
        """Move the default alias to the champion. Writing the index proves it is still champion."""
        for _ in range(_MAX_ATTEMPTS):
            index, generation, default = self._read()
            if index.champion is None or default == index.aliased == index.champion:
                return
            if default != index.champion:
                models.make_default(self._vertex, index.champion)
            if self._write_if(index.model_copy(update={"aliased": index.champion}), generation):
                return
        raise self._conflict_error()

    def register_again(self, number: int) -> Version:
        """Make version `number`'s model the champion, with today's serving image.

        A version's container is fixed, so this adds a version that shares the old one's files.
        """
        vertex, old = self._vertex, self.version(number)
        if not old.address:
            raise InvalidInputError(f"Version {number} was not made by tpuline. Name another.")
        self._require_intact(number)
        image = container_images.require_pinned(container_images.for_serving(vertex))
        cloud = vertex.cloud.model_copy(update={"images": ImagesSpec(serving=image)})
        copies = [v for v in models.versions(vertex).values() if v.digest == old.model_digest]
        newest = max(copies, key=lambda entry: entry.number)
        new = newest.number
        if newest.image != image:
            pinned = vertex.model_copy(update={"cloud": cloud})
            new = models.upload(pinned, old.address, old.model_digest, old.run_id, after=new)
        self._attach_evaluation(new, self.download(number, {EVALUATION_FILE}), old.run_id)
        copy = old.model_copy(update={"number": new})

        def change(index: RegistryIndex) -> RegistryIndex:
            # A rollback then goes to the model before this one, and not to its old container.
            same = {entry.number for entry in copies}
            champions = tuple(new if n in same else n for n in index.champions)
            changed = with_version(index, copy).model_copy(update={"champions": champions})
            return with_champion(changed, new)

        return self._set_champion(change)

    def needed(self, newest: int) -> set[int]:
        """Also those that are deployed, have an alias, or that tpuline did not make."""
        # A list of versions may leave out their deployments.
        entries = (models.find(self._vertex, version.number) for version in self.versions())
        held = {entry.number for entry in entries if entry and (entry.in_use or not entry.export)}
        return super().needed(newest) | held

    def export_addresses(self, numbers: Collection[int]) -> list[str]:
        addresses = super().export_addresses(numbers)
        folder, _, own = self._uri.rpartition("/")
        for name in uris.contents(folder)[1]:  # The indexes of other projects and regions.
            if name.endswith(".json") and name != own:
                other = parse_manifest(gcs.read(uri := f"{folder}/{name}"), VertexIndex, uri)
                addresses += [version.address or "" for version in other.versions]
        return list(filter(None, addresses))

    def removable(self, kept: Collection[int]) -> list[int]:
        """Only versions in this bucket whose files no kept version shares."""
        shared, home = self.export_addresses(kept), f"{self._vertex.home}/"
        addresses = {version.number: version.address or "" for version in self.versions()}
        return [n for n, uri in addresses.items() if uri.startswith(home) and uri not in shared]

    def remove(self, number: int, trash: Path) -> None:
        """The entry in the Model Registry goes last, so a killed cleaning finds the files again."""
        version = self.version(number)
        self._update_index(lambda index: without_version(index, number))
        removal.remove(version.address or "", trash)
        claims = f"{self._vertex.home}/claims"
        for name in uris.contents(claims)[1]:
            if version.model_digest in name:
                gcs.delete(f"{claims}/{name}")
        models.delete(self._vertex, number)
        self._cached_index = None

    def _index(self) -> RegistryIndex:
        return self._cached_index or self._read()[0]

    def _update_index(self, change: Callable[[RegistryIndex], RegistryIndex]) -> RegistryIndex:
        for _ in range(_MAX_ATTEMPTS):
            index, generation, _ = self._read()
            changed = VertexIndex.model_validate(change(index).model_dump())
            if changed.champion != index.champion:
                changed = changed.model_copy(update={"promoted": time.time(), "aliased": None})
            if self._write_if(changed, generation):
                self.repair()
                return changed
            pause(1)
        raise self._conflict_error()

    def _store_version(
        self, index: RegistryIndex, version: Version | None, export: Path, run_id: str
    ) -> Version:
        manifest = read_manifest(export, Export)
        # Two exports of one model may differ in their bytes, and must not be mixed.
        name = f"{manifest.model_digest}-{key_of(manifest.files)[:8]}"
        address = (version and version.address) or self._store.address(
            self._root / "versions" / name
        )
        if version is None or not self.is_intact(version.number):
            require_intact_export(export, export)
            transfers.upload_files(transfers.files_below(export), address)
        if version is None:
            digest = manifest.model_digest
            after = max((v.number for v in index.versions if v.model_digest == digest), default=0)
            number = models.upload(self._vertex, address, digest, run_id, after)
            version = new_version(number, export, run_id).model_copy(update={"address": address})
        self._attach_evaluation(version.number, export, version.run_id)
        return version

    def _attach_evaluation(self, number: int, export: Path, run_id: str) -> None:
        """Show the metrics in the console. Nothing needs that, so a failure is only a notice."""
        evaluation = read_manifest(export, Evaluation, EVALUATION_FILE)
        try:
            models.add_evaluation(self._vertex, number, evaluation, run_id)
        except TpulineError as error:
            self._notify(Notice(f"The console will not show version {number}'s metrics. {error}"))

    def _require_intact(self, number: int) -> None:
        if self.address(number) and not self.is_intact(number):
            raise TpulineError(
                f"{self.address(number)} lacks files, so version {number} is not the model that "
                "was evaluated. Restore them, or promote another version."
            )

    def _store_of(self, number: int) -> GcsStore:
        """The store of one version, which stays in the bucket that it was registered in."""
        return GcsStore(self.folder(number), self.address(number))

    def _read(self) -> tuple[VertexIndex, int, int | None]:
        """The index reconciled with Vertex AI, its generation, and the default version."""
        content, generation = gcs.read_versioned(self._uri)
        index, live = VertexIndex(), models.versions(self._vertex)
        with suppress(DamagedFileError):  # Then it is rebuilt, as a missing one is.
            index = parse_manifest(content, VertexIndex, self._uri)
        settled = index.aliased == index.champion
        settled = settled and time.time() - index.promoted >= SETTLING_SECONDS

        def exists(version: Version) -> bool:
            entry = live.get(version.number) or models.find(self._vertex, version.number)
            return entry is not None and entry.digest == version.model_digest

        known = {version.number: version for version in index.versions if exists(version)}
        champions = tuple(number for number in index.champions if number in known)
        known |= {
            number: _recover_version(entry) for number, entry in live.items() if number not in known
        }
        versions = tuple(known[number] for number in sorted(known))
        index = index.model_copy(update={"versions": versions, "champions": champions})
        default = next((number for number, entry in live.items() if entry.is_default), None)
        if default and (settled or not champions):
            index = with_champion(index, default).model_copy(update={"aliased": default})
        self._cached_index = index
        return index, generation, default

    def _write_if(self, index: VertexIndex, generation: int) -> bool:
        unique = index.model_copy(update={"writer": uuid.uuid4().hex})
        written = gcs.write_if(self._uri, unique.model_dump_json(indent=2).encode(), generation)
        self._cached_index = unique if written else None
        return written

    def _conflict_error(self) -> TpulineError:
        return TpulineError(f"{self._uri} keeps being changed by others. Try again later.")


def _recover_version(entry: models.ModelVersion) -> Version:
    """A version that the index lacks: from an unfinished run, another bucket or another tool."""
    evaluation = manifest = None
    if entry.export:
        with suppress(TpulineError):
            store = GcsStore(Path(), entry.export)
            evaluation = store.find(Path(), Evaluation, EVALUATION_FILE)
            manifest = store.find(Path(), Export)
    return Version(
        number=entry.number,
        run_id=entry.run_id,
        created=entry.created,
        model_digest=entry.digest,
        metrics=evaluation.validation.metrics if evaluation else {},
        run_keys=(),
        address=entry.export or None,
        formats=manifest.format_names if manifest else (),
    )


def open_registry(output: str | Path | Workspace, notify: Notify = logged) -> Registry:
    if not isinstance(output, Workspace):
        return Registry(output)
    return VertexRegistry(output, output.vertex, notify) if output.vertex else Registry(output.root)
