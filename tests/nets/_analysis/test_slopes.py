"""Bounds and radii through the encoder, the codes and the bags, by brute force."""

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from sklip import (
    CertifiedMLPClassifier,
    LCCMLPClassifier,
    MaxGainMLPClassifier,
    MaxGainMLPRegressor,
)
from sklip.nets import certified_radius, minimum_adversarial_noise, plot_gains
from sklip.nets._analysis.slopes import _enclosing_axes
from tests.nets._analysis.checks import check_radius_holds, moved

NORMS = (1, 2, np.inf)
RNG = np.random.default_rng(0)
Z = RNG.normal(size=(240, 3))
TABLE = pd.DataFrame(
    {
        "home": RNG.choice(["rent", "own"], 240),
        "income": np.where(np.arange(240) % 9, 3e4 * np.exp(Z[:, 0] / 2), np.nan),
        "since": pd.Timestamp("2024") + pd.to_timedelta((1e5 * Z[:, 1]).round(), "s"),
        "rate": (0.05 + 0.01 * Z[:, 2]).astype(np.float32),
        "one": 1.0,
    }
)
TABLE.loc[1::11, "since"] = pd.NaT
VALUES = Z[:, 0] + np.sin(3 * Z[:, 1]) + Z[:, 2] + (TABLE["home"] == "own").to_numpy()
y = np.digitize(VALUES, [-0.3, 1.2])
SCALES = {"income": 1.5e4, "since": 1e5, "rate": 0.01}
ROWS, NUMBERS = TABLE[:14], list(SCALES)


def net(kind=LCCMLPClassifier, sizes=(8, 8), **params):
    return kind(sizes, **{"n_bags": 2, "max_epochs": 12, "random_state": 0} | params)


def jagged(model):
    """Give the codes steep slopes that change at every knot."""
    rises = model.module_.codes.rises.data
    rises += 2 * torch.randn(rises.shape, generator=torch.Generator().manual_seed(0))
    return model


@pytest.fixture(scope="module")
def model():
    return jagged(net().fit(TABLE, y))


@pytest.mark.parametrize("norm", [2, np.inf])
def test_every_vector_is_enclosed(norm):
    vectors = RNG.normal(size=(4, 25, 5)) * [3, 1, 1, 0.1, 1e-3]
    axes = _enclosing_axes(vectors, norm)
    lengths = np.linalg.norm(vectors @ np.linalg.inv(axes), norm, axis=2)
    np.testing.assert_allclose(lengths.max(axis=1), 1)


@pytest.mark.parametrize("norm", NORMS)
def test_nothing_changes_inside_the_radius(model, norm):
    radius, size = check_radius_holds(model, ROWS, NUMBERS, norm, SCALES)
    assert np.median(radius / size) > 0.005


@pytest.mark.parametrize("column", NUMBERS)
def test_one_column_against_a_grid_across_the_knots(model, column):
    radius, _ = check_radius_holds(model, ROWS, [column])
    np.testing.assert_array_equal(np.isinf(radius), ROWS[column].isna())
    shifts = np.linspace(-3, 3, 1201) * SCALES[column]
    many = ROWS.loc[ROWS.index.repeat(len(shifts))].reset_index(drop=True)
    found = model.predict(moved(many, [column], np.tile(shifts, len(ROWS))[:, None]))
    changes = found.reshape(len(ROWS), -1) != model.predict(ROWS)[:, None]
    nearest = np.where(changes, abs(shifts), np.inf).min(axis=1)
    assert (radius <= nearest).all()
    assert np.median(radius[changes.any(1)] / nearest[changes.any(1)]) > 0.3


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    ("kind", "sizes", "n_bags"),
    [(LCCMLPClassifier, (), 1), (MaxGainMLPRegressor, (8,), 3)],
)
def test_no_slope_exceeds_the_bound(kind, sizes, n_bags, norm):
    X = Z[:, :2] * [1e3, 2e3] + [1e6, 0]
    model = net(kind, sizes, n_bags=n_bags, max_epochs=2)
    model = jagged(model.fit(X, 50 * VALUES if is_regressor(model) else y))
    outputs = getattr(model, "decision_function", model.predict)
    points = np.random.default_rng(0).uniform(-2e3, 2e3, (20_000, 2)) + X.mean(0)
    slopes = [(outputs(points + step) - outputs(points)) / 2 for step in 2 * np.eye(2)]
    jacobians = np.stack(slopes, -1).reshape(len(points), -1, 2)
    steepest = np.linalg.norm(jacobians, norm, axis=(1, 2)).max()
    assert steepest <= model.lipschitz_bound(norm) < (8 if sizes else 3) * steepest


@pytest.mark.parametrize("rise", [0, 1, -1])
def test_the_bound_of_one_column_is_its_steepest_piece(rise):
    X = 100 * Z[:, :1]
    model = net(MaxGainMLPRegressor, (), n_bags=1, max_epochs=1).fit(X, VALUES)
    rises = model.module_.codes.rises.data.zero_()
    # The bin beside the median, where the soft clip has a slope of 1.
    rises[..., model.module_.codes.knots.abs().argmin()] = rise
    grid = np.linspace(-500, 500, 2001)[:, None]
    steepest = abs(np.diff(model.predict(grid))).max() / 0.5
    assert steepest * (1 - 1e-4) <= model.lipschitz_bound() < 1.02 * steepest


def test_a_column_that_enters_twice_counts_twice():
    rows = pd.DataFrame(Z[:, :2])
    twice = make_union(StandardScaler(), StandardScaler())
    model = make_pipeline(twice, net(sizes=(), n_bags=1)).fit(rows, Z[:, 0] > 0)
    codes, dense = model[-1].module_
    codes.rises.data.zero_(), codes.factors.data.fill_(1)
    dense.weight.data[:, 2:4] = dense.weight.data[:, :2]
    radius, size = check_radius_holds(model, rows[:30], [0, 1])
    assert (radius / size).max() > 0.8


@pytest.mark.parametrize("kind", [LCCMLPClassifier, CertifiedMLPClassifier])
def test_a_table_of_categories_cannot_move(kind):
    model = kind(hidden_layer_sizes=4, max_epochs=1).fit(TABLE[["home"]], y)
    assert model.lipschitz_bound() == 0
    for function in (certified_radius, minimum_adversarial_noise):
        assert np.isinf(function(model, ROWS[["home"]])).all()


def test_categories_and_constants_stay_fixed(model):
    radius = certified_radius(model, ROWS, scales=SCALES)
    named = certified_radius(model, ROWS[2:9], features=NUMBERS, scales=SCALES)
    np.testing.assert_allclose(radius[2:9], named, rtol=0.05)
    size, noise = minimum_adversarial_noise(
        model, ROWS, scales=SCALES, return_noise=True
    )
    assert (radius < size).all()
    assert not noise[np.isfinite(size)][ROWS.isna().to_numpy()[np.isfinite(size)]].any()
    assert not np.nan_to_num(noise[:, 0]).any()
    assert np.isinf(certified_radius(model, ROWS, features="one")).all()
    assert certified_radius(model, ROWS[:0]).shape == (0,)
    with pytest.raises(ValueError, match="category cannot move.*'home'"):
        certified_radius(model, ROWS, features=["home", "rate"])


@pytest.mark.parametrize("kind", ["lazy", "text", "a far cell that is fixed"])
def test_other_forms_of_the_table_give_the_same_radius(model, kind):
    rows = ROWS.assign(one=1e300)
    if kind == "lazy":
        rows = pytest.importorskip("polars").from_pandas(ROWS).lazy()
    elif kind == "text":
        rows = ROWS.assign(since=ROWS["since"].dt.strftime("%Y-%m-%d %H:%M:%S"))
    found, expected = (
        certified_radius(model, X, features="since") for X in (rows, ROWS)
    )
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("features", [["day"], ["day", "x"]])
def test_a_counter_that_is_beyond_its_last_value(features):
    table = pd.DataFrame({"day": np.arange(240.0), "x": Z[:, 0]})
    model = net().fit(table, table["day"] + 40 * table["x"] > 190)
    rows = table[:20].assign(day=np.arange(200.0, 400, 10))
    _, size = check_radius_holds(model, rows, features, scales={"day": 40})
    assert np.isfinite(size).mean() > 0.5


def test_a_counter_that_also_feeds_an_input_without_a_ceiling():
    """Beyond the ceiling the two inputs no longer cancel, as they do below it."""
    table = pd.DataFrame({"day": np.arange(240.0), "x": Z[:, 0]})
    twice = make_union(
        StandardScaler(with_mean=False, with_std=False), StandardScaler()
    )
    model = make_pipeline(twice, net(encode=True)).fit(table, table["x"] > 0)
    assert np.isfinite(model[-1]._encoder.ceiling).tolist() == [1, 0, 0, 0]
    first = next(m for m in model[-1].module_ if isinstance(m, torch.nn.Linear))
    first.weight.data[..., 0] += 4
    first.weight.data[..., 2] -= 2
    rows = table[:20].assign(day=np.arange(150.0, 350, 10))
    radius = certified_radius(model, rows, features="day")
    assert (radius > 1).any()
    for share in np.linspace(-1, 1, 201):
        shifted = rows.assign(day=rows["day"] + share * np.minimum(radius, 1e6))
        np.testing.assert_array_equal(model.predict(shifted), model.predict(rows))


def test_a_category_of_numbers_stays_fixed():
    X = np.c_[Z[:, 0], y]
    model = net(categorical_features=[1], max_epochs=3).fit(X, Z[:, 0] > 0)
    _, noise = minimum_adversarial_noise(model, X[:9], return_noise=True)
    assert not np.nan_to_num(noise[:, 1]).any()
    np.testing.assert_allclose(
        certified_radius(model, X[:9]), certified_radius(model, X[:9], features=0)
    )


def test_steps_that_mix_columns_before_the_codes_in_a_search():
    mixed = make_pipeline(SimpleImputer(), StandardScaler(), PCA(2))
    steps = make_column_transformer(
        (mixed, ["income", "rate"]), remainder="passthrough"
    )
    pipeline = make_pipeline(steps.set_output(transform="pandas"), net(max_epochs=4))
    search = GridSearchCV(pipeline, {}, cv=[(range(200), range(200, 240))])
    jagged(search.fit(TABLE, y > 0).best_estimator_[-1])
    model = FixedThresholdClassifier(search, threshold=0.6)
    for norm in NORMS:
        radius, _ = check_radius_holds(model, ROWS[2:9], NUMBERS, norm, SCALES)
        assert (radius > 0).all()


@pytest.mark.parametrize("n_bags", [1, 2])
def test_a_hook_that_steepens_the_net_is_refused(n_bags):
    model = net(n_bags=n_bags, max_epochs=1).fit(Z, y)
    module, bound = model.module_, model.lipschitz_bound()
    for layer in module, module.codes, module[1]:
        with layer.register_forward_hook(lambda _, x, output: None):
            assert model.lipschitz_bound() == pytest.approx(bound)
        hook = layer.register_forward_hook(lambda _, x, output: 100 * output)
        with hook, pytest.raises(ValueError, match="A hook changes"):
            model.lipschitz_bound()


def test_bags_without_an_encoder():
    rows = pd.DataFrame(Z)
    model = net(MaxGainMLPClassifier, encode=False).fit(rows, y)
    radius, size = check_radius_holds(model, rows[:9], [0, 1, 2])
    assert np.median(radius / size) > 0.15


def test_a_stream_of_sparse_label_sets():
    X = sparse.csr_array(np.where(Z > 0.3, Z, 0) * [1, 100, 0.01] + [0, 0, 1])
    model = LCCMLPClassifier((8,), random_state=0)
    for _ in range(3):
        model.partial_fit(X, Z > 0)
    options = {"scales": [1, 100, 0.01]}
    radius = certified_radius(model, X[:9], **options)
    dense = pd.DataFrame(X[:9].toarray())
    found, _ = check_radius_holds(model, dense, [0, 1, 2], 2, {1: 100, 2: 0.01})
    np.testing.assert_allclose(radius, found, rtol=1e-5)
    assert (radius < minimum_adversarial_noise(model, X[:9], **options)).all()


def test_gains_of_a_raw_table(model):
    ax = plot_gains(model, TABLE, ax=Figure().subplots())
    quartiles = [np.percentile(one, [25, 75]) for one in model.gains(TABLE).values()]
    boxes = [box.get_path().get_extents().intervaly for box in ax.patches]
    np.testing.assert_allclose(boxes, quartiles)
