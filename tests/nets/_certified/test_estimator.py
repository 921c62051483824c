"""CertifiedMLPClassifier: what it learns, and that its certificates hold."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_moons
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from skorch.callbacks import EarlyStopping, EpochScoring, Freezer

from sklip import CertifiedMLPClassifier
from sklip.lipschitz._bounds import chains
from sklip.nets import certified_accuracy, certified_accuracy_scorer
from sklip.nets._certified import trainer
from tests.nets._analysis.checks import check_radius_holds

X, y = load_iris(return_X_y=True, as_frame=True)
y = y.to_numpy()
LABELS = np.c_[y == 0, y == 1, X.iloc[:, 1] > 3].astype(int)


@pytest.fixture(autouse=True)
def brief_tuning(monkeypatch):
    monkeypatch.setattr(chains, "_MAX_EVALUATIONS", 2)


def small(radius="auto", **params):
    defaults = {"hidden_layer_sizes": (16, 16), "max_epochs": 8, "random_state": 0}
    return CertifiedMLPClassifier(radius, **defaults | params)


def noisy(n_rows, seed):
    """Return rows, their classes, and the true probability of class 1."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_rows, 6))
    chance = expit(2 * rows[:, 0] - rows[:, 1])
    return rows, (rng.random(n_rows) < chance).astype(int), chance


@pytest.fixture(scope="module")
def fitted():
    return small(0.3).fit(X, y)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_nothing_changes_inside_the_radius_and_the_attack_is_near(fitted, norm):
    radius, size = check_radius_holds(fitted, X[::10], list(X), norm)
    assert np.median(radius / size) > (0.85 if norm == 2 else 0.25)


def test_label_sets_are_learned_and_certified():
    model = small(0.1, max_epochs=30).fit(X, LABELS)
    check_radius_holds(model.partial_fit(X, LABELS), X[::10], list(X))
    assert certified_accuracy(model, X, LABELS, radius=0.1) > 0.6


def test_the_certificate_does_not_assume_orthogonal_weights(fitted):
    model = copy.deepcopy(fitted)
    with torch.no_grad():
        model.module_[0].weight[:, 2] *= 3
        model.module_[2].weight[:4] *= 5
    radius, _ = check_radius_holds(model, X[::10], list(X))
    assert radius.min() > 0
    assert model.lipschitz_bound() > 2 * fitted.lipschitz_bound()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: FixedThresholdClassifier(model, threshold=0.8),
        lambda model: TunedThresholdClassifierCV(model, cv=0.3, random_state=0),
    ],
)
def test_one_column_of_a_mixed_table_under_a_threshold(wrap):
    rows, target, _ = noisy(200, seed=0)
    table = pd.DataFrame(
        {
            "income": np.where(rows[:, 2] > 1, np.nan, 3e4 + 5e3 * rows[:, 0]),
            "age": 40 + 8 * rows[:, 1],
            "home": np.where(rows[:, 3] > 0, "owner", "rent"),
        }
    )
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encoder = make_column_transformer((OneHotEncoder(), ["home"]), remainder=numbers)
    model = wrap(make_pipeline(encoder, small(max_epochs=4))).fit(table, target)
    radius, size = check_radius_holds(model, table[:20], ["income"])
    is_present = table["income"][:20].notna().to_numpy()
    assert_array_equal(np.isfinite(radius), is_present)
    assert np.median(radius[is_present] / size[is_present]) > 0.95


@pytest.mark.parametrize("radius", ["auto", 0.2])
def test_a_raw_table_is_certified_in_its_own_units(radius):
    table = (X * [1, 1e4, 1e-3, 1]).assign(kind=np.where(y == 1, "b", "a"))
    table.iloc[::7, 2] = np.nan
    model, scales = small(radius).fit(table, y), dict(table[list(X)].std())
    assert model.score(table, y) > 0.9
    found, size = check_radius_holds(model, table[::10], list(X), scales=scales)
    assert np.median(found / size) > 0.3


def test_numbers_are_scaled_only_if_one_column_would_drown_another():
    unlike = X * [1, 1e4, 1, 1]
    corner = X.assign(corner=1e-3 * (X.index % 30 == 0))
    for rows, radius, encode in [
        (X, "auto", False),
        (unlike, 0.3, False),
        (unlike, "auto", True),
        (X * [1, 1, 1, 1e-2], "auto", True),
        (corner, "auto", False),
    ]:
        auto, fixed = (
            small(radius, encode=e, max_epochs=1).fit(rows, y) for e in ("auto", encode)
        )
        assert_array_equal(auto.predict_proba(rows), fixed.predict_proba(rows))


def test_each_radius_is_best_served_by_the_net_trained_for_it():
    rows, target = make_moons(600, noise=0.05, random_state=0)
    radii = [0.1, 0.5]
    models = [small(radius, max_epochs=25).fit(rows, target) for radius in radii]
    short, long = (
        [certified_accuracy(model, rows, target, radius=radius) for model in models]
        for radius in radii
    )
    assert short[0] > max(short[1], 0.95)
    assert long[1] > long[0] + 0.1


def test_the_units_of_the_rows_do_not_matter():
    plain, scaled = small().fit(X, y), small().fit(256 * X + 1000, y)
    assert scaled.radius_ == pytest.approx(256 * plain.radius_, rel=1e-4)
    assert_allclose(
        scaled.certified_radius(256 * X + 1000) / 256,
        plain.certified_radius(X),
        atol=0.05,
    )


def test_noisy_rows_are_learned_briefly_and_calibrated(monkeypatch):
    monkeypatch.setattr(trainer, "_STEPS", (320, 320))
    (rows, target, _), (new_rows, new_target, _) = noisy(600, 0), noisy(3000, 1)
    model = small(hidden_layer_sizes=(32, 32), max_epochs="auto").fit(rows, target)
    assert model.n_iter_ <= 16  # A full run has 80.
    odds = model.decision_function(new_rows) / model.temperature_
    assert_allclose(model.predict_proba(new_rows)[:, 1], expit(odds))
    losses = [log_loss(new_target, expit(factor * odds)) for factor in (0.5, 1, 2)]
    assert np.argmin(losses) == 1


@pytest.mark.parametrize(("n_gained", "n_epochs"), [(-1, 1), (2, 2), (8, 10)])
def test_only_a_clear_win_earns_the_full_run(monkeypatch, n_gained, n_epochs):
    def row_scores(net, valid):
        n_right = 20 if net.is_cautious_ else 20 + n_gained
        return (np.arange(len(valid)) < n_right).astype(float)

    monkeypatch.setattr(trainer, "_STEPS", (10, 10))
    monkeypatch.setattr(trainer, "_EPOCHS", 1)
    monkeypatch.setattr(trainer.CertifiedNet, "_row_scores", row_scores)
    assert small(max_epochs="auto", batch_size=150).fit(X, y).n_iter_ == n_epochs


def test_a_stream_is_learned_calibrated_and_certified():
    (rows, target, _), (new_rows, new_target, chance) = noisy(3000, 0), noisy(3000, 1)
    model = small(0.2)
    for chunk in np.split(np.arange(3000), [1, 3, 20, 300, 1000, 2000]):
        model.partial_fit(rows[chunk], target[chunk], classes=[0, 1])
    found = log_loss(new_target, model.predict_proba(new_rows))
    assert found < log_loss(new_target, chance) + 0.05
    check_radius_holds(model, pd.DataFrame(new_rows[:10]), [0, 1])


def test_a_class_may_join_a_stream_and_the_radius_may_change():
    model = small(0.1, batch_size=16, learning_rate=0.02)
    model.partial_fit(X[y > 0], y[y > 0], classes=[1, 2]).set_params(radius=0.2)
    for _ in range(6):
        model.partial_fit(X, y, classes=[0, 1, 2])
    assert model.radius_ == 0.2
    assert certified_accuracy(model, X, y, radius=0.2) > 0.75


def test_a_young_stream_goes_on_exactly_after_pickling():
    model = small().partial_fit(X[::5], y[::5], classes=[0, 1, 2])
    twin = pickle.loads(pickle.dumps(model))
    first, second = (m.partial_fit(X, y).predict_proba(X) for m in (model, twin))
    assert_array_equal(first, second)


def test_weights_move_the_boundary():
    rows, target, _ = noisy(300, seed=0)
    plain = small().fit(rows, target).predict(rows)
    by_class = small(class_weight={1: 8}).fit(rows, target).predict(rows)
    by_row = small().fit(rows, target, sample_weight=1 + 7 * target).predict(rows)
    assert_array_equal(by_class, by_row)
    assert by_row.mean() > plain.mean() + 0.1


def test_sparse_rows_give_the_same_net(fitted):
    rows = sparse.csr_array(X.to_numpy())
    found = small(0.3).fit(rows, y).certified_radius(rows)
    assert_allclose(found, fitted.certified_radius(X), atol=1e-3)


def test_layers_wider_than_usual_stay_orthogonal():
    model = small(hidden_layer_sizes=(150, 4), max_epochs=1, learning_rate=1).fit(X, y)
    for layer in model.module_[:-1:2]:
        assert_allclose(torch.linalg.svdvals(layer.weight.detach()), 1, atol=1e-2)


def test_callbacks_run_in_the_final_run_and_see_held_out_rows():
    scoring = EpochScoring("accuracy", lower_is_better=False, name="held_out")
    stopping = EarlyStopping(patience=2, threshold=0.9)
    model = small(callbacks=[scoring, stopping]).fit(X, y)
    assert model.n_iter_ == len(model.net_.history[:, "held_out"]) < 8


def test_a_frozen_layer_stays_as_it_is(fitted):
    model = copy.deepcopy(fitted).set_params(callbacks=[Freezer("0.*")])
    module = model.partial_fit(X, y).module_
    assert torch.equal(module[0].weight, fitted.module_[0].weight)
    assert not torch.equal(module[2].weight, fitted.module_[2].weight)


def test_the_skorch_net_trains_on_its_own(fitted):
    net = copy.deepcopy(fitted).net_
    for train in (net.partial_fit, net.fit):
        assert (
            train(X.to_numpy(), y, epochs=1).predict(X.to_numpy()) == y
        ).mean() > 0.6


def test_a_search_for_the_radius():
    scorer, grid = certified_accuracy_scorer(0.3), {"radius": [0.3, 1.2]}
    search = GridSearchCV(small(max_epochs=4), grid, scoring=scorer, cv=2).fit(X, y)
    assert certified_accuracy(search, X, y, radius=0.3) > 0.6


def test_a_gpu_learns_the_same(cuda, fitted):
    model = small(0.3, device="cuda").fit(X, y)
    assert model.module_[0].weight.is_cuda
    assert_allclose(model.certified_radius(X), fitted.certified_radius(X), atol=0.05)
    assert model.partial_fit(X, y).score(X, y) > 0.8


def test_a_radius_in_the_wrong_units_is_noticed():
    with pytest.warns(UserWarning, match="radius=500 is too long.*after any scaler"):
        small(500, max_epochs=1).fit(X, y)


@pytest.mark.parametrize("radius", [-1, np.nan, np.inf, "wide", None, [1]])
def test_a_bad_radius_is_refused(radius):
    with pytest.raises((ValueError, TypeError), match="'radius'"):
        small(radius).fit(X, y)
