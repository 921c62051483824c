"""A lone outlier ahead of a pipeline's scaler is clipped, and nothing else."""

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
from sklip._base.arrays import to_dense
from sklip._input.clipping import clip_outliers

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3)) * [1, 1e6, 10] + [0, 0, 1e9]
y = (X[:, 0] > 0).astype(int)
WEIGHT = RNG.uniform(0.5, 2, 300)


def spoilt(row, value=999999):
    copy = X.copy()
    copy[row, 0] = value
    return copy


def pipeline(step, **options):
    last = SGDClassifier(random_state=0, shuffle=False, tol=None, max_iter=5)
    return IncrementalPipeline([("step", step), ("sgd", last)], **options)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sparse.coo_array])
@pytest.mark.parametrize(("row", "size"), [(7, 100), (250, 100), (150, 2), (150, 1)])
def test_a_stream_learns_as_if_the_cell_were_the_largest_so_far(row, size, form):
    def learn(rows):
        model = pipeline(MaxAbsScaler(), update_transformers=True)
        n_rows = 300 if size > 2 else 160
        for chunk in np.split(np.arange(n_rows), range(100, n_rows, size)):
            given = form(rows[chunk]), y[chunk], [0, 1], WEIGHT[chunk]
            model = pickle.loads(pickle.dumps(model.partial_fit(*given)))
        return model.decision_function(X)

    largest = spoilt(row, 0)[: (row // size + 1) * size, 0].max()
    assert_allclose(learn(spoilt(row)), learn(spoilt(row, largest)))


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
    clean = frame.replace(999999, frame["age"].nlargest(2).iloc[1])
    assert clip_outliers(form(frame), None, False)[0].equals(form(clean))
    if form is pa.table:
        return  # ColumnTransformer does not take Arrow in every version.
    expected = pipeline(step).fit(clean, y, sgd__sample_weight=WEIGHT)
    expected = expected.decision_function(frame)
    model = pipeline(step).fit(form(frame), y, sgd__sample_weight=WEIGHT)
    assert_allclose(model.decision_function(form(frame)), expected)


@pytest.mark.parametrize("dtype", [np.int32, np.float32, object])
@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.csc_matrix])
def test_the_table_keeps_its_type_and_is_not_changed(form, dtype):
    if form is sparse.csc_matrix and dtype is object:
        dtype = float
    counts = np.r_[np.arange(50), 999999][:, None].astype(dtype)
    found, _ = clip_outliers(given := form(counts), None, False)
    assert type(found) is type(given)
    found, given = (np.asarray(to_dense(table)) for table in (found, given))
    assert (found.dtype, found[-1, 0], given[-1, 0]) == (dtype, 49, 999999)


@pytest.mark.parametrize(
    "step", [RobustScaler(), FrozenEstimator(StandardScaler().fit(X)), "passthrough"]
)
def test_other_steps_get_the_cell_as_it_is(step):
    model, plain = pipeline(step), make_pipeline(step, pipeline(step)["sgd"])
    found = model.fit(spoilt(7), y).decision_function(X)
    assert_allclose(found, plain.fit(spoilt(7), y).decision_function(X))


def test_heavy_tails_and_rare_indicators_are_kept():
    rng = np.random.default_rng(0)
    for n_rows in [300, 3000] * 5:
        prices, counts = (
            rng.lognormal(8, 2, n_rows),
            rng.negative_binomial(0.2, 0.01, n_rows),
        )
        table = np.c_[prices, counts, 1e6 * (np.arange(n_rows) == 3)]
        assert clip_outliers(table, None, False)[0] is table


@pytest.mark.parametrize("every", [1, 100])
def test_a_value_that_keeps_coming_gets_in(every):
    model = pipeline(MaxAbsScaler(), update_transformers=True).partial_fit(X, y, [0, 1])
    is_in = []
    for _ in range(6):
        model.partial_fit(spoilt(0)[:every], y[:every])
        is_in.append(model["step"].max_abs_[0] == 999999)
    assert is_in == [False] * 4 + [True] * 2
