"""Candidates for the nearest points, from faiss's HNSW graph.

The graph is kept as plain arrays, from which faiss's index is put together when it is
first needed. So a saved model holds nothing in faiss's format, and opens without it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from sklip._base.arrays import Matrix, row_blocks, to_dense
from sklip._base.optional import require
from sklip._base.plain import damaged

_LINKS = 32  # of a point on each level, and twice as many on the lowest
_BUILD_WIDTH, _SEARCH_WIDTH = 100, 256  # the candidates that a walk keeps in view
_TOP_LEVEL = 6  # which faiss draws for that many links
_SAMPLE_ROWS = 256


@contextmanager
def using_faiss() -> Iterator[Any]:
    """Yield faiss on one thread, since on more its graph can depend on their timing."""
    require("algorithm='hnsw'", "faiss", packages="faiss-cpu")
    import faiss

    n_threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield faiss
    finally:
        faiss.omp_set_num_threads(n_threads)


@dataclass
class Graph:
    """Each point's number of levels, and its links on each in turn; -1 is no link.

    Points are measured from `centre` and in `unit`, so that float32 tells them apart.
    """

    levels: Annotated[np.ndarray, "rows"]
    links: np.ndarray
    entry: int
    centre: np.ndarray
    unit: float
    _index: Any = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.shape = self.levels.shape + self.centre.shape

    @classmethod
    def of(cls, points: np.ndarray, old: "Graph | None" = None) -> "Graph":
        """Return a graph of `points`. `old` has the first ones, and is not changed."""
        if old is not None and len(old.levels) == len(points):
            return old
        if old is None or len(old.levels) < _SAMPLE_ROWS:  # Too few to give the unit.
            sample = points[:: max(len(points) // _SAMPLE_ROWS, 1)].astype(np.float64)
            sizes = np.abs(sample - (centre := np.median(sample, axis=0)))
            unit = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
            old = cls(np.empty(0, np.int32), np.empty(0, np.int32), -1, centre, unit)
        with using_faiss() as faiss:
            index = old._assemble(faiss, points[: len(old.levels)])
            hnsw = index.hnsw
            hnsw.efConstruction = _BUILD_WIDTH
            # Each chunk would otherwise draw the same levels.
            hnsw.rng = faiss.RandomGenerator(len(old.levels))
            index.add(old._single(points[len(old.levels) :]))
        levels, links = map(faiss.vector_to_array, (hnsw.levels, hnsw.neighbors))
        graph = cls(levels, links, hnsw.entry_point, old.centre, old.unit)
        graph._index = index
        return graph

    def candidates(self, points: np.ndarray, queries: Matrix, width: int) -> np.ndarray:
        """Return `width` points near each query, or -1 where the walk finds fewer."""
        with using_faiss() as faiss:
            if self._index is None:
                self._index = self._assemble(faiss, points)
            params = faiss.SearchParametersHNSW(efSearch=max(_SEARCH_WIDTH, width))
            return self._index.search(self._single(queries), width, params=params)[1]

    def _single(self, points: Matrix) -> np.ndarray:
        result = np.empty(points.shape, np.float32)
        for rows in row_blocks(*points.shape):
            with np.errstate(over="ignore"):
                moved = (to_dense(points[rows]) - self.centre) / self.unit
            result[rows] = moved.clip(-1e9, 1e9)
        return result

    def _offsets(self) -> np.ndarray:
        return np.r_[0, (_LINKS * (self.levels + 1)).cumsum()]

    def _assemble(self, faiss: Any, points: np.ndarray) -> Any:
        index = faiss.IndexHNSWFlat(points.shape[1], _LINKS)
        index.storage.add(self._single(points))
        index.ntotal, hnsw = len(points), index.hnsw
        faiss.copy_array_to_vector(self.levels, hnsw.levels)
        faiss.copy_array_to_vector(self._offsets().astype(np.uint64), hnsw.offsets)
        faiss.copy_array_to_vector(self.links, hnsw.neighbors)
        hnsw.entry_point = self.entry
        hnsw.max_level = int(self.levels[self.entry]) - 1 if len(points) else -1
        return index

    def check_loaded(self) -> None:
        """Refuse links that would lead faiss outside its arrays."""
        levels, links, offsets = self.levels, self.links, self._offsets()
        is_whole = offsets[-1] == len(links) and 0 <= self.entry < len(levels)
        is_whole = is_whole and 1 <= levels.min() <= levels.max() <= _TOP_LEVEL
        if is_whole and -1 <= links.min() <= links.max() < len(levels):
            places = np.arange(0, len(links), _LINKS) - offsets[:-1].repeat(levels + 1)
            needed = (places // _LINKS).clip(1)[:, None]  # A link's end has its level.
            reached = np.append(levels, np.int32(_TOP_LEVEL))  # The last is for -1.
            if (reached[links.reshape(-1, _LINKS)] >= needed).all():
                return
        raise damaged("Graph", "its links do not fit its rows")
