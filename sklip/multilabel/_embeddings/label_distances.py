"""The distinct label sets of a training set, and the distances between them."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from sklip._base.params import invalid_parameter
from sklip.multilabel._embeddings.cells import UNKNOWN
from sklip.multilabel._search.metrics import Metric, distance_block

_MAX_TABLE_SETS = 2048  # about as many pairs as the shortest fit looks at
_SCALE_SETS = 256
_EXPECTED = "a function, or the name of a metric that applies to 0/1 vectors"


class LabelSets:
    """Distances between distinct label sets, from 0 to 1.

    `codes` gives each row's set, and `shares` each set's share of the rows. Two sets
    are compared on the labels that both know. If that tells nothing, NaN results.
    """

    def __init__(self, labels: sparse.csr_array, metric: Metric):
        if metric == "precomputed":
            raise invalid_parameter("label_metric", _EXPECTED, metric)
        if metric != "jaccard" and UNKNOWN in labels.data:
            raise invalid_parameter("label_metric", "'jaccard' if y has gaps", metric)
        seen: dict[bytes, int] = {}
        cells = UNKNOWN * labels.indices.astype(np.int64) + labels.data
        keys = (cells[i:j].tobytes() for i, j in pairwise(labels.indptr))
        self.codes = np.array([seen.setdefault(key, len(seen)) for key in keys])
        _, first_rows, counts = np.unique(
            self.codes, return_index=True, return_counts=True
        )
        self.shares = counts / counts.sum()
        self._sets = (labels[first_rows] == 1).astype(np.float64)
        self._unknown = (labels[first_rows] == UNKNOWN).astype(np.float64)
        self._sizes, self._metric = self._sets.sum(axis=1), metric

        # With few sets, all distances are kept. Otherwise a sample gives their scale.
        n_sets = len(counts)
        is_small = n_sets <= _MAX_TABLE_SETS
        sample = np.arange(0, n_sets, 1 if is_small else n_sets // _SCALE_SETS)
        table = self._measure(sample, sample)
        self._scale = max(1.0, table[np.isfinite(table)].max(initial=0))
        self._table = np.minimum(table / self._scale, 1) if is_small else None

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the distance of each set in `first` to each set in `second`."""
        if self._table is not None:
            return self._table[np.ix_(first, second)]
        return np.minimum(self._measure(first, second) / self._scale, 1)

    def _measure(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        a, b = self._sets[first], self._sets[second]
        if self._metric == "jaccard":
            shared = (a @ b.T).toarray()
            union = self._sizes[first, None] + self._sizes[second] - shared
            if not self._unknown.nnz:
                return (union - shared) / np.maximum(union, 1)
            gaps_a, gaps_b = self._unknown[first], self._unknown[second]
            union -= (a @ gaps_b.T + gaps_a @ b.T).toarray()
            has_gaps = gaps_a.sum(axis=1)[:, None] + gaps_b.sum(axis=1) > 0
            distances = (union - shared) / np.maximum(union, 1)
            return np.where(has_gaps & (union == 0), np.nan, distances)
        try:
            block = distance_block(a, b, self._metric, {})
        except ValueError as error:
            if callable(self._metric):
                raise
            raise invalid_parameter("label_metric", _EXPECTED, self._metric) from error
        if block.min() < 0:
            raise ValueError(
                f"label_metric must not be negative, but it gave {block.min():g}."
            )
        # Several metrics are not defined for two empty sets.
        block[first[:, None] == second] = 0
        return block
