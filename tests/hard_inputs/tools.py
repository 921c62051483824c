"""For inputs that break other libraries, on each estimator that they apply to."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.discovery import quick, sample

COLUMNS = list("abcde")
#: Each turns a pandas frame into a container of its own.
FRAMES = {
    "pandas": pd.DataFrame,
    "pandas on Arrow": lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "Arrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "record batch": lambda X: pa.RecordBatch.from_pandas(X, preserve_index=False),
}
# scikit-learn 1.6's logistic regression passes options that SciPy has deprecated.
OLD_SOLVER_OPTIONS = "scipy.optimize: The `disp` and `iprint`"


def each(names):
    return pytest.mark.parametrize("name", names)


def also(names, others):
    return [name for name in names if name in others]


def setup(name, n_samples=150, **params):
    model = quick(name, **params)
    return (model, *sample(model, n_samples))


def label_matrix(X):
    return (X[:, :3] > 0).astype(int)
