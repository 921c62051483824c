"""Cross-validation folds that share out each label evenly."""

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.model_selection import BaseCrossValidator

from sklip._base.arrays import label_matrix
from sklip._base.params import Int, check_param
from sklip._base.saving import Versioned, public
from sklip._input.folds import split_folds
from sklip._input.frames import for_numpy
from sklip._input.inputs import Seed, count_rows, draw_seed
from sklip._input.labels import check_labels
from sklip._input.targets import split_unknown


@public("sklip.multilabel")
class MultilabelStratifiedKFold(Versioned, BaseCrossValidator):
    """K folds in which each label has about its overall share of the rows.

    This is iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011): the label
    with the fewest rows left is placed first, each row in the fold with least of it.
    The folds' sizes differ by at most one row. A sparse `y` stays sparse.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds, at least 2.
    random_state : int, generator or None, default=0
        Seeds the order in which rows are assigned. With an int, every call to `split`
        gives the same folds.

    Examples
    --------
    >>> import numpy as np
    >>> from sklip.multilabel import MultilabelStratifiedKFold
    >>> y = np.array([[1, 0]] * 3 + [[1, 1]] * 3 + [[0, 0]] * 3)
    >>> folds = MultilabelStratifiedKFold(3).split(np.zeros((9, 1)), y)
    >>> [y[test].sum(axis=0).tolist() for _, test in folds]
    [[2, 1], [2, 1], [2, 1]]
    """

    def __init__(self, n_splits: int = 5, *, random_state: Seed = 0):
        self.n_splits = check_param("n_splits", n_splits, Int(2))
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds. `X`, `y` and `groups` are not used."""
        return self.n_splits

    def split(
        self, X: Any, y: ArrayLike | None = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Return an iterator over the training and test rows of each fold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. Only their number is used.
        y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
            A 0/1 label matrix, or classes.
        groups : None
            Groups cannot be kept together, so any other value is refused.

        Returns
        -------
        folds : iterator of (ndarray, ndarray)
            The positions of the training rows, and of the test rows.
        """
        if groups is not None:
            raise ValueError("These folds cannot keep groups together. Use GroupKFold.")
        n_rows = count_rows(X) or 0
        labels = label_matrix(check_labels(split_unknown(for_numpy(y))[0], n_rows))
        if self.n_splits > n_rows:
            raise ValueError(f"n_splits is {self.n_splits}, but X has {n_rows} rows.")
        order = np.random.default_rng(draw_seed(self.random_state)).permutation(n_rows)
        return iter(
            split_folds(_stratify(labels[order], self.n_splits)[order.argsort()])
        )


def _stratify(labels: sparse.csr_array, n_folds: int) -> np.ndarray:
    """Return each row's fold."""
    n_rows, n_labels = labels.shape
    by_label = labels.tocsc()
    left = np.diff(by_label.indptr).astype(np.int64)
    rarity = 1 / np.maximum(left, 1)
    counts = np.zeros((n_labels, n_folds), dtype=np.int64)
    room = np.bincount(np.arange(n_rows) % n_folds)
    folds = np.full(n_rows, -1)
    # A label that loses rows gets a new entry, which is ahead of its stale one.
    queue = sorted(zip(left.tolist(), range(n_labels), strict=True))
    while queue:
        label = heapq.heappop(queue)[1]
        if not left[label]:
            continue
        rows = by_label.indices[by_label.indptr[label] : by_label.indptr[label + 1]]
        rows = rows[folds[rows] < 0]
        for row in rows:
            own = labels.indices[labels.indptr[row] : labels.indptr[row + 1]]
            # Ties go to the fold with least of the row's other labels, then of rows.
            keys = -room, rarity[own] @ counts[own], counts[label], room == 0
            fold = folds[row] = np.lexsort(keys)[0]
            counts[own, fold] += 1
            left[own] -= 1
            room[fold] -= 1
        for other in np.unique(labels[rows].indices).tolist():
            heapq.heappush(queue, (int(left[other]), other))
    folds[folds < 0] = np.arange(n_folds).repeat(room)
    return folds
