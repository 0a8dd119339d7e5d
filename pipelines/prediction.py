"""Runs an exported model on image files or on text."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tpuline.pipelines.text_inputs import read_texts
from tpuline.records.cache import scratch_folder
from tpuline.records.images import decoder
from tpuline.records.images.overlays import Overlay, draw_overlays
from tpuline.records.parallel import ordered_map
from tpuline.records.sources.folders import images_below
from tpuline.records.sources.listing import Listing
from tpuline.records.sources.tree import LocalFolder, local_file
from tpuline.serving.exports import find_saved_model
from tpuline.specs.errors import InvalidInputError, printable
from tpuline.specs.manifests import ServingInfo
from tpuline.specs.predictions import DEFAULT_MIN_SCORE, DEFAULT_TOP, Prediction
from tpuline.specs.progress import Progress, ProgressEvent, silent
from tpuline.specs.tasks import task_spec
from tpuline.storage.atomic import atomic_write
from tpuline.storage.manifests import read_manifest
from tpuline.storage.workspace import SERVING_FILE
from tpuline.trainers.tasks import task_model

_BATCH_SIZE = 16


def find_export(export: str | Path) -> tuple[Path, ServingInfo]:
    """The SavedModel's folder on this machine, and its task and classes."""
    folder = find_saved_model(export, scratch_folder())
    return folder, read_manifest(folder, ServingInfo, SERVING_FILE)


def predict(
    export: str | Path,
    inputs: Sequence[str | Path],
    progress: Progress = silent,
    *,
    min_score: float | None = None,
    draw: str | Path | None = None,
    top: int | None = None,
) -> list[Prediction]:
    """One prediction for each input, in order.

    `export` is a SavedModel or the folder around one; a spec or its output means the champion.
    `inputs` are image files and folders, in any format that training takes. For a model that reads
    text, they are strings, or files with one on each line. `top` limits the classes or items given.
    Classes and objects below `min_score` are left out. Objects are drawn in images saved to `draw`.
    """
    folder, model = find_export(export)
    info = task_spec(model.task).info
    if draw and not info.finds_objects:
        raise InvalidInputError(
            f"--draw is for a detector, and {export} is for {model.task}. Remove it."
        )
    if min_score is not None and not info.reads_images:
        raise InvalidInputError(
            f"--min-score is for models of images, and {export} is for {model.task}. Remove it."
        )
    items = list(_image_paths(inputs) if info.reads_images else read_texts(inputs))
    drawings = _drawing_paths(items, Path(draw)) if draw else {}
    from tpuline.serving.runner import SavedModelRunner

    task, runner = task_model(model.task), SavedModelRunner(folder)
    predictions = []
    for start in range(0, len(items), _BATCH_SIZE):
        batch = items[start : start + _BATCH_SIZE]
        contents = ordered_map(_read_image, batch) if info.reads_images else map(str.encode, batch)
        loaded = list(zip(batch, contents, strict=True))
        names = [printable(item) for item, content in loaded if isinstance(content, bytes)]
        readable = [content for _, content in loaded if isinstance(content, bytes)]
        outputs = iter(task.predict(runner, names, readable) if readable else ())
        for item, content in loaded:
            if not isinstance(content, bytes):
                predictions.append(Prediction(input=printable(item), error=str(content)))
                continue
            result = next(outputs).from_score(min_score or 0)
            if item in drawings and not result.error:
                shown = result.from_score(DEFAULT_MIN_SCORE) if min_score is None else result
                _draw(content, shown, model.classes, drawings[item])
                result = result.model_copy(update={"drawing": printable(str(drawings[item]))})
            predictions.append(result.model_copy(update={"top": result.top[: top or DEFAULT_TOP]}))
        progress(ProgressEvent("predicting", len(predictions), len(items), info.unit))
    return predictions


def _image_paths(inputs: Sequence[str | Path]) -> Iterator[str]:
    for path in map(Path, inputs):
        if not path.exists():
            raise InvalidInputError(f"{path} does not exist. Give image files, or folders of them.")
        if not path.is_dir():
            yield str(path)
        elif files := list(images_below(Listing(), LocalFolder(str(path)))):
            yield from (str(Path(file.path)) for file in files)
        else:
            raise InvalidInputError(f"{path} holds no image. Give image files, or folders of them.")


def _read_image(path: str) -> bytes | decoder.UnreadableImageError:
    file = local_file(path)
    try:
        file.check()
        return decoder.to_jpeg(Path(path).read_bytes())
    except OSError as error:
        return decoder.UnreadableImageError(f"cannot be read ({error.strerror})")
    except decoder.UnreadableImageError as error:
        return error


def _drawing_paths(images: Sequence[str], folder: Path) -> dict[str, Path]:
    """Keeps the images' subfolders and extensions, so that no drawing overwrites another file."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {image: Path(os.path.abspath(image)) for image in images}
    root = os.path.commonpath([path.parent for path in paths.values()] or [Path("/")])
    return {image: folder / f"{paths[image].relative_to(root)}.predicted.jpg" for image in images}


def _draw(jpeg: bytes, prediction: Prediction, classes: Sequence[str], path: Path) -> None:
    marks = [
        Overlay(o.label, f"{o.label} {o.score:.2f}", o.box, o.mask.model_dump() if o.mask else None)
        for o in prediction.objects or ()
    ]
    with atomic_write(path, durable=False) as file:
        draw_overlays(jpeg, marks, classes).save(file, "JPEG", quality=90)
