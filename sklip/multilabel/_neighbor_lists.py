"""Each stored row's nearest other rows, kept exact as rows arrive and leave.

A list is sorted by (distance, index), with distances as the search ranks them. It holds
the row's true nearest neighbours, and may end in blanks. A blank has the index -1 and
a distance below which the list is known to be complete.
"""

import numpy as np

from sklip.multilabel._search import Neighbors, Queries, Search

BLANK = -1


def blank_lists(n_rows: int, depth: int) -> Neighbors:
    """Return lists that say nothing, and accept no newcomer."""
    return np.zeros((n_rows, depth)), np.full((n_rows, depth), BLANK, dtype=np.int32)


def update_lists(
    old: Neighbors,
    search: Search,
    first: int,
    n_new: int,
    n_dropped: int,
    k: int,
    depth: int,
    n_jobs: int | None,
) -> Neighbors:
    """Return lists of at least k rows for the points of `search`, from `first` on.

    Since `old` was made, `n_dropped` points have left at the front and `n_new` have
    come at the end. Old rows are compared only with the new ones, unless their lists
    have run short. A `depth` above k keeps spares, which makes that rare.
    """
    n_old = search.n_points - n_new
    distances, indices = blank_lists(search.n_points - first, depth)
    if n_kept := min(max(n_old - first, 0), len(old[0])):
        kept = slice(n_old - first - n_kept, n_old - first)
        _copy_survivors(old, n_dropped, distances[kept], indices[kept])
        newcomers = Search(search.points[n_old:], search.metric, search.params)
        queries = Queries.new(newcomers, search.points[n_old - n_kept : n_old])
        queries.insert(n_old, distances[kept], indices[kept], n_jobs)

    short = np.flatnonzero((indices[:, :k] == BLANK).any(axis=1))
    queries = Queries(search, search.points[first + short], first + short)
    width = min(depth, search.n_points - 1)
    distances[short], indices[short] = np.inf, BLANK
    found = queries.nearest(width, n_jobs, squared=search.ranks_squares)
    distances[short, :width], indices[short, :width] = found
    return distances, indices


def _copy_survivors(
    old: Neighbors, n_dropped: int, distances: np.ndarray, indices: np.ndarray
) -> None:
    """Write the last of the `old` lists, renumbered and without the dropped rows."""
    n_rows, depth = indices.shape
    old_distances, old_indices = (part[-n_rows:, :depth] for part in old)
    stays = old_indices >= n_dropped
    rows, places = np.nonzero(stays)[0], stays.cumsum(axis=1)[stays] - 1
    distances[:] = old_distances[:, -1:]
    distances[rows, places] = old_distances[stays]
    indices[rows, places] = old_indices[stays] - n_dropped
