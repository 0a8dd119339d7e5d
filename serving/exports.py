"""Finds the SavedModel that a path, a gs:// address or a spec stands for."""

from pathlib import Path

from tpuline.specs.addresses import in_bucket
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.loader import load_spec
from tpuline.storage import gcs, transfers
from tpuline.storage.digests import key_of
from tpuline.storage.registry import Registry
from tpuline.storage.workspace import SAVED_MODEL, SERVING_FILE


def find_saved_model(export: str | Path, downloads: Path) -> Path:
    """The SavedModel's folder on this machine. One in a bucket is copied below `downloads`.

    `export` is a SavedModel or the folder around one. A spec or its output means the champion.
    """
    if in_bucket(str(export)):
        return _download(str(export).rstrip("/"), downloads)
    return _find_local(Path(export))


def _download(address: str, downloads: Path) -> Path:
    for uri in (address, f"{address}/{SAVED_MODEL}"):
        if gcs.find(f"{uri}/{SERVING_FILE}"):
            transfers.download_files(uri, folder := downloads / key_of(uri))
            return folder
    raise InvalidInputError(f"{address} is not a tpuline export. Give a run's `export` address.")


def registry_behind(export: str | Path) -> Registry | None:
    """The registry whose champion `export` stands for. None if it names one export."""
    path = Path(export)
    if in_bucket(str(export)) or _saved_model_in(path):
        return None
    return Registry(load_spec(path).output if _is_spec(path) else path)


def _find_local(path: Path) -> Path:
    if folder := _saved_model_in(path):
        return folder
    registry = registry_behind(path)
    if registry and (champion := registry.champion()):
        return registry.folder(champion.number) / SAVED_MODEL
    problem = "has no champion yet" if _is_spec(path) else "is not a tpuline export"
    raise InvalidInputError(
        f"{path} {problem if path.exists() else 'does not exist'}. Give the `export` folder that "
        "`tpuline run` printed, or a spec that has promoted a model."
    )


def _saved_model_in(path: Path) -> Path | None:
    return next((f for f in (path, path / SAVED_MODEL) if (f / SERVING_FILE).is_file()), None)


def _is_spec(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".yaml", ".yml", ".json")
