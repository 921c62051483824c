"""Radii on mixed tables, against attacks, grids and the distances of linear models."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import (
    ColumnTransformer,
    make_column_selector,
    make_column_transformer,
)
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)

from sklip import LCCMLPClassifier
from sklip.nets import certified_radius, minimum_adversarial_noise
from tests.nets._analysis.checks import check_radius_holds, moved


def applicants(n_rows=200):
    rng = np.random.default_rng(0)
    income, debt, age = rng.normal(size=(3, n_rows))
    home = rng.choice(["rent", "own", "other"], n_rows)
    table = pd.DataFrame(
        {
            "home": home,
            "income": np.where(
                rng.random(n_rows) < 0.2, np.nan, 30_000 + 9000 * income
            ),
            "note": rng.choice(["late once", "never late", "new client"], n_rows),
            "debt": np.where(rng.random(n_rows) < 0.2, np.nan, 2 + debt).astype("f4"),
            "age": np.round(45 + 8 * age).astype(int),
            "empty": np.nan,
        }
    )
    return table, np.where(income - debt + age / 2 + (home == "own") > 0, "yes", "no")


TABLE, y = applicants()
ROWS, NUMBERS = TABLE[:20], ["income", "debt", "age"]
SCALES = {"income": 9000, "age": 8}


def net(sizes=(8,)):
    return LCCMLPClassifier(sizes, max_norm=3, max_epochs=5, random_state=0)


def filled(**options):
    return make_pipeline(SimpleImputer(**options), StandardScaler())


def usual():
    return make_column_transformer(
        (filled(add_indicator=True), NUMBERS), (OneHotEncoder(), ["home"])
    )


STEPS = {
    "usual": [usual()],
    "sparse text and weights": [
        ColumnTransformer(
            [("n", filled(), NUMBERS), ("t", TfidfVectorizer(), "note")],
            transformer_weights={"n": 3, "t": 0.5},
            sparse_threshold=1,
        )
    ],
    "remainder and an empty column": [
        make_column_transformer(
            (OrdinalEncoder(), make_column_selector(dtype_exclude="number")),
            remainder=filled(keep_empty_features=True),
        )
    ],
    "passthrough, then steps on everything": [
        make_column_transformer(
            (OneHotEncoder(sparse_output=False), ["home", "note"]),
            remainder="passthrough",
        ),
        SimpleImputer(add_indicator=True),
        VarianceThreshold(),
        RobustScaler(),
        PCA(6),
    ],
    "nested, by name": [
        make_column_transformer(
            (SimpleImputer(strategy="median"), ["debt", "income"]),
            (MissingIndicator(), ["income"]),
            remainder="passthrough",
            verbose_feature_names_out=False,
        ).set_output(transform="pandas"),
        make_column_transformer(
            (make_union(MinMaxScaler(), PCA(1, whiten=True)), NUMBERS),
            (make_pipeline(OrdinalEncoder(), FunctionTransformer(np.cos)), ["home"]),
        ),
    ],
    "an imputer on objects": [
        SimpleImputer(strategy="most_frequent"),
        make_column_transformer((OneHotEncoder(), [0]), (StandardScaler(), [1, 3, 4])),
    ],
    "frozen": [FrozenEstimator(usual().fit(TABLE))],
}


def fitted(steps, sizes=(8,), table=TABLE):
    return make_pipeline(*map(clone, steps), net(sizes)).fit(table, y)


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("name", STEPS)
def test_nothing_changes_inside_the_radius(name):
    model = fitted(STEPS[name])
    norm = (1, 2, np.inf)[len(name) % 3]
    radius, size = check_radius_holds(model, ROWS, NUMBERS, norm, SCALES)
    assert np.median(radius / size) > 0.3


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("name", STEPS)
def test_a_linear_model_gets_its_exact_distance(name):
    model, features = fitted(STEPS[name], ()), ["income", "debt"]
    margin, units = model.decision_function(ROWS), np.array([9000, 0.5])
    slopes = [
        model.decision_function(moved(ROWS, features, np.tile(step, (20, 1)))) - margin
        for step in np.diag(units)
    ]
    length = np.linalg.norm(slopes, axis=0).round(9)  # Zero where both are missing.
    exact = np.divide(abs(margin), length, np.full(20, np.inf), where=length > 0)
    options = {"features": features, "scales": units}
    for function in (certified_radius, minimum_adversarial_noise):
        found = function(model, ROWS, **options)
        np.testing.assert_allclose(found, exact, rtol=2e-3, atol=1e-4)


@pytest.fixture(scope="module")
def model():
    return fitted([usual()], (16, 16))


def test_one_column_gets_nearly_the_true_distance(model):
    radius, size = check_radius_holds(model, ROWS, ["income"])
    is_missing = ROWS["income"].isna().to_numpy()
    assert is_missing.any()
    np.testing.assert_array_equal(np.isinf(radius), is_missing)
    assert np.median(radius[~is_missing] / size[~is_missing]) > 0.99
    alone = certified_radius(
        model, ROWS[2:3], features="income", scales={"income": 100}
    )
    np.testing.assert_allclose(100 * alone, radius[2:3], rtol=1e-4)


def test_a_column_that_is_dropped_never_matters(model):
    assert np.isinf(certified_radius(model, ROWS, features=["note"])).all()


@pytest.mark.parametrize("kind", ["polars", "objects", "lists", "nullable"])
def test_any_container_gives_the_same_radius(kind):
    table = TABLE.astype({"debt": float})
    wrap = {
        "polars": lambda frame: pytest.importorskip("polars").from_pandas(frame),
        "objects": lambda frame: frame.to_numpy(),
        "lists": lambda frame: frame.to_numpy().tolist(),
        "nullable": lambda frame: frame.astype({"income": "Float64", "age": "Int64"}),
    }[kind]
    step = make_column_transformer((filled(), [1, 3, 4]), (OneHotEncoder(), [0]))
    found, expected = (
        certified_radius(fitted([step], (), rows), rows[:20], features=[1, 3])
        for rows in (wrap(table), table)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_ways_to_name_columns_and_scales(model):
    rows = ROWS.dropna(subset=NUMBERS)[:3]
    expected = certified_radius(model, rows, features=["income", "age"], scales=SCALES)
    for features, scales in [
        (["age", "income"], [8, 9000]),
        (np.array([1, -2]), {1: 9000, "age": 8, "debt": 5}),
        (rows.columns.isin(SCALES), pd.Series(SCALES)),
    ]:
        found = certified_radius(model, rows, features=features, scales=scales)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("function", [certified_radius, minimum_adversarial_noise])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "OneHotEncoder is not known to be affine.* column 'home' .*features="),
        ({"features": ["income", "home"]}, "column 'home' cannot"),
        ({"features": ["Income"]}, "'Income', which X does not have.*'income'"),
        ({"features": [6]}, "column 6"),
        ({"features": []}, "at least one"),
        ({"features": [True]}, "mask of 1 columns"),
        ({"features": "age", "scales": {"Age": 1}}, "scales names the column 'Age'"),
        ({"features": "age", "scales": {"age": 0}}, r"scales\['age'\]"),
        ({"features": "age", "scales": {"age": np.nan}}, r"scales\['age'\]"),
        ({"features": "age", "scales": [1, 2]}, "one size for each"),
    ],
)
def test_bad_columns_are_named(model, function, options, message):
    with pytest.raises(ValueError, match=message):
        function(model, ROWS, **options)


def test_a_column_that_also_meets_a_curved_step_is_refused():
    binned = make_pipeline(StandardScaler(), KBinsDiscretizer(3, strategy="uniform"))
    model = fitted([make_column_transformer((filled(), NUMBERS), (binned, ["age"]))])
    check_radius_holds(model, ROWS, ["debt"])
    with pytest.raises(ValueError, match="KBinsDiscretizer.* column 'age' cannot"):
        certified_radius(model, ROWS, features=NUMBERS)


def test_an_imputer_that_reads_other_columns():
    model = fitted([KNNImputer(), StandardScaler()], table=TABLE[NUMBERS])
    check_radius_holds(model, ROWS[NUMBERS].dropna(), ["age"])
    with pytest.raises(ValueError, match="KNNImputer fills.* column 'age'"):
        certified_radius(model, ROWS[NUMBERS], features="age")


def test_a_radius_ends_where_a_value_would_count_as_missing():
    table = TABLE[["debt", "age"]].fillna(0).astype(float)
    model = fitted([filled(missing_values=0, add_indicator=True)], table=table)
    radius, _ = check_radius_holds(model, table[:40], ["debt"])
    assert (radius <= abs(table["debt"][:40])).all()
    assert np.isclose(radius, abs(table["debt"][:40]))[radius > 0].any()


def test_a_branch_that_overwrites_anothers_input_is_refused():
    X = TABLE[["age"]].to_numpy(float)
    model = fitted(
        [make_union(StandardScaler(copy=False), MinMaxScaler())], table=X + 0
    )
    with pytest.raises(ValueError, match="copy=False"):
        certified_radius(model, X)


def test_sparse_rows_with_some_columns():
    X = sparse.csr_array(TABLE[NUMBERS].to_numpy(float))
    model = fitted([SimpleImputer(), StandardScaler(with_mean=False)], (), X)
    for function in (certified_radius, minimum_adversarial_noise):
        found = function(model, X[:20], features=[0, 1])
        expected = function(model, X[:20].toarray(), features=[0, 1])
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("steps", "dtype", "offset"),
    [
        ([StandardScaler()], "f4", 1e5),
        ([MinMaxScaler()], "f4", 1e5),
        ([PCA(3)], "f4", 1e4),
        ([make_column_transformer((RobustScaler(), [0, 1, 2, 3]))], "f4", 1e5),
        ([StandardScaler()], "f8", 1e14),
        ([StandardScaler()], "f2", 10),
        ([], "f2", 0),
    ],
    ids=str,
)
def test_the_radius_allows_for_the_rounding_of_the_dtype(steps, dtype, offset):
    X, classes = load_iris(return_X_y=True)
    rows = (X + offset).astype(dtype)
    model = make_pipeline(*steps, net(())).fit(rows, classes)
    radius, predicted = certified_radius(model, rows), model.predict(rows)
    size, noise = minimum_adversarial_noise(model, rows, max_iter=2, return_noise=True)
    assert np.median(radius / size) > 0.4
    for kept in (dtype, float):
        inside = (rows + noise * (radius / size)[:, None]).astype(kept)
        assert (model.predict(inside) == predicted)[radius > 0].all()
        assert (model.predict((rows + noise).astype(kept)) != predicted).all()


@pytest.mark.filterwarnings("ignore:All-NaN slice")
def test_a_column_that_was_empty_in_the_fit_changes_nothing():
    rows = np.random.default_rng(0).normal(size=(40, 3))
    net = LCCMLPClassifier((4,), max_norm=None, max_epochs=1, random_state=0)
    model = make_pipeline(MinMaxScaler(), SimpleImputer(keep_empty_features=True), net)
    model.fit(rows * [1, 1, np.nan], rows[:, 0] > 0)
    assert np.isinf(certified_radius(model, rows, features=2)).all()
