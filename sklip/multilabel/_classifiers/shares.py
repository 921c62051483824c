"""What BRkNN and ECCkNN share: smoothing shares of votes into probabilities."""

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, to_dense
from sklip._base.params import Real
from sklip.multilabel._classifiers.votes import MAX_SMOOTHING, where_known
from sklip.multilabel._embeddings.cells import label_counts

SMOOTHING = ["auto", Real(0, MAX_SMOOTHING, closed="both")]
SMOOTHING_KEYS = {"prior_": ("labels",), "smoothing_": ("labels",)}

_MIN_RATIO = 0.01  # The smoothing where none is learnt, as a share of the votes.
_CANDIDATES = np.geomspace(_MIN_RATIO, 100, 41)
_POOLED_POSITIVES = 10


def fit_smoothing(
    smoothing: float | str,
    n_votes: int,
    prior: np.ndarray,
    shares: Matrix | None,
    labels: sparse.csr_array,
) -> np.ndarray:
    """Return how many more votes follow each label's prior, from held-out `shares`.

    Drawing towards 1/2 would instead give thousands of rare labels a total weight that
    swamps the real votes.
    """
    if smoothing != "auto":
        return np.full(len(prior), float(smoothing))
    if shares is None:
        return np.full(len(prior), _MIN_RATIO * n_votes)
    return n_votes * _best_ratios(where_known(shares, labels), labels, prior)


def smooth(shares: Matrix, prior: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Return probabilities; `ratios` is the smoothing as a share of the votes."""
    return (to_dense(shares) + ratios * prior) / (1 + ratios)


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
