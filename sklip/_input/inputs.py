"""Checks of what a fit is given besides `X` and class labels."""

from collections.abc import Sized
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import check_array

from sklip._base.params import RANDOM_STATE, check_param
from sklip._input import frames

Seed = int | np.random.RandomState | np.random.Generator | None

MISSING_TARGET = (
    "Drop the rows that lack a target or, if the estimator takes sample_weight, give "
    "them weight 0."
)


def draw_seed(random_state: Seed) -> int:
    """Return a seed below 2**32. None takes fresh entropy, never a global generator."""
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    return check_param("random_state", random_state, *RANDOM_STATE)


def count_rows(X: Any) -> int | None:
    """Return the number of rows, or None if `X` does not tell."""
    if shape := getattr(X, "shape", None):
        return shape[0] if isinstance(shape[0], int) else None  # as for Dask
    is_rows = shape is None and isinstance(X, Sized) and not isinstance(X, str | dict)
    return len(X) if is_rows else None


def take_rows(X: Any, rows: slice | np.ndarray) -> Any:
    """Return rows, by position, of an array, list, CSR matrix or data frame."""
    if isinstance(X, list | tuple) and not isinstance(rows, slice):
        return [X[row] for row in rows]
    if hasattr(X, "num_rows") and not isinstance(rows, slice):  # Arrow indexes columns.
        return X.take(rows)
    return getattr(X, "iloc", X)[rows]


def require_y(y: object) -> None:
    """Raise scikit-learn's error for a missing target."""
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None."
        )


def check_n_rows(n_targets: int, n_samples: int) -> None:
    """Raise scikit-learn's error if `y` has not one row for each row of `X`."""
    if n_targets != n_samples:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_samples} and y has {n_targets}."
        )


def check_real_targets(y: ArrayLike | None, n_samples: int) -> NDArray[np.float64]:
    """Return finite regression targets as float64, with their one or two dimensions."""
    require_y(y)
    if type(y) is np.ndarray and y.dtype.kind in "biuf" and _is_finite_table(y):
        targets = y.astype(np.float64, copy=False)  # check_array would dominate one row
    else:
        if not sparse.issparse(y) and frames.missing_mask(np.asarray(y)).any():
            raise ValueError(f"Input y contains NaN. {MISSING_TARGET}")
        try:
            targets = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        except (TypeError, ValueError) as error:
            if np.asarray(y).dtype.kind not in "OSUT" or sparse.issparse(y):
                raise
            raise ValueError(
                f"A regressor needs numbers in y, but {error}. Convert y or, if it "
                "holds classes, use a classifier."
            ) from None
    check_n_rows(len(targets), n_samples)
    return targets


def check_n_targets(n_targets: int, n_fitted: int) -> None:
    """Refuse a chunk whose `y` has other targets than the model has learned."""
    if n_targets != n_fitted:
        raise ValueError(
            f"y has {n_targets} targets, but the model was fitted with {n_fitted}."
        )


def _is_finite_table(array: np.ndarray) -> bool:
    return array.ndim in (1, 2) and array.size > 0 and bool(np.isfinite(array).all())


def check_sample_weight(
    sample_weight: ArrayLike | None, n_samples: int, *, allow_all_zero: bool = False
) -> NDArray[np.float64]:
    """Return a new array of one finite, non-negative weight a row; None gives ones."""
    if sample_weight is None:
        return np.ones(n_samples)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_samples, float(sample_weight))
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        order="C",
        copy=True,
        input_name="sample_weight",
    )
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight.shape == {weights.shape}, expected {(n_samples,)}."
        )
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative; got {weights.min():g}.")
    if not allow_all_zero and not weights.any():
        raise ValueError(
            "sample_weight must hold at least one weight that is not zero."
        )
    return weights


def weighted_mask(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Mark the rows that have weight, of which there may be none."""
    if sample_weight is None:
        return ~np.zeros(n_rows, bool)  # np.ones is slow for one row.
    return check_sample_weight(sample_weight, n_rows, allow_all_zero=True) > 0
