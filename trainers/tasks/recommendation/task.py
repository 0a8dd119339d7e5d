"""Builds, trains, evaluates and exports a recommender, and predicts with its export."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from tpuline.records.tasks.recommendation.histories import (
    ITEMS_FILE,
    USERS_FILE,
    read_dislikes,
    read_histories,
    read_ids,
)
from tpuline.specs.dataset import Split
from tpuline.specs.manifests import Metrics, Records
from tpuline.specs.predictions import NOT_A_NUMBER, Prediction, ScoredLabel
from tpuline.specs.progress import Progress
from tpuline.specs.tasks import task_spec
from tpuline.specs.tasks.recommendation import RecommendationRecipe
from tpuline.trainers import input_pipeline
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
from tpuline.trainers.tasks.recommendation import inputs, metrics
from tpuline.trainers.tasks.recommendation.error_analysis import analyse_errors
from tpuline.trainers.tasks.recommendation.model import NeuMf
from tpuline.trainers.tasks.recommendation.results import Results, gains
from tpuline.trainers.tasks.recommendation.signatures import SCORE_SIGNATURE, write_saved_model
from tpuline.trainers.warm_start import Rows, copy_weights, match_names
from tpuline.trainers.weights.model_init import ModelInit
from tpuline.trainers.workload import Batch, InputContext, Workload

_CHECKED_USERS, _TOLERANCE = 64, 1e-3
_MAX_BATCH_PAIRS = 1 << 15


class RecommendationTask(TaskModel):
    Results = Results

    def build(
        self, recipe: RecommendationRecipe, classes: int = 0, init: ModelInit | None = None
    ) -> NeuMf:
        return NeuMf(recipe)

    def workload(
        self, folder: Path, records: Records, recipe: RecommendationRecipe, init: ModelInit | None
    ) -> Workload:
        data = functools.cache(lambda: inputs.EvalData(folder, records))

        def batches(context: InputContext, step: int) -> Iterator[Batch]:
            shards = input_pipeline.host_shards(records, "train", context)
            histories = read_histories(
                folder, records.model_copy(update={"shards": shards}), "train"
            )
            return inputs.training_batches(histories, recipe, context, step)

        def reduce_metrics(outputs: Iterable[Any]) -> Metrics:
            shape = len(data().histories.users), 1 + data().stats.eval_negatives
            scores, valid = np.zeros(shape, np.float32), np.zeros(shape, bool)
            for logits, positions in outputs:
                real = positions[:, 1] >= 0
                rows, columns = positions[real].T
                scores[rows, columns], valid[rows, columns] = logits[real], True
            return metrics.ranking_metrics(metrics.held_out_ranks(scores, valid))

        def loss(logits: Any, labels: Any) -> tuple[Any, Any]:
            return ops.sum(ops.softplus(logits) - labels * logits), ops.sum(ops.ones_like(logits))

        return Workload(
            build=self.seeded_build(recipe, len(records.classes), init),
            loss=loss,
            eval_step=lambda logits, positions: (logits, positions),
            reduce_metrics=reduce_metrics,
            metrics=task_spec(recipe.task).info.metrics,
            batches=batches,
            validation=lambda context, size: inputs.eval_batches(data(), context, size),
        )

    def warm_start(self, model: NeuMf, champion: Champion, folder: Path, records: Records) -> None:
        def rows(table: str, file: str) -> Rows:
            sources = match_names(read_ids(champion.folder / file), read_ids(folder / file))
            return Rows(model.variable(table), sources, axis=0)

        copy_weights(champion.model, model, [rows("users", USERS_FILE), rows("items", ITEMS_FILE)])

    def batch_shapes(
        self, recipe: RecommendationRecipe, classes: int, eval_batch_size: int
    ) -> tuple[Batch, Batch]:
        size, eval_pairs = recipe.batch_size, tf.TensorSpec((eval_batch_size, 2), tf.int32)
        train = tf.TensorSpec((size, 2), tf.int32), tf.TensorSpec((size,), tf.float32)
        return train, (eval_pairs, eval_pairs)

    def evaluate(
        self, predictor: Predictor, folder: Path, records: Records, split: Split, progress: Progress
    ) -> EvalOutput:
        data = inputs.EvalData(folder, records)
        score_fn = _score_fn(predictor, data)
        ranks = metrics.rank_all(data, score_fn, f"evaluating {split}", progress)
        first_outputs = score_fn(*_checked_candidates(data))
        analyse = functools.partial(analyse_errors, data, ranks)
        results = Results(*(gains(name, ranks) for name in metrics.METRIC_NAMES))
        return EvalOutput(metrics.compute_metrics(data, ranks), first_outputs, analyse, results)

    def export(
        self,
        predictor: KerasPredictor,
        folder: Path,
        records: Records,
        destination: Path,
    ) -> None:
        data = inputs.EvalData(folder, records)
        write_saved_model(predictor.model, data, read_dislikes(folder), destination)

    def check_export(
        self,
        predictor: ExportPredictor,
        expected: np.ndarray,
        folder: Path,
        records: Records,
        progress: Progress,
    ) -> float | None:
        """Compare the scores, and check that the export's two signatures agree with each other."""
        data = inputs.EvalData(folder, records)
        users, items = _checked_candidates(data)
        actual = _score_fn(predictor, data)(users, items)
        user_ids = [data.user_ids[user].encode() for user in users]
        top = predictor.runner(user_ids)
        rescored = predictor.runner.run(SCORE_SIGNATURE, user=user_ids, item=top["items"])["scores"]
        same = np.isclose(actual, expected, _TOLERANCE, _TOLERANCE, equal_nan=True).all(axis=1)
        consistent = np.isclose(top["scores"], rescored, _TOLERANCE, _TOLERANCE, equal_nan=True)
        same &= (consistent | (top["items"] == b"")).all(axis=1)
        if not same.all():
            user = user_ids[same.argmin()].decode()
            raise ExportMismatchError(f"user {user}")
        difference = float(np.abs(actual - expected).max())
        return difference if np.isfinite(difference) else None

    def predict(
        self, runner: ExportRunner, names: Sequence[str], inputs: Sequence[bytes]
    ) -> Iterator[Prediction]:
        outputs = runner([user.strip() for user in inputs])
        for n, name in enumerate(names):
            scores = outputs["scores"][n, : outputs["count"][n]]
            if not np.isfinite(scores).all():
                yield Prediction(input=name, error=NOT_A_NUMBER)
                continue
            pairs = zip(outputs["items"][n], scores.tolist(), strict=False)
            top = tuple(ScoredLabel(label=item.decode(), score=score) for item, score in pairs)
            best = top[0].model_dump() if top else {}
            yield Prediction(input=name, top=top, known_user=bool(outputs["known"][n]), **best)


def _score_fn(predictor: Predictor, data: inputs.EvalData) -> metrics.ScoreFn:
    """Scores items with a Keras model, by their indices, or with an export, by their ids."""
    if isinstance(predictor, ExportPredictor):
        user_ids, item_ids = np.array(data.user_ids, object), np.array(data.item_ids, object)
        run = functools.partial(predictor.runner.run, SCORE_SIGNATURE)
        return lambda users, items: run(user=user_ids[users], item=item_ids[items])["scores"]
    model = predictor.model
    forward = tf.function(lambda x: model(x), [tf.TensorSpec((None, 2), tf.int32)], autograph=False)

    def score(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = np.stack([np.repeat(users, items.shape[1]), items.ravel()], 1)
        batches = np.split(pairs, range(_MAX_BATCH_PAIRS, len(pairs), _MAX_BATCH_PAIRS))
        return np.concatenate([forward(batch) for batch in batches]).reshape(items.shape)

    return score


def _checked_candidates(data: inputs.EvalData) -> tuple[np.ndarray, np.ndarray]:
    """The first few users and their candidate items, on which an export is checked."""
    users, items = next(inputs.eval_candidates(data.histories, data.stats))
    return users[:_CHECKED_USERS], np.maximum(items[:_CHECKED_USERS], 0)


TASK = RecommendationTask()
