"""A model and its inputs, checked against each other, and the loop that streams them through it."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from tpuline.pipelines.prediction import drawings
from tpuline.pipelines.prediction.image_inputs import image_source
from tpuline.pipelines.prediction.items import Item, Source, load_image
from tpuline.pipelines.prediction.tables import TableOptions
from tpuline.pipelines.prediction.text_inputs import text_source
from tpuline.records.cache import Cache
from tpuline.records.parallel import ordered_map
from tpuline.records.sources.listing import Listing
from tpuline.records.sources.path_resolver import PathResolver
from tpuline.specs.addresses import in_bucket
from tpuline.specs.errors import InvalidInputError, first_line, printable
from tpuline.specs.manifests import ServingInfo
from tpuline.specs.predictions import DEFAULT_MIN_SCORE, DEFAULT_TOP, Prediction
from tpuline.specs.progress import Progress, ProgressEvent
from tpuline.specs.tasks import task_spec
from tpuline.storage import gcs
from tpuline.storage.manifests import read_manifest
from tpuline.storage.workspace import SERVING_FILE
from tpuline.trainers.tasks import ExportRunner, task_model

BATCH_SIZE = 16
_NO_OPTIONS = TableOptions()


class PredictionJob:
    """Making one checks the arguments and finds the inputs. It does not load the model."""

    def __init__(
        self,
        saved_model: Path,
        inputs: Sequence[str | Path],
        cache: Cache,
        *,
        min_score: float | None = None,
        draw: str | Path | None = None,
        top: int | None = None,
        tables: TableOptions = _NO_OPTIONS,
    ) -> None:
        self.saved_model = saved_model
        self.model = read_manifest(saved_model, ServingInfo, SERVING_FILE)
        self.info = info = task_spec(self.model.task).info
        if draw and not info.finds_objects:
            raise InvalidInputError(
                f"--draw is for a detector, and this model is for {info.name}. Remove it."
            )
        if min_score is not None and not info.reads_images:
            raise InvalidInputError(
                f"--min-score is for models of images, and this one is for {info.name}. Remove it."
            )
        self._min_score, self._top = min_score, top or DEFAULT_TOP
        finder, arguments = PathResolver(cache, Listing()), list(map(str, inputs))

        def sources() -> list[Source]:
            if info.reads_images:
                return [image_source(argument, finder, tables) for argument in arguments]
            return [text_source(argument, cache, tables) for argument in arguments]

        self._sources, self._drawings = sources(), {}
        sizes = [source.size for source in self._sources]
        self.total = 0 if None in sizes else sum(filter(None, sizes))
        self._readers = gcs.CONNECTIONS if any(map(in_bucket, arguments)) else None
        if draw:
            names = [item.input for source in sources() for item in source.items]
            self._drawings = drawings.drawing_paths(names, Path(draw))

    def batches(self) -> Iterator[list[Item]]:
        """The loaded items. Images are read and checked a little ahead."""
        items: Iterator[Item] = (item for source in self._sources for item in source.items)
        if self.info.reads_images:
            items = ordered_map(load_image, items, self._readers)
        while batch := list(itertools.islice(items, BATCH_SIZE)):
            yield batch

    def run(self, progress: Progress) -> Iterator[Prediction]:
        """One prediction for each input, in order, from the model on this machine."""
        from tpuline.serving.runner import SavedModelRunner

        runner, done = SavedModelRunner(self.saved_model), 0

        def predict_batch(batch: list[Item]) -> list[Prediction]:
            return list(self.predict(runner, batch))

        # A second batch uses the cores that are idle while the first one's images are decoded.
        for predictions in ordered_map(predict_batch, self.batches(), threads=2, ahead=4):
            yield from predictions
            done += len(predictions)
            progress(ProgressEvent("predicting", done, self.total, self.info.unit))

    def predict(self, runner: ExportRunner, batch: Sequence[Item]) -> Iterator[Prediction]:
        outputs = iter(self._outputs(runner, [item for item in batch if not item.error]))
        for item in batch:
            names = {"input": printable(item.input), "id": printable(item.id)}
            if item.error:
                yield Prediction(input="", error=printable(item.error)).model_copy(update=names)
                continue
            result = next(outputs).from_score(self._min_score or 0)
            if (path := self._drawings.get(item.input)) and not result.error:
                assert isinstance(item.content, bytes)
                shown = result.from_score(DEFAULT_MIN_SCORE) if self._min_score is None else result
                drawings.draw(item.content, shown, self.model.classes, path)
                names["drawing"] = printable(str(path))
            yield result.model_copy(update={**names, "top": result.top[: self._top]})

    def _outputs(self, runner: ExportRunner, items: Sequence[Item]) -> list[Prediction]:
        from tensorflow.errors import InvalidArgumentError

        contents = [item.content for item in items if isinstance(item.content, bytes)]
        names = [printable(item.input) for item in items]
        try:
            return (
                list(task_model(self.info.name).predict(runner, names, contents)) if items else []
            )
        except InvalidArgumentError as error:
            if len(items) == 1:
                return [Prediction(input="", error=f"the model refuses it ({first_line(error)})")]
            return [output for item in items for output in self._outputs(runner, [item])]
