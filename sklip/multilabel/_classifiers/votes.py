"""Counting labels among neighbours, and smoothing their shares into probabilities."""

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, to_dense
from sklip._base.params import Real

WEIGHTS = ("uniform", "distance", "gaussian")
#: Beyond it or its inverse, products of counts leave the range of floats.
MAX_SMOOTHING = 1e100
SMOOTHING = ["auto", Real(0, MAX_SMOOTHING, closed="both")]

_SHARPNESS = 8.0  # For unit vectors, a vote's weight is then exp(16 x cosine).
_MIN_RATIO = 0.01  # The smoothing where none is learnt, as a share of the voters.
_CANDIDATES = np.geomspace(_MIN_RATIO, 100, 41)
_POOLED_POSITIVES = 10


def vote_weights(kind: str, distances: np.ndarray) -> np.ndarray | None:
    """Return the weights of sorted neighbours, with mean 1 in each row, or None."""
    if kind == "uniform" or not distances.size:
        return None
    # Relative to the nearest, which may be at distance 0 or infinity.
    nearest, weights = distances[:, :1], np.ones(distances.shape)
    is_further = distances > nearest
    if kind == "distance":
        np.divide(nearest, distances, out=weights, where=is_further)
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = (nearest - distances) * (nearest + distances)
        np.exp(_SHARPNESS * gaps, out=weights, where=is_further)
    return weights / weights.mean(axis=1, keepdims=True)


def count_votes(
    labels: sparse.csr_array, indices: np.ndarray, weights: np.ndarray | None = None
) -> sparse.csr_array:
    """Return the number, or weight, of the rows `indices[i]` that have each label."""
    n_queries, k = indices.shape
    values = np.ones(indices.size, np.int32) if weights is None else weights.ravel()
    graph = sparse.csr_array(
        (values, indices.ravel(), k * np.arange(n_queries + 1)),
        shape=(n_queries, labels.shape[0]),
    )
    return graph @ labels


def label_totals(labels: sparse.csr_array) -> np.ndarray:
    """Return the number of rows with each label."""
    return np.bincount(labels.indices, minlength=labels.shape[1])


def label_prior(labels: sparse.csr_array, smoothing: float = 1.0) -> np.ndarray:
    """Return each label's smoothed share of the rows."""
    return (smoothing + label_totals(labels)) / (2 * smoothing + labels.shape[0])


def label_weights(
    labels: sparse.csr_array, is_copy: np.ndarray, as_odds: bool
) -> np.ndarray:
    """Return the factor by which copies raise each label's frequency, or its odds."""
    n_rows, n_distinct = len(is_copy), np.count_nonzero(~is_copy)
    on, distinct_on = label_totals(labels), label_totals(labels[~is_copy])
    mean = n_rows / n_distinct  # One more row, copied as often as most, steadies both.
    off = (n_rows - on + mean) / (n_distinct - distinct_on + 1) if as_odds else mean
    return (on + mean) / (distinct_on + 1) / off


def smooth_shares(shares: Matrix, prior: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Return shares of votes, with `ratios` times as many voters who follow the prior.

    Drawing towards 1/2 would instead give thousands of rare labels a total weight that
    swamps the real votes.
    """
    return (to_dense(shares) + ratios * prior) / (1 + ratios)


def fit_smoothing(
    smoothing: float | str,
    n_voters: int,
    prior: np.ndarray,
    shares: Matrix | None,
    labels: sparse.csr_array,
) -> np.ndarray:
    """Return each label's smoothing in voters: learnt, if there are held-out votes."""
    if shares is not None:
        return n_voters * _best_ratios(sparse.csr_array(shares), labels, prior)
    fixed = _MIN_RATIO * n_voters if smoothing == "auto" else float(smoothing)
    return np.full(len(prior), fixed)


def _best_ratios(
    shares: sparse.csr_array, labels: sparse.csr_array, prior: np.ndarray
) -> np.ndarray:
    """Return each label's r for the least log loss of (share + r prior) / (1 + r).

    A little of the pooled loss is added to each label's own, so that a rare label gets
    a ratio like that of the others.
    """
    n_rows, n_labels = labels.shape
    # Adding two sparse matrices lines up their entries, and a complex sum keeps both
    # values. The other entries of a label, with no vote and off, all have one loss.
    entries = (shares + 1j * labels).tocoo()
    share, is_on, label = entries.data.real, entries.data.imag > 0, entries.col
    n_unlisted = n_rows - np.bincount(label, minlength=n_labels)
    losses = np.empty((len(_CANDIDATES), n_labels))
    for loss, r in zip(losses, _CANDIDATES, strict=True):
        proba = (share + r * prior[label]) / (1 + r)
        listed = -np.log(np.where(is_on, proba, 1 - proba))
        loss[:] = np.bincount(label, listed, minlength=n_labels)
        loss -= n_unlisted * np.log1p(-r * prior / (1 + r))
    pooled = losses.sum(axis=1, keepdims=True) / max(labels.nnz, 1)
    return _CANDIDATES[(losses + _POOLED_POSITIVES * pooled).argmin(axis=0)]
