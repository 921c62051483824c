"""Certified radii against attacks, and against the exact distance for linear models."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, load_iris, make_multilabel_classification
from sklearn.decomposition import PCA, FastICA, IncrementalPCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    RobustScaler,
    StandardScaler,
)
from sklearn.random_projection import SparseRandomProjection
from torch import nn

from sklip import (
    LCCMLPClassifier,
    LCCMLPRegressor,
    LCCNetClassifier,
    MaxGainMLPClassifier,
    SGTNetwork,
    SVMUpdateMLPClassifier,
)
from sklip.nets import WideResNet, certified_radius, minimum_adversarial_noise

NORMS = (1, 2, np.inf)
DUAL = {1: np.inf, 2: 2, np.inf: 1}
X, y = load_iris(return_X_y=True)
UNITS = np.array([1, 100, 0.01, 5])
X = X * UNITS
ROWS = X[::10]
QUICK = {"max_epochs": 4, "random_state": 0}


def linear_net():
    return LCCMLPClassifier((), max_norm=4, max_epochs=1, random_state=0)


def exact_distance(model, rows, norm, wrap=np.asarray):
    """Return the distance to the nearest boundary of a model with affine logits."""
    logits = model.decision_function(wrap(rows))
    steps = np.diag(rows.std(axis=0) * 100)
    slopes = (model.decision_function(wrap(rows[0] + steps)) - logits[0]).T / steps.max(
        0
    )
    distances = []
    for row in logits:
        c, others = row.argmax(), np.arange(len(row)) != row.argmax()
        lengths = np.linalg.norm(slopes[c] - slopes[others], DUAL[norm], axis=1)
        distances.append(min((row[c] - row[others]) / lengths))
    return np.array(distances)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [StandardScaler()],
        [StandardScaler(with_std=False), "passthrough", MinMaxScaler((-3, 2))],
        [RobustScaler(), PCA(3, whiten=True)],
        [MaxAbsScaler(), IncrementalPCA(n_components=2), StandardScaler()],
        [make_pipeline(StandardScaler(), TruncatedSVD(3)), SelectKBest(k=2)],
        [StandardScaler(), FastICA(2, random_state=0)],
        [LinearDiscriminantAnalysis()],
        [StandardScaler(), SparseRandomProjection(3, random_state=0)],
        [make_union(MinMaxScaler(), PCA(1, whiten=True))],
        [make_column_transformer((MinMaxScaler(), [3, 1]), remainder="passthrough")],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_both_are_exact_for_a_linear_model_in_original_units(steps):
    model = make_pipeline(*steps, linear_net()).fit(X, y)
    for norm in NORMS:
        exact = exact_distance(model, ROWS, norm)
        radius = certified_radius(model, ROWS, norm)
        size = minimum_adversarial_noise(model, ROWS, norm, max_iter=2)
        assert (radius < size).all()
        np.testing.assert_allclose(radius, exact, rtol=2e-3, atol=1e-7)
        np.testing.assert_allclose(size, exact, rtol=2e-3, atol=1e-6)


def test_frames_named_columns_and_searches():
    def frame(rows):
        return pd.DataFrame(rows, columns=list("abcd"))

    columns = make_column_transformer(
        (StandardScaler(), slice("b", "c")), (MinMaxScaler(), ["d"]), ("drop", ["a"])
    )
    columns.set_params(transformer_weights={"minmaxscaler": 3})
    pipeline = make_pipeline(columns, linear_net()).set_output(transform="pandas")
    model = GridSearchCV(pipeline, {}, cv=2).fit(frame(X), y)
    exact = exact_distance(model, ROWS, 2, frame)
    np.testing.assert_allclose(certified_radius(model, frame(ROWS)), exact, rtol=2e-3)
    _, noise = minimum_adversarial_noise(model, frame(ROWS), return_noise=True)
    assert not noise[:, 0].any()


@pytest.mark.parametrize("order", ["dcba", "cda", "eabcd"])
def test_noise_follows_the_columns_of_the_frame_given(order):
    frame = pd.DataFrame(X, columns=list("abcd"))
    columns = make_column_transformer((StandardScaler(), ["a", "c", "d"]))
    model = make_pipeline(columns, linear_net()).fit(frame, y)
    rows = frame.assign(e=1.0)[list(order)][::10]
    _, noise = minimum_adversarial_noise(model, rows, max_iter=2, return_noise=True)
    assert (model.predict(rows + noise) != model.predict(rows)).all()
    np.testing.assert_allclose(
        certified_radius(model, rows), certified_radius(model, frame[::10])
    )


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("step", [StandardScaler(), MinMaxScaler(), PCA(3)], ids=str)
def test_float32_rows_far_from_zero(step, wrap):
    rows = wrap((X / UNITS + 1000).astype(np.float32))
    model = make_pipeline(step, linear_net()).fit(rows, y)
    radius, predicted = certified_radius(model, rows), model.predict(rows)
    size, noise = minimum_adversarial_noise(model, rows, max_iter=2, return_noise=True)
    assert (model.predict(rows + noise) != predicted).all()
    assert (model.predict(rows + noise * (radius / size)[:, None]) == predicted).all()


@pytest.mark.parametrize(
    ("library", "kind"), [("polars", "DataFrame"), ("pyarrow", "table")]
)
def test_float32_frames_of_other_libraries(library, kind):
    wrap = getattr(pytest.importorskip(library), kind)
    rows = (X / UNITS + 1000).astype(np.float32)
    narrow, wide = (
        wrap(dict(zip("abcd", A.T, strict=True))) for A in (rows, rows.astype(float))
    )
    model = make_pipeline(StandardScaler(), linear_net()).fit(narrow, y)
    radius = certified_radius(model, narrow)
    taken_off = certified_radius(model, wide) - radius
    assert ((taken_off > 1e-5) & (taken_off < 1e-3)).all()


@pytest.mark.parametrize("function", [certified_radius, minimum_adversarial_noise])
def test_a_scaler_without_copies_leaves_the_rows_alone(function):
    model = make_pipeline(StandardScaler(copy=False), linear_net()).fit(X.copy(), y)
    rows = ROWS.copy()
    function(model, rows)
    np.testing.assert_array_equal(rows, ROWS)


def check_no_attack_gets_inside(model, rows, norm):
    radius = certified_radius(model, rows, norm)
    size, noise = minimum_adversarial_noise(model, rows, norm, return_noise=True)
    assert (radius > 0).all()
    assert (radius < size).all()
    np.testing.assert_allclose(
        np.linalg.norm(noise.reshape(len(rows), -1), norm, 1), size
    )

    def changed(shift):
        differs = model.predict(rows + shift) != model.predict(rows)
        return differs.reshape(len(rows), -1).any(axis=1)

    assert changed(noise).all()
    assert not changed(0.99 * noise).any()
    rng = np.random.default_rng(0)
    for shift in (noise, *rng.normal(size=(5, *rows.shape))):
        lengths = np.linalg.norm(shift.reshape(len(rows), -1), norm, axis=1)
        assert not changed((shift.T * radius / lengths).T).any()
    return np.median(size / radius)


@pytest.mark.parametrize(
    ("net", "norm"),
    [
        (LCCMLPClassifier((12, 12), max_norm=4, **QUICK), 2),
        (MaxGainMLPClassifier((12,), dropout=0.3, **QUICK), np.inf),
        (SVMUpdateMLPClassifier((12,), **QUICK), 1),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("classes", [np.array(["a", "b", "c"])[y], y == 2], ids=[3, 2])
def test_no_attack_gets_inside_the_radius(net, norm, classes):
    model = make_pipeline(StandardScaler(), net).fit(X / UNITS, classes)
    assert check_no_attack_gets_inside(model, ROWS / UNITS, norm) < 6


def test_noise_is_found_where_the_gradient_leads_nowhere():
    model = make_pipeline(
        StandardScaler(),
        LCCMLPClassifier((1,), batch_norm=False, encode=False, **QUICK),
    )
    first, _, last = model.fit(X, y == 0)[-1].module_
    first.weight.data[:], first.bias.data[:] = 1.0, -20.0  # off on all the data
    last.weight.data[:, 0], last.bias.data[:] = (
        torch.tensor([0, 1]),
        torch.tensor([1, 0]),
    )
    check_no_attack_gets_inside(model, ROWS, 2)


@pytest.mark.parametrize("n_labels", [2, 4])
def test_label_sets_and_sparse_rows(n_labels):
    counts, Y = make_multilabel_classification(n_classes=n_labels, random_state=0)
    net = LCCMLPClassifier((12,), **QUICK)
    model = make_pipeline(MaxAbsScaler(), net).fit(counts, Y)
    assert check_no_attack_gets_inside(model, counts[:10], 2) < 6
    for function in (certified_radius, minimum_adversarial_noise):
        some = function(model, sparse.csr_array(counts[:3]))
        np.testing.assert_allclose(some, function(model, counts[:8])[:3], rtol=1e-6)


def test_images_through_a_residual_net():
    digits = load_digits(n_class=3)
    images = digits.images[:60] / 16
    module = WideResNet((1, 8, 8), 3, depth=10, width=1)
    model = LCCNetClassifier(module, norm=np.inf, **QUICK).fit(
        images, digits.target[:60]
    )
    check_no_attack_gets_inside(model, images[:3], np.inf)


class AddsInPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch, self.last = nn.Linear(4, 4), nn.Linear(4, 3)

    def forward(self, x):
        total = x.clone()
        total.add_(5 * self.branch(x))
        return self.last(total)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.cell = nn.Linear(4, 4), nn.GRU(2, 3, batch_first=True)

    def forward(self, x):
        return self.cell(self.first(x).view(-1, 2, 2))[1][0]


@pytest.mark.parametrize("module", [AddsInPlace, Recurrent])
def test_noise_for_a_module_that_cannot_mix_precisions(module):
    model, rows = LCCNetClassifier(module, **QUICK).fit(X / UNITS, y), ROWS / UNITS
    _, noise = minimum_adversarial_noise(model, rows, return_noise=True)
    assert (model.predict(rows + noise) != model.predict(rows)).all()
    assert (model.predict(rows + 0.99 * noise) == model.predict(rows)).all()


def test_a_prediction_that_cannot_change():
    model = linear_net().fit(X, y)
    model.module_[-1].weight.data.zero_()
    size, noise = minimum_adversarial_noise(model, ROWS, return_noise=True)
    assert np.isposinf(certified_radius(model, ROWS)).all()
    assert np.isposinf(size).all()
    assert np.isnan(noise).all()


class Squared(StandardScaler):
    def transform(self, X):
        return super().transform(X) ** 2


@pytest.mark.parametrize("function", [certified_radius, minimum_adversarial_noise])
@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (make_pipeline(Normalizer(), linear_net()), ValueError, "Normalizer"),
        (make_pipeline(Squared(), linear_net()), ValueError, "Squared"),
        (make_pipeline(MinMaxScaler(clip=True), linear_net()), ValueError, "clip"),
        (make_pipeline(MinMaxScaler(), LogisticRegression()), TypeError, "Logistic"),
        (LCCMLPRegressor((), max_epochs=1), TypeError, "not a classifier"),
        (SGTNetwork(n_estimators=2, max_epochs=1), ValueError, "not differentiable"),
    ],
)
def test_other_models_are_refused(function, model, error, message):
    with pytest.raises(error, match=message):
        function(model.fit(X, y), ROWS)


@pytest.mark.parametrize("function", [certified_radius, minimum_adversarial_noise])
def test_bad_input_is_refused(function):
    with pytest.raises(NotFittedError):
        function(linear_net(), ROWS)
    model = linear_net().fit(X, y)
    with pytest.raises(ValueError, match="'norm'"):
        function(model, ROWS, 3)
    with pytest.raises(ValueError, match="features"):
        function(model, ROWS[:, :3])
    with pytest.raises(ValueError, match="NaN"):
        function(model, ROWS * np.nan)


def test_a_text_step_is_named():
    texts = ["red apple", "green pear"] * 4
    model = make_pipeline(TfidfVectorizer(), linear_net()).fit(texts, [0, 1] * 4)
    with pytest.raises(ValueError, match="TfidfVectorizer is not known to be affine"):
        certified_radius(model, texts)
