"""Training rows as queries that behave like new rows.

Without an embedding it is enough to leave each row out of its own search. A supervised
embedding has also seen the row's labels, and has put it among its like. So the query
must come from a part of the embedding that did not see it.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from joblib import Memory
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, indexable

from sklip._base.arrays import Matrix, to_csr
from sklip._input.columns import check_feature_names, check_width
from sklip._input.inputs import take_rows
from sklip.multilabel._cross_fit import N_FOLDS
from sklip.multilabel._embedding import JaccardEmbedding
from sklip.multilabel._search import Queries, Search


def out_of_bag(fitted: BaseEstimator | None) -> np.ndarray | None:
    """Return the training rows as embedded without their own labels, if known."""
    if isinstance(fitted, JaccardEmbedding):
        return getattr(fitted, "oob_embedding_", None)
    return None


def is_kernel_embedding(embedding: object) -> bool:
    """Tell whether a transformer's output comes from the kernel method."""
    if isinstance(embedding, FrozenEstimator):
        return is_kernel_embedding(embedding.estimator)
    if isinstance(embedding, Pipeline):
        return is_kernel_embedding(embedding[-1])
    return isinstance(embedding, JaccardEmbedding) and embedding.method == "kernel"


def check_raw_rows(estimator: BaseEstimator, X: Any) -> int:
    """Record the columns of an embedding's input, if it has any, and count its rows."""
    if isinstance(X, np.ndarray) and np.iscomplexobj(X):
        raise ValueError(f"Complex data not supported: X has dtype {X.dtype}.")
    shape = X.shape if hasattr(X, "shape") else np.asarray(X, dtype=object).shape
    if not shape:
        raise ValueError(f"X must be a sequence of rows; got {type(X).__name__}.")
    check_feature_names(estimator, X, reset=True)
    if len(shape) > 1:
        check_width(estimator, shape[1], reset=True)
    return shape[0]


def check_points(embedded: object) -> Matrix:
    """Return an embedding's output as finite float64 rows of its own."""
    options = {"accept_sparse": "csr", "dtype": np.float64, "copy": True}
    points = check_array(embedded, input_name="embedding", **options)
    return to_csr(points) if sparse.issparse(points) else points


def fit_embedding(
    embedding: BaseEstimator, X: Any, y: Matrix
) -> tuple[BaseEstimator, Matrix]:
    """Return a fitted clone of `embedding`, and the embedded rows."""
    embedding = clone(embedding)
    # With `cross_fit`, fit_transform would give held-out rows, which are less sharp.
    if hasattr(embedding, "fit_transform") and not isinstance(
        embedding, JaccardEmbedding
    ):
        return embedding, check_points(embedding.fit_transform(X, y))
    return embedding, check_points(embedding.fit(X, y).transform(X))


def cross_fit(
    embedding: BaseEstimator, X: Any, y: Matrix, like: Search, k: int, memory: Memory
) -> Iterator[tuple[np.ndarray, Queries]]:
    """Yield each fold's rows as queries among the others, embedded by a fit on those.

    Separate fits differ by a rotation at least, so each fold has a search of its own.
    """
    n_rows = like.n_points
    # With few rows, folds are made small enough to leave k neighbours.
    n_folds = min(n_rows, max(N_FOLDS, math.ceil(n_rows / (n_rows - k))))
    X, y = indexable(X, y)
    # The folds are a fixed part of the method, and need no seed from the user.
    for train, test in KFold(n_folds, shuffle=True, random_state=0).split(y):
        points, queries = memory.cache(_embed_fold)(embedding, X, y, train, test)
        search = Search(points, like.metric, like.params, rows=train)
        yield test, Queries.new(search, queries)


def _embed_fold(
    embedding: BaseEstimator, X: Any, y: Matrix, train: np.ndarray, test: np.ndarray
) -> tuple[Matrix, Matrix]:
    fitted, points = fit_embedding(embedding, take_rows(X, train), y[train])
    return points, check_points(fitted.transform(take_rows(X, test)))
