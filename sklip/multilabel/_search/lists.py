"""Each stored row's nearest other rows, kept exact as rows arrive and leave.

A list is sorted by (key, index), with the keys by which the search ranks. It holds the
row's true nearest neighbours, and may end in blanks. A blank has the index -1 and a key
below which the list is known to be complete.
"""

import numpy as np

from sklip._base.arrays import in_threads
from sklip.multilabel._search.kernels import NO_ROW
from sklip.multilabel._search.search import Neighbors, Queries, Search

BLANK = -1


def update_lists(
    old: Neighbors | None,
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
    have run short. A `depth` above k keeps spare neighbours, which makes that rare.
    """
    n_old, shape = search.n_points - n_new, (search.n_points - first, depth)
    # No point is inserted before a blank with key 0, so such a row is searched anew.
    lists = Neighbors(np.zeros(shape), np.full(shape, BLANK, dtype=np.int32))
    if old is not None and (n_kept := min(n_old - first, len(old.indices))) > 0:
        kept = lists.part(slice(n_old - first - n_kept, n_old - first))
        _copy_survivors(old.part(np.s_[-n_kept:, :depth]), n_dropped, kept)
        groups = None if search.groups is None else search.groups[n_old:]
        new = search.among(search.points[n_old:], groups)
        points = search.points[n_old - n_kept : n_old]
        in_threads(
            lambda rows: new.insert(points[rows], n_old, kept.part(rows)),
            new.blocks(points),
            n_jobs,
        )

    keys, indices = lists
    short = np.flatnonzero((indices[:, :k] == BLANK).any(axis=1))
    width = min(depth, search.n_points - 1)
    keys[short], indices[short] = np.inf, BLANK
    found = Queries.held_out(search).take(first + short).ranked(width, n_jobs)
    keys[short, :width] = found.distances
    indices[short, :width] = np.where(found.indices == NO_ROW, BLANK, found.indices)
    return lists


def _copy_survivors(old: Neighbors, n_dropped: int, new: Neighbors) -> None:
    """Write the `old` lists, renumbered and without the dropped rows."""
    stays = old.indices >= n_dropped
    places = np.nonzero(stays)[0], stays.cumsum(axis=1)[stays] - 1
    new.distances[:] = old.distances[:, -1:]
    new.distances[places] = old.distances[stays]
    new.indices[places] = old.indices[stays] - n_dropped
