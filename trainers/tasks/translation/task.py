"""Builds, trains, evaluates and exports a translator, and predicts with its export."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tpuline.records.tasks.translation.text import VOCABULARY_FILE
from tpuline.specs.dataset import Split
from tpuline.specs.errors import TpulineError
from tpuline.specs.manifests import Metrics, Records
from tpuline.specs.predictions import NOT_A_NUMBER, Prediction
from tpuline.specs.progress import Progress, ProgressEvent
from tpuline.specs.tasks import task_spec
from tpuline.specs.tasks.translation import TranslationRecipe
from tpuline.trainers.tasks import (
    Champion,
    EvalOutput,
    ExportMismatchError,
    ExportPredictor,
    ExportRunner,
    KerasPredictor,
    Predictor,
    TaskModel,
)
from tpuline.trainers.tasks.translation import inputs, signatures
from tpuline.trainers.tasks.translation.beam_search import NEG_INF
from tpuline.trainers.tasks.translation.error_analysis import analyse_errors
from tpuline.trainers.tasks.translation.gnmt import Gnmt
from tpuline.trainers.tasks.translation.metrics import TranslationEvaluator
from tpuline.trainers.tasks.translation.results import Results
from tpuline.trainers.tasks.translation.tokenizer import Tokenizer
from tpuline.trainers.tasks.translation.transformer import Transformer
from tpuline.trainers.weights.model_init import ModelInit
from tpuline.trainers.workload import Batch, Workload

_CHECKED_EXAMPLES, _SERVING_BATCH_SIZE = 64, 32
# Batch shapes change the order of float sums, and a near tie in beam search may fall the other way.
_MIN_MATCHING_FRACTION, _TOLERANCE = 0.9, 1e-2

# A translation and its score, or None and NaN if the model's output was NaN.
ScoredText = tuple[str | None, float]


class TranslationTask(TaskModel):
    Results = Results

    def build(
        self, recipe: TranslationRecipe, classes: int = 0, init: ModelInit | None = None
    ) -> keras.Model:
        return Transformer(recipe) if recipe.info.heads else Gnmt(recipe)

    def workload(
        self, folder: Path, records: Records, recipe: TranslationRecipe, init: ModelInit | None
    ) -> Workload:
        length = recipe.translator.scored_length
        sentences = functools.cache(lambda: inputs.read_sentences(folder, records, "validation"))

        def reduce_metrics(batches: Iterable[Any]) -> Metrics:
            tokenizer, by_position = Tokenizer(folder), dict[int, ScoredText]()
            for (tokens, scores), positions in batches:
                outputs = _scored_texts(tokenizer.decode(tokens), scores)
                by_position.update(zip(positions.tolist(), outputs, strict=True))
            hypotheses = [by_position[n][0] for n in range(len(sentences()))]
            return TranslationEvaluator(records).corpus_metrics(sentences(), hypotheses)

        return Workload(
            build=self.seeded_build(recipe, len(records.classes), init),
            loss=lambda outputs, _: (ops.sum(outputs[0]), ops.sum(outputs[1])),
            eval_step=lambda outputs, positions: (outputs, positions),
            reduce_metrics=reduce_metrics,
            metrics=task_spec(recipe.task).info.metrics,
            batches=functools.partial(inputs.training_batches, folder, records, recipe),
            validation=lambda context, n: inputs.eval_batches(sentences(), length, context, n),
        )

    def warm_start(self, model: Any, champion: Champion, folder: Path, records: Records) -> None:
        if len({(place / VOCABULARY_FILE).read_bytes() for place in (folder, champion.folder)}) > 1:
            raise TpulineError(
                f"train.warm_start: {folder} has another vocabulary than the champion. Validate "
                "and convert the data again, with train.warm_start set."
            )
        super().warm_start(model, champion, folder, records)

    def batch_shapes(
        self, recipe: TranslationRecipe, classes: int, eval_batch_size: int
    ) -> tuple[Batch, Batch]:
        rows = tf.TensorSpec((recipe.batch_size, recipe.translator.length), tf.int32)
        sources = tf.TensorSpec((eval_batch_size, recipe.translator.scored_length), tf.int32)
        positions = tf.TensorSpec((eval_batch_size,), tf.int32)
        return ({"inputs": rows, "targets": rows}, ()), (sources, positions)

    def evaluate(
        self, predictor: Predictor, folder: Path, records: Records, split: Split, progress: Progress
    ) -> EvalOutput:
        sentences = inputs.read_sentences(folder, records, split)
        outputs = _translate_all(predictor, sentences, folder, f"evaluating {split}", progress)
        first = np.array([(text or "", str(score)) for text, score in outputs[:_CHECKED_EXAMPLES]])
        evaluator, hypotheses = TranslationEvaluator(records), [text for text, _ in outputs]
        metrics = evaluator.compute_metrics(sentences, hypotheses)
        analyse = functools.partial(analyse_errors, sentences, hypotheses)
        return EvalOutput(metrics, first, analyse, evaluator.results(sentences, hypotheses))

    def export(
        self,
        predictor: KerasPredictor,
        folder: Path,
        records: Records,
        destination: Path,
    ) -> None:
        signatures.write_saved_model(predictor.model, Tokenizer(folder), destination)

    def check_export(
        self,
        predictor: ExportPredictor,
        expected: np.ndarray,
        folder: Path,
        records: Records,
        progress: Progress,
    ) -> float | None:
        """`expected` came from SentencePiece's ids, so this checks the export's tokenizer too."""
        sentences = inputs.read_sentences(folder, records, "validation")[: len(expected)]
        outputs = _translate_all(predictor, sentences, folder, "checking", progress)
        scores, expected_scores = np.array([s for _, s in outputs]), expected[:, 1].astype(float)
        same = np.array([text or "" for text, _ in outputs]) == expected[:, 0]
        same &= np.isclose(scores, expected_scores, _TOLERANCE, _TOLERANCE, equal_nan=True)
        if same.mean() < _MIN_MATCHING_FRACTION:
            raise ExportMismatchError(
                f"{(~same).sum():,} of {len(same):,} sentences, first on validation example "
                f"{same.argmin()}"
            )
        difference = float(np.abs(scores - expected_scores)[same].max())
        return difference if np.isfinite(difference) else None

    def predict(
        self, runner: ExportRunner, names: Sequence[str], inputs: Sequence[bytes]
    ) -> Iterator[Prediction]:
        outputs = runner(inputs)
        texts, flags = _scored_texts(outputs["translation"], outputs["score"]), outputs["truncated"]
        for name, (text, score), truncated in zip(names, texts, flags.tolist(), strict=True):
            if text is None:
                yield Prediction(input=name, error=NOT_A_NUMBER)
            else:
                yield Prediction(input=name, translation=text, score=score, truncated=truncated)


def _translate_all(
    predictor: Predictor,
    sentences: Sequence[inputs.Sentence],
    folder: Path,
    activity: str,
    progress: Progress,
) -> list[ScoredText]:
    """Translate sentences of similar length together. The results are in the order given."""
    if isinstance(predictor, ExportPredictor):
        size = _SERVING_BATCH_SIZE

        def translate(batch: list[inputs.Sentence]) -> list[ScoredText]:
            outputs = predictor.runner([sentence.source.encode() for sentence in batch])
            return _scored_texts(outputs["translation"], outputs["score"])
    else:
        size, tokenizer = predictor.batch_size, Tokenizer(folder)
        signature = [tf.TensorSpec((None, None), tf.int32)]
        beam_search = tf.function(predictor.model.translate, signature, autograph=False)

        def translate(batch: list[inputs.Sentence]) -> list[ScoredText]:
            shape = len(batch), max(len(sentence.ids) for sentence in batch)
            tokens, scores = beam_search(inputs.pad_ids(batch, shape))
            return _scored_texts(tokenizer.decode(tokens), scores)

    results: dict[int, ScoredText] = {}
    for positions in inputs.batch_by_length(sentences, size):
        results.update(zip(positions, translate([sentences[n] for n in positions]), strict=True))
        progress(ProgressEvent(activity, len(results), len(sentences), "sentences"))
    return [results[n] for n in range(len(sentences))]


def _scored_texts(texts: Any, scores: Any) -> list[ScoredText]:
    pairs = zip(np.asarray(texts), np.asarray(scores).tolist(), strict=True)
    return [(text.decode(), s) if s > NEG_INF / 2 else (None, np.nan) for text, s in pairs]


TASK = TranslationTask()
