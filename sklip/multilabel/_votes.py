"""Counting labels among neighbours, and smoothing their shares into probabilities."""

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, to_dense
from sklip._base.params import check_real, is_auto
from sklip.multilabel._base import Evidence, NeighborClassifier

WEIGHTS = ("uniform", "distance", "gaussian")

_SHARPNESS = 8.0  # For unit vectors, a vote's weight is then exp(16 x cosine).
_LEAST = 0.01  # The smoothing where none is learnt, as a share of the voters.
_MOST = 1e100  # Beyond it or its inverse, products of counts leave the range of floats.
_CANDIDATES = np.geomspace(_LEAST, 100, 41)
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


def check_smoothing(smoothing: object, auto: float, *, allow_zero: bool) -> float:
    """Return the parameter as a number, which is `auto` for "auto"."""
    if is_auto("smoothing", smoothing):
        return auto
    least = 0 if allow_zero else 1 / _MOST
    return check_real("smoothing", smoothing, least, _MOST, closed="both")


class SmoothedVote(NeighborClassifier):
    """The share of votes, with `smoothing_` more voters who follow the prior.

    Drawing towards 1/2 would instead give thousands of rare labels a total weight that
    swamps the real votes. An embedding gathers rows with equal labels, so that votes in
    it are near unanimous whether right or wrong; there the smoothing is learnt.
    """

    smoothing: float | str

    _fitted_keys = NeighborClassifier._fitted_keys | {
        "prior_": ("labels",),
        "smoothing_": ("labels",),
        "_n_voters": (),
    }

    def _shares(self, evidence: Evidence) -> Matrix:
        raise NotImplementedError

    def _prepare_smoothing(self, n_voters: int) -> None:
        smoothing = check_smoothing(self.smoothing, _LEAST * n_voters, allow_zero=True)
        self._n_voters = n_voters
        self.prior_ = label_prior(self._labels)
        self.smoothing_ = np.full(len(self.prior_), smoothing)

    def _learns(self) -> bool:
        return self.smoothing == "auto" and self.embedding is not None

    def _learn(self, evidence: Evidence, labels: sparse.csr_array) -> None:
        shares = sparse.csr_array(self._shares(evidence))
        ratios = choose_smoothing(shares, labels, self.prior_)
        self.smoothing_ = self._n_voters * ratios

    def _label_proba(self, evidence: Evidence) -> np.ndarray:
        ratios = self.smoothing_ / self._n_voters
        return (to_dense(self._shares(evidence)) + ratios * self.prior_) / (1 + ratios)


def choose_smoothing(
    shares: sparse.csr_array, labels: sparse.csr_array, prior: np.ndarray
) -> np.ndarray:
    """Return each label's r for the least log loss of (share + r prior) / (1 + r).

    A label's own loss is joined by a little of the loss of all labels, so that a rare
    one follows the others.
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
