"""Downloads from huggingface.co."""

from pathlib import Path

from tpuline.specs.errors import InvalidInputError, TpulineError, first_line


def download(repo: str, filename: str, revision: str | None = None) -> Path:
    """The file's local copy. One that was downloaded before is used without asking the hub."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repo, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(repo, filename, revision=revision))
    except (
        errors.HFValidationError,
        errors.RemoteEntryNotFoundError,
        errors.RepositoryNotFoundError,
        errors.RevisionNotFoundError,
    ):
        raise InvalidInputError(
            f"model.weights: huggingface.co has no {filename} in {repo}"
            f"{f' at {revision}' if revision else ''}, or it is private. "
            "Check the name, or set HF_TOKEN."
        ) from None
    except Exception as error:  # The hub's client passes on its HTTP library's own errors.
        cause = first_line(error)
        raise TpulineError(
            f"model.weights: could not download {filename} of {repo} ({cause}). Check the name "
            "and the connection, give a local .safetensors file, or set model.weights to null."
        ) from error
