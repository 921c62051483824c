"""Counting the labels of the stored rows, and of those that are neighbours."""

import numpy as np
from scipy import sparse

from sklip._base.arrays import Matrix, row_blocks, stack_rows
from sklip.multilabel._embeddings.cells import UNKNOWN, label_counts

WEIGHTS = ("uniform", "distance", "gaussian")
#: Beyond it or its inverse, products of counts leave the range of floats.
MAX_SMOOTHING = 1e100
_SHARPNESS = 8.0  # For unit vectors, a vote's weight is then exp(16 x cosine).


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


class Voters:
    """The cells of the stored rows. Rows before a label's `known_from` do not know it.

    A row that `is_copy` counts only towards `copy_weights`.
    """

    def __init__(
        self, labels: sparse.csr_array, known_from: np.ndarray, is_copy: np.ndarray
    ):
        self._labels, self._known_from, self._is_copy = labels, known_from, is_copy
        self.has_gaps = known_from.any() or UNKNOWN in labels.data
        self._gap_prior = self.prior() if self.has_gaps else None

    def cells(self, rows: np.ndarray) -> sparse.csr_array:
        """Return the cells of these rows, with those of late labels marked."""
        cells = self._labels[rows]
        if not len(late := np.flatnonzero(self._known_from)):
            return cells
        row, label = np.nonzero(rows[:, None] < self._known_from[late])
        marks = np.full(len(row), UNKNOWN, np.uint8)
        return cells + sparse.csr_array((marks, (row, late[label])), cells.shape)

    def _label_counts(self, with_copies: bool) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(~self._is_copy | with_copies)
        n_on, n_known = label_counts(self._labels[rows])
        return n_on, n_known - rows.searchsorted(self._known_from)

    def prior(self, smoothing: float = 1.0) -> np.ndarray:
        """Return each label's smoothed frequency. One that no row knows is rare."""
        n_on, n_known = self._label_counts(with_copies=False)
        n_known = np.where(n_known > 0, n_known, max(n_known.max(), 1))
        return (smoothing + n_on) / (2 * smoothing + n_known)

    def copy_weights(self, as_odds: bool) -> np.ndarray:
        """Return the factor by which copies raise each label's frequency, or its odds.

        One more row, with the mean number of copies, steadies both.
        """
        mean = len(self._is_copy) / np.count_nonzero(~self._is_copy)
        on, known = self._label_counts(with_copies=True)
        distinct_on, distinct_known = self._label_counts(with_copies=False)
        off_factor = (known - on + mean) / (distinct_known - distinct_on + 1)
        return (on + mean) / (distinct_on + 1) / (off_factor if as_odds else mean)

    def count(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Matrix:
        """Return query i's weight of votes for each label, from the rows `rows[i]`."""
        weights = np.ones(rows.shape, np.int32) if weights is None else weights
        width = rows.shape[1] * (len(self._known_from) if self.has_gaps else 16)
        blocks = row_blocks(len(rows), width)
        return stack_rows([self._count_block(rows[b], weights[b]) for b in blocks])

    def _count_block(self, rows: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
        (n_queries, k), cells = rows.shape, self.cells(rows.ravel())
        places = np.arange(rows.size, dtype=np.int32)
        starts = k * np.arange(n_queries + 1, dtype=np.int32)
        shape = n_queries, rows.size
        graph = sparse.csr_array((weights.ravel(), places, starts), shape)
        if self._gap_prior is None or not k:
            return graph @ cells
        on, missing = ((graph @ (cells == value)).toarray() for value in (1, UNKNOWN))
        # Those who know a label vote for all k. But a few must not pass for all, so the
        # others share one vote, for the prior.
        known, spare = (k - missing).clip(0), missing / k
        votes = (on + spare * self._gap_prior) * (k / (known + spare))
        return sparse.csr_array(votes * ((on > 0) | (known < 0.5)))


def where_known(votes: Matrix, cells: sparse.csr_array) -> sparse.csr_array:
    """Return the votes, with none for a cell that is unknown."""
    votes = sparse.csr_array(votes)
    return votes - votes * (cells == UNKNOWN) if UNKNOWN in cells.data else votes
