"""Refusing rows that are offered as unseen, but were in a model's training set.

A model may hold training rows, as support vectors or neighbours. New rows can equal
those by chance. But chance makes rows equal within each of the two sets as well, and
so the repeats within them tell how many matches between them to expect.
"""

import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import issymmetric
from scipy.stats import binom, poisson
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from sklip._base.arrays import Matrix, to_dense
from sklip._base.estimator import SklipEstimator
from sklip._input.frames import as_frame
from sklip._input.row_hashes import column_agreement, row_ids, spread_rows
from sklip._input.schema import Schema
from sklip._input.tables import read_table
from sklip.pacbayes._assumptions import computed_columns, fitted_step, numeric_rows

_UNLIKELY = 1e-4
_LONE_MATCHES = 4  # A table of short readings may hold this many, and no other repeat.
_KERNEL_ENTRIES, _KERNEL_VOTES = 2**20, 8


def check_unseen(model: Any, X: Any) -> None:
    """Refuse `X` if `model`, or a part of it, visibly learned from some of it."""
    # Predicting has already given the steps' own warnings.
    with warnings.catch_warnings(action="ignore"):
        evidence = next(_search(model, X, numeric_rows(X), set()), None)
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


def _search(part: Any, X: Any, rows: Any, seen: set[int]) -> Iterator[str]:
    """Yield evidence from `part` and all within it. `rows` is `X` as numbers, or None.

    Every table of the right width is compared, whatever attribute holds it. So any
    wrapper is covered, and no private name of another library is needed.
    """
    if id(part) in seen:
        return
    seen.add(id(part))
    is_matrix = isinstance(part, np.ndarray) or sparse.issparse(part)
    if is_matrix or as_frame(part) is not None:
        is_alike = rows is not None and part.shape[1:] == rows.shape[1:]
        if is_alike and (held := numeric_rows(part)) is not None:
            yield from _compare(rows, held)
    elif isinstance(part, BaseEstimator):
        yield from _search_estimator(part, X, rows, seen)
    else:
        for member in _members(part):
            yield from _search(member, X, rows, seen)


def _members(part: Any) -> Iterable[Any]:
    """Return the items of a container, or the attributes of an object."""
    if not isinstance(part, list | tuple | dict):
        part = {} if callable(part) else getattr(part, "__dict__", {})
    return part.values() if isinstance(part, dict) else part


def _find_schema(model: Any) -> Schema | None:
    """Return what codes categories and times for `model` itself, if it has that."""
    parts, seen = list(_members(model)), set()
    for part in parts:
        if isinstance(part, Schema):
            return part
        if id(part) not in seen and not isinstance(part, BaseEstimator):
            seen.add(id(part))
            parts.extend(_members(part))
    return None


def _search_estimator(model: Any, X: Any, rows: Any, seen: set[int]) -> Iterator[str]:
    """Search each part of `model` with the rows as they reach it."""
    own = vars(model)
    if isinstance(model, SklipEstimator) and (schema := _find_schema(model)):
        # It holds its rows coded. Within a wrapper, it may take other columns.
        with contextlib.suppress(ValueError, TypeError):
            rows, _ = read_table(
                model, X, schema, learn=False, categorical_features=None
            )
            if "support_vectors_" in own:
                rows = own["_encoder"].unscaled(rows)
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps[:-1]]
    elif isinstance(rows, np.ndarray) and takes_kernel(model):
        yield from _search_kernel(rows)
        return
    else:
        steps = [own.get("transformer_")]
    for step in (step for step in steps if hasattr(step, "transform")):
        yield from _search(step, X, rows, seen)
        try:
            X = step.transform(X)
        except (ValueError, TypeError, AttributeError, LookupError):
            return  # It is an unfitted template, or takes other columns.
        before, rows = rows, numeric_rows(X)
        # A range says little, since new rows may happen to hold the same extremes.
        mark = rows is not None and fitted_step(rows)
        is_exact = mark in ("standardised", "decorrelated", "centred")
        if is_exact and (before is None or not fitted_step(before)):
            yield f"its {type(step).__name__} leaves exactly these rows {mark}"
    if rows is not None:
        held = numeric_rows(own.get("support_vectors_"))
        at = own.get("support_", [np.inf])
        if held is not None and np.max(at) < rows.shape[0]:
            in_place = row_ids(rows[at], np.float32)
            if np.array_equal(in_place, row_ids(held, np.float32)):
                yield "its support vectors are in their places"
        for i, at in enumerate(own.get("estimators_features_", ())):  # as in bagging
            yield from _search(model.estimators_[i], rows[:, at], rows[:, at], seen)
    yield from _search(own, X, rows, seen)


def _compare(rows: Matrix, held: Matrix) -> Iterator[str]:
    """Yield evidence if `rows` match more of the rows `held` than chance explains."""
    sizes = [to_dense(abs(X).max(axis=0)).ravel() for X in (rows, held)]
    size = np.nan_to_num(np.fmax(*sizes), nan=1.0) + 1e-300
    chance = functools.cache(lambda: column_agreement(rows).prod())  # Seldom needed.
    # The grids match rows that were rounded, or transformed in another precision.
    for precision in np.float64, np.float32, size / 2**12, size / 2**6:
        ids = np.r_[row_ids(rows, precision), row_ids(held, precision)]
        values, codes = np.unique(ids, return_inverse=True)
        # The count of each distinct row on each side. Rows of zeros may be spare room.
        given, kept = (
            np.bincount(side, minlength=len(values))[values != 0]
            for side in np.split(codes, [rows.shape[0]])
        )
        if not (n_matches := int(given[kept > 0].sum())):
            continue
        # A solver may keep one of several equal rows, and so hide the repeats. Hence
        # the matches must also exceed those that independent columns would give.
        expected = given.sum() * np.count_nonzero(kept) * chance()
        is_many = n_matches > poisson.isf(_UNLIKELY, 1.5 * expected + 1e-300)
        is_found = _are_pairs_split(given, kept)
        if kept.max() == 1 and not isinstance(precision, np.ndarray):
            # The model's rows show no repeats, so two of these signs are enough.
            signs = given.max() == 1, n_matches > _LONE_MATCHES
            is_found |= sum([*signs, _is_continuous(held, precision)]) >= 2
        if (is_many and is_found) or _holds_all(given, kept):
            yield f"the model holds {n_matches:,} of its {rows.shape[0]:,} rows"


def _holds_all(given: np.ndarray, kept: np.ndarray) -> bool:
    """Tell whether all held rows are given, as often as held, and not by chance."""
    if (given == kept).all():
        log_chances = binom.logpmf(kept, 2 * kept, 0.5)
    elif (given >= kept).all():
        log_chances = binom.logsf(kept - 1, given + kept, 0.5)
    else:
        return False
    return log_chances.sum() < np.log(_UNLIKELY)


def _are_pairs_split(given: np.ndarray, kept: np.ndarray) -> bool:
    """Tell whether too many of the rows that occur twice do so once on each side."""
    n, m, is_pair = given.sum(), kept.sum(), given + kept == 2
    # The odds for two samples of one distribution, and half again, since the held rows
    # are a selection.
    odds = 1.5 * 2 * n * m / (n**2 + m**2)
    n_across = np.count_nonzero(is_pair & (given == 1))
    return binom.sf(n_across - 1, is_pair.sum(), odds / (1 + odds)) < _UNLIKELY


def _is_continuous(rows: Matrix, precision: Any) -> bool:
    """Tell whether the rows have so many digits that not even one can be a repeat."""
    columns = computed_columns(rows[spread_rows(rows.shape[0], 200)]).T
    # In single precision, one column repeats within some thousands of rows.
    is_double = precision is np.float64 and (columns != np.float32(columns)).any()
    is_unique = [len(set(c[c != 0])) == np.count_nonzero(c) > 4 for c in columns]
    return is_unique.count(True) >= (1 if is_double else 2)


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
