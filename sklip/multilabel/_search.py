"""Exact neighbour search, a block of queries at a time.

scikit-learn's `NearestNeighbors` leaves ties to chance, so that its answer can change
with the layout of the data and with the other rows in a call. Here a tie always goes
to the lower row index.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from sklip._base.arrays import BLOCK_ENTRIES, Matrix, in_threads, row_blocks
from sklip._base.jit import kernel_array
from sklip.multilabel._euclidean import EuclideanScreen
from sklip.multilabel._metrics import Metric, distance_block
from sklip.multilabel._search_kernels import insert_from_block, nearest_in_block

Neighbors = tuple[np.ndarray, np.ndarray]

_CACHED_ENTRIES = 2**20
_MIN_BLOCK_ROWS = 64


class Search:
    """A search among `points`, which are the training rows `rows` (by default, all).

    It is derived from saved arrays, and is never saved itself.
    """

    def __init__(
        self,
        points: Matrix,
        metric: Metric,
        params: Mapping[str, Any],
        rows: np.ndarray | None = None,
    ):
        self.points, self.metric, self.params, self.rows = points, metric, params, rows
        self.n_points = points.shape[0]
        # Two squares can differ and still have one root, so lists are ranked by them.
        self.ranks_squares = metric == "euclidean"
        self._screen = EuclideanScreen(points) if self.ranks_squares else None

    def nearest(
        self, queries: Matrix, k: int, skip: np.ndarray, squared: bool
    ) -> Neighbors:
        """Search for one block of queries. The indices are positions in `points`."""
        skip = kernel_array(skip, np.int64)
        found, indices = np.empty((len(skip), k)), np.empty((len(skip), k), np.int64)
        if self._screen is not None:
            self._screen.nearest(queries, skip, found, indices)
            return found if squared else np.sqrt(found), indices
        if self.metric == "precomputed":
            block = _fill_graph(queries) if sparse.issparse(queries) else queries
        else:
            block = distance_block(queries, self.points, self.metric, self.params)
        nearest_in_block(kernel_array(block, np.float64), skip, found, indices)
        return found**2 if squared else found, indices

    def insert(
        self, queries: Matrix, first: int, distances: np.ndarray, indices: np.ndarray
    ) -> None:
        """Add the points, numbered from `first`, to the sorted lists of one block."""
        if self._screen is not None:
            self._screen.insert(queries, first, distances, indices)
        else:
            block = distance_block(queries, self.points, self.metric, self.params)
            insert_from_block(
                kernel_array(block, np.float64), first, distances, indices
            )


class Queries(NamedTuple):
    """Rows to look up. Query i never gets point `skip[i]`; -1 leaves out none."""

    search: Search
    points: Matrix
    skip: np.ndarray

    @classmethod
    def new(cls, search: Search, points: Matrix) -> Self:
        """Return queries that are not among the search's points."""
        return cls(search, points, np.full(points.shape[0], -1))

    @classmethod
    def leave_one_out(cls, search: Search, points: Matrix) -> Self:
        """Return `points`, one for each of the search's, as queries that skip it."""
        return cls(search, points, np.arange(search.n_points))

    @property
    def size(self) -> int:
        return len(self.skip)

    def count_candidates(self) -> np.ndarray:
        """Return how many neighbours each query can have."""
        if self.search.metric == "precomputed" and sparse.issparse(self.points):
            graph = sparse.coo_array(self.points)
            stored = graph.row[graph.col != self.skip[graph.row]]
            return np.bincount(stored, minlength=self.size)
        return self.search.n_points - (self.skip >= 0)

    def require(self, k: int) -> "Queries":
        """Return the queries, if each has k neighbours; a sparse graph may not."""
        fewest = self.count_candidates().min(initial=k)
        if k > fewest:
            raise ValueError(
                f"{k} neighbours are needed, but the sparse matrix of distances has a "
                f"row with only {fewest}, not counting the row itself."
            )
        return self

    def take(self, rows: slice | np.ndarray) -> "Queries":
        return Queries(self.search, self.points[rows], self.skip[rows])

    def nearest(
        self, k: int, n_jobs: int | None = None, *, squared: bool = False
    ) -> Neighbors:
        """Return the distances and training rows of k neighbours, nearest first."""
        if not (k and self.size):
            return np.empty((self.size, k)), np.empty((self.size, k), np.int64)
        search = self.search
        found = in_threads(
            lambda rows: search.nearest(self.points[rows], k, self.skip[rows], squared),
            self._blocks(),
            n_jobs,
        )
        distances, indices = map(np.concatenate, zip(*found, strict=True))
        return distances, indices if search.rows is None else search.rows[indices]

    def insert(
        self, first: int, distances: np.ndarray, indices: np.ndarray, n_jobs: int | None
    ) -> None:
        """Add the search's points to each query's list, if they beat its last entry."""
        search = self.search
        in_threads(
            lambda rows: search.insert(
                self.points[rows], first, distances[rows], indices[rows]
            ),
            self._blocks(),
            n_jobs,
        )

    def _blocks(self) -> Iterator[slice]:
        width = self.search.n_points
        if not (sparse.issparse(self.points) and sparse.issparse(self.search.points)):
            width = max(width, self.points.shape[1])
        # A block should stay in the cache, yet be tall enough for a fast product.
        entries = min(max(_CACHED_ENTRIES, _MIN_BLOCK_ROWS * width), 4 * BLOCK_ENTRIES)
        return row_blocks(self.size, width, entries)


def _fill_graph(graph: sparse.csr_array) -> np.ndarray:
    """Return a neighbours graph as distances; a pair that is not stored is far away."""
    block = np.full(graph.shape, np.inf)
    stored = graph.tocoo()
    block[stored.coords] = stored.data
    return block
