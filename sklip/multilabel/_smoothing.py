"""Classifiers whose probability is a smoothed share of votes."""

import numpy as np
from scipy import sparse

from sklip.multilabel._arrays import Matrix, to_dense
from sklip.multilabel._base import Evidence, NeighborClassifier
from sklip.multilabel._votes import check_smoothing, label_prior

_LIGHT = 0.01  # the default smoothing, as a share of the voters
_CANDIDATES = np.geomspace(_LIGHT, 100, 41)
_POOLED_POSITIVES = 10


class SmoothedVote(NeighborClassifier):
    """The share of votes, with `smoothing_` more voters who follow the prior.

    Drawing towards 1/2 would instead give thousands of rare labels a total weight that
    swamps the real votes. An embedding gathers rows with equal labels, so that votes in
    it are near unanimous whether right or wrong; there the smoothing is learnt.
    """

    smoothing: float | str

    def _shares(self, evidence: Evidence) -> Matrix:
        raise NotImplementedError

    def _prepare_smoothing(self, n_voters: int) -> None:
        smoothing = check_smoothing(self.smoothing, _LIGHT * n_voters, allow_zero=True)
        self._n_voters = n_voters
        self.prior_ = label_prior(self._labels)
        self.smoothing_ = np.full(len(self.prior_), smoothing)

    def _learns(self) -> bool:
        return self.smoothing == "auto" and self.embedding is not None

    def _learn(self, evidence: Evidence) -> None:
        shares = sparse.csr_array(self._shares(evidence))
        ratios = choose_smoothing(shares, self._labels, self.prior_)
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
    # Only entries with a vote or a label are listed: the real and imaginary parts.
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
