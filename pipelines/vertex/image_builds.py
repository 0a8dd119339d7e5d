"""Builds the images that a spec needs, from the installed tpuline and its pinned requirements."""

import re
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

from tpuline.cloud import container_images
from tpuline.cloud.container_images import Kind
from tpuline.cloud.release import package_files
from tpuline.pipelines.vertex import cloud_spec
from tpuline.specs.cloud import ImagesSpec
from tpuline.specs.errors import InvalidInputError
from tpuline.specs.progress import Notify, logged
from tpuline.specs.run import RunSpec
from tpuline.storage import gcs
from tpuline.storage.atomic import write_text

_EXTRAS: dict[Kind, tuple[str, ...]] = {
    "steps": ("beam", "bigtable", "export"),
    "tpu": ("tpu",),
    "gpu": (),
}
# What `tpuline serve` imports, beside TensorFlow.
_SERVING_PACKAGES = {
    *("cronsim", "filelock", "google-cloud-storage", "google-crc32c", "httptools", "keras"),
    *("numpy", "orjson", "pillow", "pillow-heif", "pydantic", "pyyaml", "rich", "ruamel.yaml"),
    *("simplejpeg", "starlette", "typer", "tzdata", "uvicorn", "webencodings", "xxhash"),
}


def write_context(folder: Path) -> None:
    """Write the folder that `docker build` needs, for every kind of image."""
    if any(folder.glob("*")):
        raise InvalidInputError(f"{folder} holds other files. Name an empty or a new folder.")
    for name, path in package_files().items():
        (folder / "tpuline" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / "tpuline" / name)
        if name.startswith("docker/"):
            shutil.copyfile(path, folder / path.name)
    # Only `plan` and the TPU's job use JAX.
    packages = {
        kind: [line for line in _requirements(extras) if kind == "tpu" or _name_of(line) != "jax"]
        for kind, extras in _EXTRAS.items()
    }
    pins = (folder / "requirements.txt").read_text().split()
    [tensorflow] = (pin for pin in pins if pin.startswith("tensorflow=="))
    packages["serving"] = [line for line in _requirements() if _name_of(line) in _SERVING_PACKAGES]
    packages["serving"].append(tensorflow.replace("tensorflow", "tensorflow-cpu"))
    for kind, lines in packages.items():
        write_text(folder / f"{kind}.in", "".join(f"{line}\n" for line in lines))


def build_images(spec: RunSpec, notify: Notify = logged) -> dict[str, str]:
    """Build the missing images, except those in `cloud.images`. Returns each one's address."""
    vertex = cloud_spec.resolve_context(spec)
    custom = spec.cloud.images if spec.cloud else ImagesSpec()
    kinds: list[Kind] = [] if custom.steps else ["steps"]
    if not custom.train and (kind := cloud_spec.training_image(spec, vertex)) != "steps":
        kinds.append(kind)
    if not custom.serving:
        kinds.append("serving")
    tags = {kind: container_images.tagged(vertex, kind) for kind in kinds}
    if missing := [kind for kind in kinds if container_images.pinned(tags[kind]) is None]:
        for repository in {container_images.repository(vertex, kind) for kind in missing}:
            container_images.make_repository(vertex, repository, notify)
        context = f"{vertex.home}/images/{vertex.release}-{'-'.join(missing)}.tar.gz"
        with tempfile.TemporaryDirectory(prefix="tpuline-") as scratch:
            write_context(Path(scratch, "context"))
            archive = shutil.make_archive(f"{scratch}/context", "gztar", f"{scratch}/context")
            gcs.upload(Path(archive), context)
        container_images.build(vertex, context, missing, notify)
    return {kind: container_images.pinned(tag) or tag for kind, tag in tags.items()}


def _requirements(extras: tuple[str, ...] = ()) -> list[str]:
    """The package's dependencies with these extras. requirements.txt pins their versions."""
    packages = []
    for line in metadata.requires("tpuline") or ():
        extra = re.search(r"""; *extra == ["'](\w+)["']""", line)
        if extra is None or extra[1] in extras:
            packages.append(line[: extra.start()] if extra else line)
    return packages


def _name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]
