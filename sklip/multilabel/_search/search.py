"""Neighbour search, a block of queries at a time.

scikit-learn's `NearestNeighbors` leaves ties to chance, so that its answer can change
with the layout of the data and with the other rows in a call. Here a tie always goes
to the lower row index.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from sklip._base.arrays import BLOCK_ENTRIES, Matrix, in_threads, row_blocks, to_dense
from sklip._base.jit import kernel_array
from sklip.multilabel._search.euclidean import EuclideanScreen
from sklip.multilabel._search.graph import Graph
from sklip.multilabel._search.kernels import (
    NO_ROW,
    CSRArrays,
    csr_arrays,
    insert_euclidean,
    insert_from_block,
    nearest_among,
    nearest_euclidean,
    nearest_in_block,
)
from sklip.multilabel._search.metrics import Metric, distance_block

#: The group of a point that repeats an older one, and so is never found.
COPY = -1

_CACHED_ENTRIES = 2**20
_MIN_BLOCK_ROWS = 64
_WIDENINGS = np.array([1, 4, 16])  # After these, the search is exact.


def group_sizes(groups: np.ndarray | None, n_points: int) -> tuple[int, int]:
    """Return the number of points that are no copies, and the most in one group."""
    if groups is None:
        return n_points, 1
    sizes = np.unique(groups[groups != COPY], return_counts=True)[1]
    return int(sizes.sum()), int(sizes.max(initial=0))


class Neighbors(NamedTuple):
    """The nearest rows of each query, the nearest first."""

    distances: Annotated[np.ndarray, "queries", "neighbours"]
    indices: Annotated[np.ndarray, "queries", "neighbours"]

    def part(self, index: Any) -> "Neighbors":
        return Neighbors(self.distances[index], self.indices[index])


@dataclass
class Search:
    """A search among `points`, which ranks them by a key that rises with the distance.

    The Euclidean key is the square, since two squares can differ and have one root.
    A point that is held out takes the others of its group with it, given `groups`.
    The search is exact, unless a `graph` proposes the points to measure.
    """

    points: Annotated[Matrix, "rows", "features"]
    metric: Metric
    params: dict[str, Any]
    groups: Annotated[np.ndarray | None, "rows"] = None
    graph: Annotated[Graph | None, "rows", "features"] = None

    def __post_init__(self) -> None:
        self.shape, self.n_points = self.points.shape, self.points.shape[0]
        self.ranks_squares = self.metric == "euclidean"
        self.n_voters, self.largest_group = group_sizes(self.groups, self.n_points)

    @cached_property
    def _screen(self) -> EuclideanScreen | None:
        return EuclideanScreen(self.points) if self.ranks_squares else None

    @cached_property
    def _arrays(self) -> CSRArrays:
        return csr_arrays(self.points, self.points.dtype.type)

    @cached_property
    def exact(self) -> "Search":
        return replace(self, graph=None)

    def among(self, points: Matrix, groups: np.ndarray | None = None) -> "Search":
        """Return an exact search like this one among other points."""
        return Search(points, self.metric, self.params, groups)

    def is_copy(self) -> np.ndarray:
        return np.zeros(self.n_points, bool) if self.groups is None else self.groups < 0

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return np.sqrt(keys) if self.ranks_squares else keys

    def nearest(self, queries: Matrix, k: int, skip: np.ndarray) -> Neighbors:
        """Return the k lowest keys, and their points, for one block of queries."""
        skip = kernel_array(skip, np.int64)
        found = Neighbors(np.empty((len(skip), k)), np.empty((len(skip), k), np.int64))
        if self.graph is not None:
            self._walk(self.graph, to_dense(queries), skip, found)
            return found
        kernel: Any = nearest_in_block if self._screen is None else nearest_euclidean
        kernel(*self._compare(queries, skip), skip, *found)
        return found

    def _walk(
        self, graph: Graph, queries: np.ndarray, skip: np.ndarray, found: Neighbors
    ) -> None:
        """Ask the graph for ever more candidates, where too many are hidden."""
        k, waiting = found.indices.shape[1], np.arange(len(skip))
        for width in (k + 1) * _WIDENINGS:
            near = graph.candidates(self.points, queries[waiting], int(width))
            near[self.hides(skip[waiting, None], near)] = -1
            part = found.part(waiting)
            asked = csr_arrays(queries[waiting], np.float64)
            nearest_among(asked, self._arrays, near, *part)
            found.distances[waiting], found.indices[waiting] = part
            if not len(waiting := waiting[part.indices[:, -1] == NO_ROW]):
                return
        rest = Queries(self.exact, queries[waiting], skip[waiting]).ranked(k)
        found.distances[waiting], found.indices[waiting] = rest

    def insert(self, queries: Matrix, first: int, lists: Neighbors) -> None:
        """Add the points, numbered from `first`, to the sorted lists of one block."""
        kernel: Any = insert_from_block if self._screen is None else insert_euclidean
        kernel(*self._compare(queries, np.array([-1])), first, *lists)

    def blocks(self, queries: Matrix) -> Iterator[slice]:
        """Cut queries into blocks that fit the cache, yet make a fast product."""
        width = self.n_points if self.graph is None else _CACHED_ENTRIES // 256
        if not (sparse.issparse(queries) and sparse.issparse(self.points)):
            width = max(width, queries.shape[1])
        entries = min(max(_CACHED_ENTRIES, _MIN_BLOCK_ROWS * width), 4 * BLOCK_ENTRIES)
        return row_blocks(queries.shape[0], width, entries)

    def hides(self, skip: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Mark the `points` that are copies, or in the group of the points `skip`."""
        if (groups := self.groups) is None:
            return points == skip
        return (groups[points] == COPY) | (skip >= 0) & (groups[points] == groups[skip])

    def _compare(self, queries: Matrix, skip: np.ndarray) -> list[Any]:
        """Return a kernel's first arguments, with NaN for each hidden pair."""
        screen = self._screen
        block, *rest = screen.bounds(queries) if screen else [self._measure(queries)]
        if self.groups is not None:
            is_hidden = self.hides(skip[:, None], np.arange(self.n_points))
            block = np.where(is_hidden, np.nan, block)
        return [block, *rest]

    def _measure(self, queries: Matrix) -> np.ndarray:
        if self.metric != "precomputed":
            queries = queries.astype(np.float64, copy=False)
            block = distance_block(queries, self.points, self.metric, self.params)
        elif isinstance(queries, np.ndarray):
            block = queries
        else:  # A pair that a graph of neighbours does not store is far apart.
            block, stored = np.full(queries.shape, np.inf), queries.tocoo()
            block[stored.coords] = stored.data
        return kernel_array(block, np.float64)


class Queries(NamedTuple):
    """Rows to look up. Query i never gets point `skip[i]`; -1 leaves out none.

    If the search holds only some of the training rows, `rows` tells which.
    """

    search: Search
    points: Matrix
    skip: np.ndarray
    rows: np.ndarray | None = None

    @classmethod
    def new(cls, search: Search, points: Matrix) -> Self:
        """Return queries that are not among the search's points."""
        return cls(search, points, np.full(points.shape[0], -1))

    @classmethod
    def held_out(cls, search: Search) -> Self:
        """Return the search's own points, each left out of its own search."""
        return cls(search, search.points, np.arange(search.n_points))

    @property
    def size(self) -> int:
        return len(self.skip)

    def count_candidates(self) -> np.ndarray:
        """Return how many neighbours each query can have."""
        search, skip = self.search, self.skip
        if search.metric == "precomputed" and sparse.issparse(self.points):
            row, column = sparse.coo_array(self.points).coords
            stored = row[~search.hides(skip[row], column)]
            return np.bincount(stored, minlength=self.size)
        if search.groups is None or (skip < 0).all():
            return search.n_voters - (skip >= 0)
        groups, codes, sizes = np.unique(search.groups, False, True, True)
        sizes[groups == COPY] = 0
        return sizes.sum() - (skip >= 0) * sizes[codes[skip]]

    def require(self, k: int) -> "Queries":
        """Return the queries, if each has k neighbours; a sparse graph may not."""
        fewest = self.count_candidates().min(initial=k)
        if k > fewest:
            raise ValueError(
                f"{k} neighbours are needed, but the sparse matrix of distances has a "
                f"row with only {fewest}, not counting the row and its group."
            )
        return self

    def take(self, rows: slice | np.ndarray) -> "Queries":
        return self._replace(points=self.points[rows], skip=self.skip[rows])

    def nearest(self, k: int, n_jobs: int | None) -> Neighbors:
        """Return the distances and training rows of k neighbours."""
        keys, indices = self.require(k).ranked(k, n_jobs)
        return Neighbors(self.search.distances(keys), indices)

    def ranked(self, k: int, n_jobs: int | None = None) -> Neighbors:
        """As `nearest`, with the search's keys. A missing neighbour's is infinite."""
        if not (k and self.size):
            return Neighbors(np.empty((self.size, k)), np.empty((self.size, k), int))
        found = in_threads(
            lambda rows: self.search.nearest(self.points[rows], k, self.skip[rows]),
            self.search.blocks(self.points),
            n_jobs,
        )
        keys, indices = map(np.concatenate, zip(*found, strict=True))
        return Neighbors(keys, indices if self.rows is None else self.rows[indices])
