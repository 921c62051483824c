"""What the stack learns, from clean and from hard input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV

from sklip import SGTClassifier, StreamStackingClassifier, StreamStackingRegressor
from sklip.trees import export_text
from tests.limits import capped_memory
from tests.streams.tools import TASKS, messy, plane, respond, run, stack
from tests.trees.streams import costs


def late_score(model, X, y, truth=None):
    """Return accuracy or R^2 on the last quarter of a stream."""
    found, n = run(model, X, y), len(y) // 4
    found, y = found[-n:], (y if truth is None else truth)[-n:]
    if not hasattr(model, "predict_proba"):
        return r2_score(y, found)
    return np.mean((found.argmax(axis=1) if y.ndim == 1 else found > 0.5) == y)


def most_trusted(model):
    kinds = [name.partition(",")[0] for name in model.expert_names_]
    return pd.Series(model.expert_weights_).groupby(kinds).sum().idxmax()


def test_each_kind_of_concept_goes_to_its_expert():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(4000, 6))
    concepts = {
        "linear": X.sum(axis=1),
        "neighbours": np.sin(6 * X[:, 0] + 6 * X[:, 1]),
        "trees": 1.0 * (X[:, :4] > 0) @ [1, -1, 1, -1],
    }
    for kind, signal in concepts.items():
        model = StreamStackingRegressor(random_state=0)
        assert late_score(model, X, signal + 0.05 * rng.normal(size=4000)) > 0.9
        assert most_trusted(model) == kind


def test_trust_that_was_earned_before_a_drift_does_not_linger():
    X = np.random.default_rng(0).uniform(-1, 1, size=(10_000, 3))
    y = np.where(np.arange(10_000) < 5000, X.sum(axis=1), np.sign(X[:, 0] * X[:, 1]))
    y += 0.1 * np.random.default_rng(1).normal(size=10_000)
    assert late_score(stack("regression"), X, y) > 0.88


@pytest.mark.parametrize("task", TASKS)
def test_a_raw_drifting_frame_is_learned_better_than_by_the_trees(task):
    X, y, _ = messy(task, 2400)
    model = stack(task)
    assert late_score(model, X, y) > late_score(stack(task).trees, X, y) + 0.02
    assert list(model.feature_names_in_) == list(X)


@pytest.mark.parametrize("task", ["classes", "labels", "regression"])
def test_fit_ignores_the_order_of_the_rows_and_partial_fit_goes_on(task):
    X, y = plane(task, 1600)
    order = np.argsort((X[:, 0] - X[:, 1])[:600])
    model = stack(task).fit(X[order], y[order])
    assert model.score(X[600:], y[600:]) > 0.85
    flipped = X * [-1, -1, 1, 1]
    assert model.partial_fit(flipped[600:], y[600:]).score(flipped, y) > 0.8


def test_the_defaults_suit_a_small_table():
    X, y = load_iris(return_X_y=True)
    model = StreamStackingClassifier(random_state=0).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.92


def test_the_responses_agree():
    X, y = plane("classes", 300)
    y, methods = (
        np.array(["b", "a", "c"])[y],
        ("predict", "predict_proba", "decision_function"),
    )
    found = stack("classes").test_then_train(X, y, list("abc"), response_method=methods)
    assert_allclose(found[1], softmax(found[2], axis=1))
    assert_array_equal(found[0], np.array(list("abc"))[found[1].argmax(axis=1)])
    assert_allclose(found[1][0], 1 / 3)


def test_runs_of_labels_are_used_for_the_next_row_and_not_for_later_ones():
    rng = np.random.default_rng(0)
    y = np.repeat(rng.integers(2, size=300), 30)
    X = np.c_[np.arange(9000), np.cumsum(rng.normal(size=(9000, 2)), axis=0) % 20]
    model = stack("binary")
    assert late_score(model, X[:5000], y[:5000]) > 0.9
    ahead = []
    for rows in np.split(np.arange(5000, 9000), 4):
        ahead.append(model.predict_proba(X[rows]))
        model.partial_fit(X[rows], y[rows])
    assert log_loss(y[5000:], np.concatenate(ahead)) < 0.8  # A coin scores 0.69.


@pytest.mark.parametrize("declared", [[0, 1, 2], [0, 2]], ids=["early", "late"])
def test_a_late_class_is_soon_learned(declared):
    X, y = plane("classes", 3000)
    early = (y != 1) & (np.arange(3000) < 2400)
    model = stack("classes").partial_fit(X[early], y[early], classes=declared)
    model.partial_fit(X[2400:2700], y[2400:2700], classes=[0, 1, 2])
    assert model.classes_.tolist() == [0, 1, 2]
    found = model.predict(X[2700:])
    assert min(np.mean(found[y[2700:] == k] == k) for k in range(3)) > 0.7


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_units_of_columns_targets_and_weights_hardly_matter(task):
    X, y = plane(task)
    expected = late_score(stack(task), X, y)
    y = y if task == "binary" else 1e-12 * y + 1e-6
    found = late_score(stack(task), X * [1e-30, 1e30, 1, 1] + [0, 0, 1e9, 0], y)
    assert found == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(("task", "width"), [("binary", 4), ("regression", 80)])
def test_wild_or_missing_cells_do_not_harm_other_rows(task, width):
    X, y = plane(task, n_features=width)
    expected = late_score(stack(task), X, y)
    for value in 999_999, -1e308, np.nan:
        X[[0, 7, 300, 900, 1400], [0, 1, 0, 2, 1]] = value
        assert late_score(stack(task), X, y) > expected - 0.02


@pytest.mark.parametrize("row", [0, 15, 16, 700, 1400])
def test_a_wild_target_does_not_harm_other_rows(row):
    X, y = plane("regression")
    spoiled = np.where(np.arange(len(y)) == row, 1e9, y)
    assert late_score(stack("regression"), X, spoiled, y) > 0.98
    cut, whole = (
        run(stack("regression"), X[:99], spoiled[:99], cuts=c) for c in ([9, 16], [])
    )
    assert_array_equal(cut, whole)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_few_sentinels_do_not_harm_other_rows(method):
    X, y = plane("regression", 900)
    spoiled = np.where(np.isin(np.arange(700), [3, 9, 300, 600]), 999_999, y[:700])
    model = getattr(stack("regression"), method)(X[:700], spoiled)
    assert model.score(X[700:], y[700:]) > 0.95


@pytest.mark.parametrize(
    ("loss", "spread", "value", "length"),
    [
        ("squared_error", 1, 0, 1000),
        ("squared_error", 20, 0, 300),
        ("squared_error", 1, 999_999, 20),
        ("squared_error", 1, -9999, 100),
        ("poisson", 10, 0, 1000),
        ("absolute_error", 10, 0, 300),
    ],
)
def test_a_run_of_one_value_is_followed_and_so_is_its_end(loss, spread, value, length):
    X, signal = plane("regression", (end := 1500 + length) + 2000)
    y = 230 + spread * signal
    y[1500:end] = value
    model = stack("regression", loss=loss)
    error = np.abs(run(model, X[: end + 100], y[: end + 100]) - y[: end + 100])
    assert error[1560:end].max(initial=0) < 12
    model = pickle.loads(pickle.dumps(model))
    error = np.abs(run(model, X[end + 100 :], y[end + 100 :]) - y[end + 100 :])
    assert error[:200].mean() < 0.5 * spread
    assert error[200:].mean() < 0.3 * spread


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize("share", [0.01, 1])
def test_the_total_of_a_skewed_or_mostly_zero_target_is_kept(loss, share):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(20_000, 3)), rng.uniform(0.5, 2, 3000)
    y = np.exp(0.5 * X[:, 0] + 1.2 * rng.normal(size=len(X)))
    y *= rng.random(len(X)) < share
    model = stack("regression", loss=loss).fit(X[:3000], y[:3000], weight)
    assert weight @ model.predict(X[:3000]) == pytest.approx(weight @ y[:3000], 0.005)
    found = run(stack("regression", loss=loss), X, y)
    assert found.sum() == pytest.approx(y.sum(), rel=0.15 if share < 1 else 0.03)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_streams_of_rare_claims_are_predicted_without_bias(loss):
    shares = []
    for rng in map(np.random.default_rng, range(8)):
        X = rng.normal(size=(20_000, 2))
        y = rng.lognormal(7, 1, len(X))
        y *= rng.random(len(X)) < 0.002 * np.exp(0.5 * X[:, 0])
        shares.append(run(stack("regression", loss=loss), X, y).sum() / y.sum())
    assert np.mean(shares) == pytest.approx(1, abs=0.07)


def test_a_rare_flag_in_a_wide_table_is_learned():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 80))
    X[:, -1] = rng.random(len(X)) < 0.003
    y = 3 * X[:, 0] + 1000 * X[:, -1]
    model = stack("regression").partial_fit(X, y)
    assert model.predict(X[X[:, -1] == 1]).mean() == pytest.approx(1000, rel=0.3)


@pytest.mark.parametrize("task", ["classes", "labels", "regression"])
def test_copies_of_rows_change_nothing_in_fit(task):
    X, y = plane(task, 400)
    at = np.repeat(np.arange(300), 5)
    found, expected = stack(task).fit(X[at], y[at]), stack(task).fit(X[:300], y[:300])
    assert_allclose(respond(found, X[300:]), respond(expected, X[300:]), atol=1e-9)


def test_copies_of_one_class_count_as_its_weight():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 4)), (rng.random(600) < 0.2).astype(int)
    at = np.repeat(np.arange(600), 1 + 3 * y)
    found = stack("binary").fit(X[at], y[at]).predict_proba(rng.normal(size=(500, 4)))
    assert found[:, 1].mean() == pytest.approx(y[at].mean(), abs=0.07)


def test_groups_keep_near_copies_from_earning_trust():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(200), 5)
    X, y = rng.normal(size=(700, 4)), rng.integers(2, size=700)
    near = X[groups] + 0.01 * rng.normal(size=(1000, 4))
    apart, together, one = (
        log_loss(
            y[200:], respond(stack("binary").fit(near, y[groups], groups=g), X[200:])
        )
        for g in (None, groups, 0 * groups)
    )
    assert together < 0.75 < 1 < apart  # A coin scores 0.69.
    assert np.isfinite(one)


@pytest.mark.parametrize("jump", [100, -1e4])
def test_a_new_level_of_the_target_is_soon_learned(jump):
    X, y = plane("regression", 2600)
    y = y + jump * y.std() * (np.arange(len(y)) >= 900)
    model = stack("regression").partial_fit(X[:2400], y[:2400])
    assert model.score(X[2400:], y[2400:]) > 0.95
    cut, whole = (run(stack("regression"), X, y, cuts=c) for c in ([1000, 1024], []))
    assert_array_equal(cut, whole)


def test_that_a_value_is_missing_can_be_the_signal():
    X, y = plane("binary", 1000)
    X[:, :2], X[y == 1, 2] = 0, np.nan
    assert late_score(stack("binary"), X, y) > 0.99


def test_a_few_useful_columns_are_found_among_many():
    X, _ = plane("binary", 4000, 200)
    y = (np.hypot(X[:, 120], X[:, 190]) > 1.2).astype(int)
    assert late_score(model := stack("binary", n_estimators=10), X, y) > 0.9
    assert {120, 190} <= set(model._stack.experts.scaling.columns)


def test_sparse_text_is_learned_without_being_made_dense():
    rng, n_rows = np.random.default_rng(0), 2000
    y = rng.integers(2, size=n_rows)
    topic = rng.integers(300, size=(n_rows, 4)) + 300 * y[:, None]
    words = 97 * np.c_[topic, rng.integers(1000, size=(n_rows, 8))]
    cells = np.repeat(np.arange(n_rows), 12), words.ravel()
    X = sparse.csr_array((np.ones(words.size), cells), shape=(n_rows, 10**5))
    run(stack("binary"), X[:40, :5000], y[:40])  # Compile before the cap.
    with capped_memory():
        assert late_score(stack("binary"), X, y) > 0.9


@pytest.mark.parametrize("width", [5, 100])
def test_sparse_and_dense_rows_are_predicted_alike(width):
    X, y = plane("classes", 700, width)
    X *= np.abs(X) > 0.5
    run(model := stack("classes"), X, y)
    assert_allclose(respond(model, sparse.csc_array(X)), respond(model, X))


@pytest.mark.parametrize("on_trees", [False, True])
def test_a_class_weight_is_a_weight_on_its_rows(on_trees):
    X, y = plane("classes", 400)
    model = stack("classes").set_params(
        **{"trees__" * on_trees + "class_weight": {1: 9}}
    )
    found = run(model, X, y)
    assert_array_equal(found, run(stack("classes"), X, y, np.where(y == 1, 9.0, 1)))
    assert found[:, 1].mean() > run(stack("classes"), X, y)[:, 1].mean() + 0.05


def test_a_shared_parameter_is_set_in_one_place():
    model = StreamStackingClassifier(
        SGTClassifier(class_weight={0: 2}), class_weight={0: 3}
    )
    with pytest.raises(ValueError, match="class_weight on the stack or on its trees"):
        model.fit(*plane("binary", 50))
    assert not hasattr(model.trees, "classes_")


def test_the_trees_of_a_default_stack_can_be_set_and_searched():
    model = clone(
        StreamStackingRegressor(random_state=0).set_params(trees__max_depth=3)
    )
    assert (model.trees.max_depth, model.trees.drift) == (3, True)
    X, y = plane("regression", 200)
    grid = {"trees__max_depth": [1], "trees__max_epochs": [3]}
    search = GridSearchCV(StreamStackingRegressor(random_state=0), grid, cv=2).fit(X, y)
    assert 240 < search.best_estimator_.trees_.n_nodes_ <= 3 * 240
    assert search.estimator.trees is None
    assert StreamStackingRegressor().partial_fit(X, y).trees_.max_depth is None


@pytest.mark.parametrize("on_trees", [False, True])
def test_the_fitted_trees_are_those_that_would_grow_alone(on_trees):
    X, y, _ = messy("classes", 1300)
    X["size"] = X["size"].round().abs()
    listed = {"categorical_features": ["size", "shop"]}
    model = stack("classes", **listed if on_trees else {})
    model.set_params(**{} if on_trees else listed).partial_fit(X, y, [0, 1, 2])
    alone = clone(model.trees).set_params(random_state=0, **listed)
    alone.partial_fit(X, y, [0, 1, 2])
    trees = pickle.loads(pickle.dumps(model.trees_))
    assert trees.get_params() == alone.get_params()
    assert export_text(trees) == export_text(alone)
    assert_array_equal(trees.predict_proba(X), alone.predict_proba(X))


def test_the_stack_aims_at_the_quantile_of_its_trees():
    X, y = plane("regression", 5000)
    y += np.random.default_rng(1).exponential(size=len(y))
    found = run(stack("regression", loss="quantile", quantile=0.9), X, y)
    assert np.mean((y < found)[2000:]) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_costs_and_claims_are_learned_alike_in_any_unit(loss, method):
    X, mean, y = costs(4000, loss)
    y[0] = 1  # A first zero would leave the unit unknown.
    total = pytest.approx(y.sum(), rel=0.03)
    plain, *others = (
        getattr(stack("regression", loss=loss), method)(X, unit * y).predict(X) / unit
        for unit in (1, 2.0**-40, 2.0**20)
    )
    assert r2_score(mean, plain) > 0.85
    if method == "partial_fit":  # The level at one moment follows the latest rows.
        assert run(stack("regression", loss=loss), X, y).sum() == total
    else:
        assert plain.sum() == total
    for scaled in others:
        assert_allclose(scaled, plain, rtol=1e-5)


@pytest.mark.parametrize("loss", ["poisson", "huber", "absolute_error"])
def test_other_losses_find_the_centre(loss):
    X, signal = plane("regression", 3000)
    rng, mean = np.random.default_rng(1), np.exp(1 + signal / 3)
    y = 1.0 * rng.poisson(mean) if loss == "poisson" else mean + rng.standard_t(2, 3000)
    assert late_score(stack("regression", loss=loss), X, y, mean) > 0.85
