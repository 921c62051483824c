"""Training rows as queries that behave like new rows.

Without an embedding it is enough to leave each row, with its group, out of its own
search. A supervised embedding has also seen the row's labels, and has put it near rows
with the same. So the query must come from a part of the embedding that did not see it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Memory
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, indexable

from sklip._base.arrays import Matrix, entries, to_csr
from sklip._base.jit import GOLDEN_RATIO
from sklip._input.columns import check_feature_names, check_width
from sklip._input.inputs import take_rows
from sklip.multilabel._classifiers.rows import Rows
from sklip.multilabel._embeddings.cells import UNKNOWN, label_counts
from sklip.multilabel._embeddings.cross_fit import N_FOLDS, cross_fit
from sklip.multilabel._embeddings.estimator import JaccardEmbedding
from sklip.multilabel._search.search import Queries, Search


def out_of_bag(fitted: BaseEstimator | None) -> np.ndarray | None:
    """Return the training rows as embedded without their own labels, if known."""
    is_ours = isinstance(fitted, JaccardEmbedding)
    return getattr(fitted, "oob_embedding_", None) if is_ours else None


def _last_step(embedding: object) -> object:
    if isinstance(embedding, FrozenEstimator):
        return _last_step(embedding.estimator)
    return _last_step(embedding[-1]) if isinstance(embedding, Pipeline) else embedding


def is_kernel_embedding(embedding: object) -> bool:
    """Tell whether a transformer's output comes from the kernel method."""
    last = _last_step(embedding)
    return isinstance(last, JaccardEmbedding) and last.method == "kernel"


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
    """Return an embedding's output as finite rows of its own, in float32 if exact."""
    options = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
    points = check_array(embedded, input_name="embedding", **options)
    if sparse.issparse(points):
        return to_csr(points.astype(np.float64))
    with np.errstate(over="ignore"):
        single = points.astype(np.float32)
    return single if np.array_equal(single, points) else points.copy()


def fit_embedding(
    embedding: BaseEstimator, X: Any, y: Matrix, groups: np.ndarray | None
) -> tuple[BaseEstimator, Matrix]:
    """Return a fitted clone of `embedding`, and the embedded rows. `y` has cells."""
    embedding = clone(embedding)
    if y.ndim == 2 and y.max() == UNKNOWN:
        # A chunk or fold may not know a label at all. A constant then tells nothing.
        gaps = np.where(label_counts(sparse.csr_array(y))[1] > 0, np.nan, 0)
        values, labels = entries(y := y.astype(np.float32))
        np.copyto(values, gaps[labels], where=values == UNKNOWN)
    # A JaccardEmbedding's fit_transform returns held-out rows, not in-sample ones.
    is_ours = isinstance(_last_step(embedding), JaccardEmbedding)
    if hasattr(embedding, "fit_transform") and not is_ours:
        return embedding, check_points(embedding.fit_transform(X, y))
    takes_groups = groups is not None and isinstance(embedding, JaccardEmbedding)
    embedding.fit(X, y, **({"groups": groups} if takes_groups else {}))
    return embedding, check_points(embedding.transform(X))


def sample_rows(
    search: Search, first: int, most: int, n_dropped: int = 0
) -> np.ndarray:
    """Return rows from `first` on, of which about `most` at most are no copies.

    A row's draw depends on its place in the stream alone, so chunks do not matter, and
    a row that has left the sample does not return as more come.
    """
    rows = np.arange(first, search.n_points)
    n_voters = np.count_nonzero(~search.is_copy()[first:])
    return rows[(rows + n_dropped) * GOLDEN_RATIO % 1 * n_voters < most]


def is_trainable(embedding: BaseEstimator | None) -> bool:
    """Tell whether an embedding learns from the classifier's own rows."""
    return not (embedding is None or isinstance(embedding, FrozenEstimator))


def held_out_votes(
    vote: Callable[[Queries, int], Matrix],
    search: Search,
    k: int,
    fitted: BaseEstimator | None,
    X: Any,
    y: Matrix,
    rows: Rows,
    sample: np.ndarray,
    memory: Memory,
) -> Matrix:
    """Return what `vote` gives a `sample` of `X`, whose points are in `search`."""
    n_rows, largest = search.n_voters, search.largest_group
    k, voters = min(k, n_rows - largest), np.flatnonzero(~search.is_copy())
    # A copy gets the votes of its original, whose place it takes if that is dropped.
    if n_rows < search.n_points:
        _, first, codes = np.unique(rows.ids, return_index=True, return_inverse=True)
        sample = np.where(search.is_copy()[sample], first[codes[sample]], sample)
    asked, places = np.unique(sample, return_inverse=True)
    points = out_of_bag(fitted) if is_trainable(fitted) else search.points
    if points is not None:
        return vote(Queries(search, points[asked], asked), k)[places]
    embedding, (X, y) = clone(fitted), indexable(X, y)

    def fit_fold(train: np.ndarray, test: np.ndarray) -> Matrix:
        train, test = voters[train], voters[test]
        # Separate fits differ by a rotation at least, so each fold has its own search.
        points, queries = memory.cache(_embed_fold)(embedding, X, y, train, test)
        return vote(Queries.new(search.among(points), queries)._replace(rows=train), k)

    # With few rows, folds are made small enough to leave k neighbours.
    # Beyond its share of the rows, a fold holds less than one group.
    n_folds = max(N_FOLDS, math.ceil(n_rows / (n_rows - k - largest + 1)))
    # The folds are a fixed part of the method, and need no seed from the user.
    groups = None if rows.groups is None else rows.groups[voters]
    rng = np.random.default_rng(0)
    is_asked = np.isin(voters, asked)
    return cross_fit(fit_fold, n_rows, rng, groups, n_folds, is_asked)[places]


def _embed_fold(
    embedding: BaseEstimator, X: Any, y: Matrix, train: np.ndarray, test: np.ndarray
) -> tuple[Matrix, Matrix]:
    fitted, points = fit_embedding(embedding, take_rows(X, train), y[train], None)
    return points, check_points(fitted.transform(take_rows(X, test)))
