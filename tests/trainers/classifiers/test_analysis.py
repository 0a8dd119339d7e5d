import keras
import numpy as np
import pytest
from pictures import encoded, scene
from PIL import Image, ImageDraw, ImageOps
from projects import recipe_of
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from tpuline.records.images.alignment import find_alignment, small_grey
from tpuline.specs.manifests import Records
from tpuline.trainers.classifiers import suspects
from tpuline.trainers.classifiers.calibration import calibrate
from tpuline.trainers.classifiers.familiarity import Familiarity, unit_rows
from tpuline.trainers.tasks.classification.objective import CrossEntropy


def clusters(labels, seed=0, noise=1.0):
    centres = np.random.default_rng(99).normal(size=(8, 24))
    spread = np.random.default_rng(seed).normal(0, noise, (len(labels), 24))
    return (centres[labels] + spread).astype(np.float32)


def test_suspects_are_those_of_scikit_learns_leave_one_out(monkeypatch):
    monkeypatch.setattr(suspects, "_PENALTIES", [0.5])
    monkeypatch.setattr(suspects, "_ROWS_AT_ONCE", 50)
    labels = np.arange(120) % 4
    features = clusters(labels, noise=2)
    x = unit_rows(features)
    ridge = Ridge(alpha=0.5 * len(x) * x.var(axis=0).mean())
    scores = cross_val_predict(ridge, x, np.eye(4)[labels], cv=LeaveOneOut())
    margins = scores.max(axis=1) - scores[np.arange(120), labels]
    expected = np.argsort(-margins)[: np.count_nonzero(margins)]
    ours = suspects.find_suspects(features, labels, 4)
    assert [suspect.position for suspect in ours] == expected.tolist() != []
    assert [suspect.margin for suspect in ours] == pytest.approx(margins[expected], abs=1e-4)


@pytest.mark.parametrize("multi_hot", [False, True])
def test_changed_labels_come_first_with_their_true_class(multi_hot):
    truth = np.arange(200) % 4
    labels = np.r_[(truth[:6] + 1) % 4, truth[6:]]
    first = suspects.find_suspects(
        clusters(truth, noise=0.6), np.eye(4)[labels] if multi_hot else labels, 4
    )
    assert {(s.position, *s.suggested) for s in first[:6]} == {(n, truth[n]) for n in range(6)}


def test_a_class_too_small_to_learn_is_not_suspected():
    labels = np.r_[np.arange(100) % 2, 2, 2]
    assert suspects.find_suspects(clusters(labels, noise=0.3), labels, 3) == []


def test_another_cluster_is_unfamiliar_and_new_images_of_the_known_ones_are_not():
    labels = np.arange(400) % 4
    train, validation, later = (clusters(labels, seed, noise=0.4) for seed in range(3))
    familiarity = Familiarity.fit(np.r_[train, train], validation)  # Copies must not tighten it.
    assert np.mean(familiarity.outputs(later)["unfamiliar"]) < 0.05
    assert np.mean(familiarity.outputs(clusters(labels + 4, noise=0.4))["unfamiliar"]) > 0.95


def objective(counts=(1, 1, 1), **train):
    records = Records(
        task="classification",
        key="",
        classes=tuple("abc"),
        examples={},
        shards=(),
        train_counts=counts,
    )
    return CrossEntropy(recipe_of(**train), records)


@pytest.mark.parametrize("overconfidence", [0.4, 3])
def test_calibration_undoes_a_known_factor_on_the_logits(overconfidence):
    random = np.random.default_rng(0)
    honest = random.normal(0, 2, (4000, 3)).astype(np.float32)
    labels = random.multinomial(1, softmax(honest.astype(float), axis=1)).argmax(axis=1)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, name="logits")])
    model.set_weights([overconfidence * np.eye(3), np.zeros(3)])
    loss = objective().mean_loss
    temperature = calibrate(model, model(honest).numpy(), lambda x, s: loss(x, labels, s))
    assert temperature == pytest.approx(overconfidence, rel=0.06)
    np.testing.assert_allclose(model(honest), honest, rtol=0.06)


@pytest.mark.parametrize(("balance", "expected"), [(False, [0.9, 0.09, 0.01]), (True, [1 / 3] * 3)])
def test_with_balance_a_network_that_knows_nothing_favours_no_class(balance, expected):
    labels = np.repeat(np.arange(3), (90, 9, 1))
    loss = objective((90, 9, 1), balance=balance, label_smoothing=0.1 * balance).loss

    def total(logits):
        return float(loss(np.tile(logits, (100, 1)).astype(np.float32), labels)[0])

    best = minimize(total, np.ones(3), method="Powell").x
    assert softmax(best) == pytest.approx(expected, abs=0.01)


def with_object(image, left):
    image = image.copy()
    ImageDraw.Draw(image).rectangle((left, 90, left + 50, 150), "white")
    return image


PHOTO = scene(3, (320, 240))
BELT = Image.linear_gradient("L").resize((320, 240)).point(lambda level: level // 4)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (PHOTO, ImageOps.mirror(PHOTO), "mirrored"),
        (PHOTO, PHOTO.crop((70, 10, 290, 190)), "cropped"),
        (PHOTO.crop((0, 60, 170, 230)).resize((500, 500)), PHOTO, "cropped"),
        (PHOTO, ImageOps.mirror(PHOTO.crop((30, 30, 250, 240))), "mirrored"),
        (PHOTO.crop((0, 0, 290, 220)), PHOTO.crop((25, 15, 315, 235)), "cropped"),
        (PHOTO, scene(4, (320, 240)), None),
        (PHOTO, PHOTO.point(lambda level: 0.8 * level), None),  # A fixed camera at dusk,
        (with_object(PHOTO, 60), with_object(PHOTO, 200), None),  # with something moving past,
        (with_object(PHOTO, 120), PHOTO.crop((20, 10, 310, 230)), None),  # and knocked.
        (with_object(BELT, 110), with_object(BELT, 135), None),
        (with_object(BELT, 60), with_object(BELT, 195), None),
        (with_object(BELT, 60), ImageOps.mirror(with_object(BELT, 60)), "mirrored"),
    ],
)
def test_only_a_crop_or_a_mirror_image_aligns(first, second, expected):
    assert find_alignment(*(small_grey(encoded(image)) for image in (first, second))) == expected
