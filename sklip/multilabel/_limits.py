"""Refusals and warnings for too many rows or too few, in the neighbour classifiers."""

import warnings

import numpy as np

from sklip._base.memory import check_memory

_SLOW_ROWS = 300_000  # from which a search of all rows among all takes many minutes


def warn_if_too_few(n_neighbors: int, available: int) -> None:
    if n_neighbors > available:
        warnings.warn(
            f"n_neighbors is {n_neighbors}, but a row can have only {available} "
            f"neighbours here. Using {available}.",
            stacklevel=3,
        )


def warn_if_slow(n_rows: int) -> None:
    if n_rows >= _SLOW_ROWS:
        warnings.warn(
            f"Holding out each of {n_rows:,} rows takes {n_rows**2:.0e} distances, or "
            "many minutes. Use fewer rows, as max_samples does, or BRkNN with numbers "
            "for smoothing and threshold.",
            stacklevel=3,
        )


def check_search_memory(n_rows: int, k: int) -> None:
    check_memory(
        32 * k * n_rows,
        f"{k:,} neighbours for each of {n_rows:,} rows",
        "Lower n_neighbors, or pass fewer rows.",
    )


def allocate_predictions(n_rows: int, n_labels: int, dtype: np.dtype) -> np.ndarray:
    check_memory(
        n_rows * n_labels * dtype.itemsize,
        f"Predictions for {n_rows:,} rows and {n_labels:,} labels",
        "Predict in batches of rows.",
    )
    return np.empty((n_rows, n_labels), dtype)
