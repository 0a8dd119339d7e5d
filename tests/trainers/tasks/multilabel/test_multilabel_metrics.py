import numpy as np
import pytest
import tensorflow as tf
from projects import init_of, own, recipe_of
from scipy.special import logit
from sklearn import metrics as reference

from tpuline.specs import InvalidInputError, ModelSpec
from tpuline.specs.manifests import Records
from tpuline.trainers.tasks.multilabel.metrics import MetricAccumulator
from tpuline.trainers.tasks.multilabel.objective import BinaryCrossEntropy
from tpuline.trainers.tasks.multilabel.task import TASK

CLASSES = ("a", "b", "c", "d")
THRESHOLDS = np.array([0.5, 0.25, 0.75, 0.5], np.float32)


def sample(seed, count=90, skill=0.3):
    random = np.random.default_rng(seed)
    labels = random.random((count, 4)) < [0.5, 0.15, 0.3, 0.8]
    scores = skill * labels + (1 - skill) * random.random(labels.shape)
    return labels, scores.round(1).astype(np.float32)  # With many ties.


def accumulated(labels, scores, model_classes=CLASSES):
    accumulator = MetricAccumulator(CLASSES, model_classes)
    for rows in np.array_split(np.arange(len(labels)), 4):
        outputs = {"probabilities": scores[rows], "thresholds": THRESHOLDS[None, : scores.shape[1]]}
        accumulator.add_outputs(outputs, labels[rows].astype(np.float32))
    return accumulator


@pytest.mark.parametrize("seed", range(3))
def test_the_scores_are_scikit_learns_on_all_images_and_on_any_subset(seed):
    labels, scores = sample(seed)
    predicted, accumulator = scores >= THRESHOLDS, accumulated(labels, scores)
    for kept in (np.ones(90, bool), np.arange(90) % 3 > 0):
        expected = {
            "map": reference.average_precision_score(labels[kept], scores[kept]),
            "f1": reference.f1_score(labels[kept], predicted[kept], average="macro"),
        }
        assert {n: accumulator.results().metric(n, kept) for n in expected} == pytest.approx(
            expected
        )
    result = accumulator.metrics()
    rows = [(c.precision, c.recall, c.metrics["f1"], c.examples) for c in result.per_class]
    by_class = reference.precision_recall_fscore_support(labels, predicted)
    np.testing.assert_allclose(np.transpose(rows), by_class)
    always = np.ones(labels.shape)
    assert result.details["baseline"] == pytest.approx(
        {
            "map": reference.average_precision_score(labels, always),
            "f1": reference.f1_score(labels, always, average="macro"),
        }
    )
    assert len(accumulator.mistakes) == (labels != predicted).any(axis=1).sum()


def test_classes_are_matched_by_name_and_one_that_the_model_lacks_is_never_predicted():
    labels, _ = sample(0)
    result = accumulated(labels, labels[:, [3, 0, 2]].astype(np.float32), ("d", "a", "c")).metrics()
    assert [row.recall for row in result.per_class] == [1, 0, 1, 1]


def test_guessing_seldom_beats_the_chance_level_and_skill_does():
    def beats_chance(seed, skill):
        result = accumulated(*sample(seed, 40, skill)).metrics()
        return result.metrics["map"] > max(result.chance["map"], result.baseline)

    assert sum(beats_chance(seed, 0) for seed in range(40)) <= 4
    assert all(beats_chance(seed, 0.4) for seed in range(5))


def test_outputs_that_are_not_numbers_give_no_score():
    labels, scores = sample(0)
    scores[3, 1] = np.nan
    assert accumulated(labels, scores).metrics().metrics == {"map": None, "f1": None}


def objective(**train):
    sizes = {"examples": {"train": 100}, "train_counts": (50, 2, 20, 80)}
    records = Records(task="multilabel", key="", classes=CLASSES, shards=(), **sizes)
    return BinaryCrossEntropy(recipe_of(label_smoothing=0, **train), records)


@pytest.mark.parametrize(("balance", "weights"), [(False, 1.0), (True, [1.0, 49, 4, 1])])
def test_the_loss_is_tensorflows(balance, weights):
    labels, scores = (array.astype(np.float32) for array in sample(0))
    expected = tf.nn.weighted_cross_entropy_with_logits(
        labels, scores + np.log(weights, dtype=np.float32), tf.constant(weights)
    )
    total, count = objective(balance=balance).loss(scores, labels)
    assert (float(total), float(count)) == (pytest.approx(np.sum(expected), rel=1e-5), 90)


@pytest.mark.parametrize("balance", [False, True])
def test_a_network_that_knows_nothing_does_best_by_giving_each_classs_share(balance):
    labels = np.float32(np.arange(100)[:, None] < [50, 2, 20, 80])
    logits = tf.Variable(logit(labels.mean(axis=0)))
    with tf.GradientTape() as tape:
        total, _ = objective(balance=balance).loss(tf.broadcast_to(logits, labels.shape), labels)
    np.testing.assert_allclose(tape.gradient(total, logits), 0, atol=1e-3)


def test_a_network_that_ends_in_a_sigmoid_is_refused():
    recipe = recipe_of(model=own("with_sigmoid"))
    with pytest.raises(InvalidInputError, match="ends in a sigmoid"):
        TASK.build(recipe, 3, init_of(ModelSpec(**own("with_sigmoid"))))


def test_a_threshold_moves_to_where_a_class_is_told_apart_unless_its_images_are_few():
    labels = np.arange(60)[:, None] < [30, 30, 30, 5]
    scores = np.where(labels, [0.9, 0.32, 0.97, 0.32], [0.1, 0.1, 0.78, 0.1])
    assert objective().thresholds(logit(scores), labels) == (0.5, 0.3, 0.8, 0.5)
