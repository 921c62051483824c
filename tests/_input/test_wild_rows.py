"""A wild cell ahead of a pipeline's scaler gives the model of the other rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)

from sklip import IncrementalPipeline
from sklip._input.wild_rows import find_wild_rows

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3)) * [1, 1e6, 10] + [0, 0, 1e9]
y = (X[:, 0] > 0).astype(int)
WEIGHT = RNG.uniform(0.5, 2, 300)


def spoilt(row):
    copy = X.copy()
    copy[row, 0] = 999999
    return copy


def pipeline(step, **options):
    last = SGDClassifier(random_state=0, shuffle=False, tol=None, max_iter=5)
    return IncrementalPipeline([("step", step), ("sgd", last)], **options)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sparse.coo_array])
@pytest.mark.parametrize(("row", "size"), [(7, 100), (250, 100), (150, 2), (150, 1)])
def test_a_stream_learns_as_if_the_row_had_not_come(row, size, form):
    def learn(rows, kept):
        model = pipeline(MaxAbsScaler(), update_transformers=True)
        for chunk in np.split(
            np.arange(300 if size > 2 else 160), range(100, 300, size)
        ):
            if len(chunk := chunk[kept[chunk]]):
                given = form(rows[chunk]), y[chunk], [0, 1], WEIGHT[chunk]
                model = pickle.loads(pickle.dumps(model.partial_fit(*given)))
        return model.decision_function(X)

    with pytest.warns(UserWarning, match=r"Column 0 of X holds 999999.* 1 row"):
        found = learn(spoilt(row), np.ones(300, bool))
    assert_allclose(found, learn(X, np.arange(300) != row))


@pytest.mark.parametrize(
    "form", [pd.DataFrame.convert_dtypes, pl.from_pandas, pa.table]
)
def test_fit_on_a_mixed_table_with_gaps(form):
    frame = pd.DataFrame(
        {"age": spoilt(7)[:, 0], "pay": X[:, 1], "town": [*"abc"] * 100}
    )
    frame.loc[::3, ["age", "town"]] = np.nan, "d"
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    step = make_column_transformer((numbers, [0, 1]), (OneHotEncoder(), [2]))
    with pytest.warns(UserWarning, match="Column 'age' of X holds 999999"):
        assert find_wild_rows(form(frame), None)[0].tolist() == [7]
    if form is pa.table:
        return  # ColumnTransformer does not take Arrow in every version.
    kept = np.arange(300) != 7
    expected = pipeline(step).fit(frame[kept], y[kept], sgd__sample_weight=WEIGHT[kept])
    expected = expected.decision_function(frame)
    with pytest.warns(UserWarning, match="left out"):
        model = pipeline(step).fit(form(frame), y, sgd__sample_weight=WEIGHT)
    assert_allclose(model.decision_function(form(frame)), expected)


@pytest.mark.parametrize(
    "step", [RobustScaler(), FrozenEstimator(StandardScaler().fit(X)), "passthrough"]
)
def test_other_steps_get_every_row(step):
    assert pipeline(step).partial_fit(spoilt(7), y, [0, 1])["sgd"].t_ == 301


def test_heavy_tails_and_rare_indicators_are_kept():
    rng = np.random.default_rng(0)
    for n_rows in [30, 300, 3000] * 5:
        prices, counts = (
            rng.lognormal(8, 2, n_rows),
            rng.negative_binomial(0.2, 0.01, n_rows),
        )
        table = np.c_[prices, counts, 1e6 * (np.arange(n_rows) == 3)]
        assert not len(find_wild_rows(table, None)[0])


def test_a_new_level_gets_in_row_by_row():
    model = pipeline(StandardScaler(), update_transformers=True)
    model.partial_fit(X, y, [0, 1])
    with pytest.warns(UserWarning, match="left out"):
        model.partial_fit(spoilt(0)[:1], y[:1])
    for row in range(1, 10):
        model.partial_fit(spoilt(row)[row : row + 1], y[row : row + 1])
    assert model["step"].n_samples_seen_ == 309
