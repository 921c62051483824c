"""Refusing rows that are offered as unseen, but were in a model's training set.

A model may hold training rows, as support vectors or neighbours. New rows can equal
those by chance. But chance makes rows equal within each of the two sets as well, and
so the repeats within them tell how many matches between them to expect.
"""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import issymmetric
from scipy.sparse.csgraph import connected_components
from scipy.stats import binom, poisson
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.extmath import row_norms

from sklip._base.arrays import Matrix, to_dense
from sklip._base.estimator import is_fitted
from sklip._input.row_hashes import column_agreement, row_ids, spread_rows
from sklip.pacbayes._assumptions import computed_columns, fitted_step, numeric_rows

# Where estimators keep training rows: SVMs, Gaussian processes, label propagation,
# kernel PCA, Nystroem, and the window of sklip's stacks.
_ROW_ATTRIBUTES = (
    *("support_vectors_", "X_train_", "X_", "X_fit_", "components_"),
    "_stack.experts.recent",
)
# Where searches, ensembles and wrappers keep the estimators that get their own input.
_PART_ATTRIBUTES = (
    *("best_estimator_", "estimator_", "base_estimator_", "estimator"),
    *("estimators_", "calibrated_classifiers_"),
)
_UNLIKELY = 1e-4
_LONE_MATCHES = 4  # A table of short readings may hold this many, and no other repeat.
_KERNEL_ENTRIES, _KERNEL_VOTES = 2**20, 8


def check_unseen(model: Any, X: Any) -> None:
    """Refuse `X` if `model`, or a part of it, visibly learned from some of it."""
    # Predicting has already given the steps' own warnings.
    with warnings.catch_warnings(action="ignore"):
        evidence = next(_search(model, X, numeric_rows(X)), None)
    if evidence:
        raise ValueError(
            f"X overlaps the model's training set: {evidence}. The hold-out bound "
            "needs rows that no step of the training has seen. If these rows were set "
            "aside at random beforehand and only repeat values of training rows, pass "
            "assume_unseen=True."
        )


def takes_kernel(model: Any) -> bool:
    """Tell whether the model's input is a matrix of kernel values or distances."""
    with contextlib.suppress(AttributeError):  # Some wrappers have no tags.
        return get_tags(model).input_tags.pairwise
    return False


def _search(model: Any, X: Any, rows: Any) -> Iterator[str]:
    """Yield evidence from a model and its parts. `rows` is `X` as numbers, or None."""
    own = getattr(model, "__dict__", {})
    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else []
    if own.get("transformer_") is not None:
        steps = [own["transformer_"], None]
    for step in steps[:-1]:
        yield from _search(step, X, rows)
        try:
            X = step.transform(X) if hasattr(step, "transform") else X
        except (ValueError, TypeError, AttributeError, LookupError):
            return  # It is an unfitted template, or takes other columns.
        before, rows = rows, numeric_rows(X)
        # A range says little, since new rows may happen to hold the same extremes.
        mark = rows is not None and fitted_step(rows)
        is_exact = mark in ("standardised", "decorrelated", "centred")
        if is_exact and (before is None or not fitted_step(before)):
            yield f"its {type(step).__name__} leaves exactly these rows {mark}"
    if isinstance(model, Pipeline):
        yield from _search(steps[-1], X, rows)
    elif isinstance(rows, np.ndarray) and takes_kernel(model):
        yield from _search_kernel(rows)
    elif rows is not None and "estimators_features_" in own:  # Bagging picks columns.
        for part, at in zip(model.estimators_, model.estimators_features_, strict=True):
            yield from _search(part, rows[:, at], rows[:, at])
    else:
        if rows is not None:
            yield from _search_attributes(model, rows)
            yield from _search_neighbors(model, X, rows)
        for parts in (own[name] for name in _PART_ATTRIBUTES if name in own):
            for part in parts if isinstance(parts, list | tuple) else [parts]:
                yield from _search(part, X, rows)


def _search_attributes(model: Any, rows: Matrix) -> Iterator[str]:
    """Compare `rows` with the training rows that `model` keeps in an attribute."""
    for path in _ROW_ATTRIBUTES:
        held = functools.reduce(
            lambda o, k: getattr(o, k, None), path.split("."), model
        )
        if (held := numeric_rows(held)) is None or held.shape[1] != rows.shape[1]:
            continue
        if path == "support_vectors_" and model.support_.max() < rows.shape[0]:
            in_place = row_ids(rows[model.support_], np.float32)
            if np.array_equal(in_place, row_ids(held, np.float32)):
                yield "its support vectors are in their places"
        sizes = [to_dense(abs(X).max(axis=0)).ravel() for X in (rows, held)]
        size = np.nan_to_num(np.fmax(*sizes), nan=1.0) + 1e-300
        # The grids match rows that were rounded, or transformed in another precision.
        for precision in np.float64, np.float32, size / 2**12, size / 2**6:
            is_exact = not isinstance(precision, np.ndarray)
            ids = (row_ids(X, precision) for X in (rows, held))
            yield from _compare(rows, *ids, is_exact=is_exact)


def _search_neighbors(model: Any, X: Any, rows: Matrix) -> Iterator[str]:
    """Ask a neighbour classifier which rows are at distance 0 from its own."""
    if not (hasattr(type(model), "kneighbors") and is_fitted(model)):
        return
    if getattr(model, "embedding_", None) is not None:  # There, unequal rows coincide.
        return
    distances, nearest = model.kneighbors(X, 2)
    tol = 1e-15
    if getattr(model, "effective_metric_", model.metric) == "euclidean":
        # These may come from inner products, which keep half of the digits. The cap is
        # for rows that are far from the origin and yet near each other, as times are.
        tol = min(1e-7 * row_norms(rows).max(), 1e-5 * distances[:, 1].mean())
    if not (is_match := distances[:, 0] <= tol).any():
        return
    # Equal training rows are each other's neighbours, and get one id.
    gaps, others = map(np.ravel, model.kneighbors(None, 1))
    edges = np.flatnonzero(gaps <= tol), others[gaps <= tol]
    graph = sparse.coo_array((np.ones(len(edges[0])), edges), (len(gaps), len(gaps)))
    held_ids = connected_components(graph, directed=False)[1].astype(np.uint64) + 1
    ids = np.where(is_match, held_ids[nearest[:, 0]], row_ids(rows))
    yield from _compare(rows, ids, held_ids, is_exact=True)


def _compare(
    rows: Matrix, ids: np.ndarray, held_ids: np.ndarray, *, is_exact: bool
) -> Iterator[str]:
    """Yield evidence if more of the ids of `rows` are held than chance explains."""
    values, codes = np.unique(np.r_[ids, held_ids], return_inverse=True)
    sides = codes[: len(ids)], codes[len(ids) :]
    # The count of each distinct row on both sides. Rows of zeros may be spare room.
    given, kept = (np.bincount(c, minlength=len(values))[values != 0] for c in sides)
    if not (n_matches := int(given[kept > 0].sum())):
        return
    # A solver may keep one of several equal rows, and so hide the repeats. Hence the
    # matches must also exceed those that independent columns would give.
    expected = given.sum() * np.count_nonzero(kept) * column_agreement(rows).prod()
    is_many = n_matches > poisson.isf(_UNLIKELY, 1.5 * expected + 1e-300)
    is_found = _pairs_lie_across(given, kept)
    if is_exact and kept.max() == 1:
        # The model's rows show no repeats, so two of these signs are enough.
        distinct = rows[np.unique(ids, return_index=True)[1][:200]]
        signs = given.max() == 1, n_matches > _LONE_MATCHES, _is_continuous(distinct)
        is_found |= sum(signs) >= 2
    if (is_many and is_found) or _holds_all(given, kept):
        yield f"the model holds {n_matches:,} of its {rows.shape[0]:,} rows"


def _holds_all(given: np.ndarray, kept: np.ndarray) -> bool:
    """Tell whether all held rows are given, each as often as held, against the odds."""
    if (given == kept).all():
        log_chances = binom.logpmf(kept, 2 * kept, 0.5)
    elif (given >= kept).all():
        log_chances = binom.logsf(kept - 1, given + kept, 0.5)
    else:
        return False
    return log_chances.sum() < np.log(_UNLIKELY)


def _pairs_lie_across(given: np.ndarray, kept: np.ndarray) -> bool:
    """Tell whether too many of the rows that occur twice do so once on each side."""
    n, m, is_pair = given.sum(), kept.sum(), given + kept == 2
    # The odds for two samples of one distribution, and half again, since the held rows
    # are a selection.
    odds = 1.5 * 2 * n * m / (n**2 + m**2)
    n_across = np.count_nonzero(is_pair & (given == 1))
    return binom.sf(n_across - 1, is_pair.sum(), odds / (1 + odds)) < _UNLIKELY


def _is_continuous(rows: Matrix) -> bool:
    """Tell whether the rows have so many digits that not even one can be a repeat."""
    columns = computed_columns(rows).T
    # In single precision, one column repeats within some thousands of rows.
    is_unique = [len(set(c[c != 0])) == np.count_nonzero(c) > 4 for c in columns]
    return is_unique.count(True) >= 2


def _search_kernel(K: np.ndarray) -> Iterator[str]:
    """Yield evidence if rows of a precomputed kernel belong to training rows.

    If rows a and b are the training rows i and j, then K[a, j] equals K[b, i]. So each
    value that occurs exactly twice is a vote that a is i, and that b is j.
    """
    if K.shape[0] == K.shape[1] and issymmetric(K, rtol=1e-5, atol=0):
        yield "its kernel matrix is symmetric"
    sample = K[spread_rows(len(K), max(_KERNEL_ENTRIES // K.shape[1], 32))]
    with np.errstate(over="ignore"):
        values = sample.astype(np.float32).ravel()
    order = values.argsort()
    _, starts, counts = np.unique(values[order], return_index=True, return_counts=True)
    starts, width = starts[counts == 2], K.shape[1]
    (a, j), (b, i) = (np.divmod(order[starts + k], width) for k in (0, 1))
    is_crossed = (a != b) & (i != j)
    votes = np.r_[(a * width + i)[is_crossed], (b * width + j)[is_crossed]]
    n_found = np.count_nonzero(np.bincount(votes) >= _KERNEL_VOTES)
    if n_found and len(np.unique(row_ids(sample))) == len(sample):
        yield f"{n_found:,} of its rows have the kernel values of training rows"
