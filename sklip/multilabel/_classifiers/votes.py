"""Counting labels among neighbours, and smoothing their shares into probabilities."""

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, to_dense
from sklip._base.params import Real
from sklip.multilabel._embeddings.cells import UNKNOWN, label_counts

WEIGHTS = ("uniform", "distance", "gaussian")
#: Beyond it or its inverse, products of counts leave the range of floats.
MAX_SMOOTHING = 1e100
SMOOTHING = ["auto", Real(0, MAX_SMOOTHING, closed="both")]

#: For each label, the rows that have it and the rows that know it.
Counts = tuple[np.ndarray, np.ndarray]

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
    cells: sparse.csr_array, weights: np.ndarray, prior: np.ndarray | None
) -> sparse.csr_array:
    """Return each query's weight of votes for each label, from its k rows of `cells`.

    Given a `prior`, cells may be unknown. Those who know then vote for all k.
    """
    (n_queries, k), voters = weights.shape, np.arange(weights.size, dtype=np.int32)
    starts = k * np.arange(n_queries + 1, dtype=np.int32)
    graph = sparse.csr_array(
        (weights.ravel(), voters, starts), (n_queries, len(voters))
    )
    if prior is None or not k:
        return graph @ cells
    on, missing = ((graph @ (cells == value)).toarray() for value in (1, UNKNOWN))
    # A few who know must not pass for all. So the others share one vote, for the prior.
    known, spare = (k - missing).clip(0), missing / k
    votes = (on + spare * prior) * (k / (known + spare))
    return sparse.csr_array(votes * ((on > 0) | (known < 0.5)))


def where_known(votes: Matrix, cells: sparse.csr_array) -> sparse.csr_array:
    """Return the votes, with none for a cell that is unknown."""
    votes = sparse.csr_array(votes)
    return votes - votes * (cells == UNKNOWN) if UNKNOWN in cells.data else votes


def label_prior(
    n_on: np.ndarray, n_known: np.ndarray, smoothing: float = 1.0
) -> np.ndarray:
    """Return each label's smoothed frequency. One that no row knows counts as rare."""
    n_known = np.where(n_known > 0, n_known, max(n_known.max(), 1))
    return (smoothing + n_on) / (2 * smoothing + n_known)


def label_weights(
    counts: Counts, distinct: Counts, mean: float, as_odds: bool
) -> np.ndarray:
    """Return the factor by which copies raise each label's frequency, or its odds.

    One more row, with the `mean` number of copies, steadies both.
    """
    (on, known), (distinct_on, distinct_known) = counts, distinct
    off = (known - on + mean) / (distinct_known - distinct_on + 1) if as_odds else mean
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
        return n_voters * _best_ratios(where_known(shares, labels), labels, prior)
    fixed = _MIN_RATIO * n_voters if smoothing == "auto" else float(smoothing)
    return np.full(len(prior), fixed)


def _best_ratios(
    shares: sparse.csr_array, labels: sparse.csr_array, prior: np.ndarray
) -> np.ndarray:
    """Return each label's r for the least log loss of (share + r prior) / (1 + r).

    A little of the pooled loss is added to each label's own, so that a rare label gets
    a ratio like that of the others.
    """
    n_labels, (n_on, n_known) = labels.shape[1], label_counts(labels)
    # Adding two sparse matrices lines up their entries, and a complex sum keeps both
    # values. The other entries of a label, with no vote and off, all have one loss.
    entries = (shares + 1j * (labels == 1)).tocoo()
    share, is_on, label = entries.data.real, entries.data.imag > 0, entries.col
    n_unlisted = n_known - np.bincount(label, minlength=n_labels)
    losses = np.empty((len(_CANDIDATES), n_labels))
    for loss, r in zip(losses, _CANDIDATES, strict=True):
        proba = (share + r * prior[label]) / (1 + r)
        listed = -np.log(np.where(is_on, proba, 1 - proba))
        loss[:] = np.bincount(label, listed, minlength=n_labels)
        loss -= n_unlisted * np.log1p(-r * prior / (1 + r))
    pooled = losses.sum(axis=1, keepdims=True) / max(n_on.sum(), 1)
    return _CANDIDATES[(losses + _POOLED_POSITIVES * pooled).argmin(axis=0)]
