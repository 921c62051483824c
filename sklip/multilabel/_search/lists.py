"""Stored rows' nearest other rows, kept current as rows arrive and leave.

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
    old_rows: np.ndarray,
    search: Search,
    rows: np.ndarray,
    n_new: int,
    n_dropped: int,
    k: int,
    depth: int,
    n_jobs: int | None,
) -> Neighbors:
    """Return lists of at least k points for these `rows` of `search`.

    Since `old` was made for `old_rows`, `n_dropped` points have left at the front and
    `n_new` have come at the end. Old rows are compared only with the new ones, unless
    their lists have run short. A `depth` above k keeps spares, which makes that rare.
    """
    n_old, shape = search.n_points - n_new, (len(rows), depth)
    # No point is inserted before a blank with key 0, so such a row is searched anew.
    lists = Neighbors(np.zeros(shape), np.full(shape, BLANK, dtype=np.int32))
    staying, before, now = np.intersect1d(old_rows - n_dropped, rows, True, True)
    if old is not None and len(staying):
        kept = lists.part(now)
        _copy_survivors(old.part(np.s_[before, :depth]), n_dropped, kept)
        groups = None if search.groups is None else search.groups[n_old:]
        new = search.among(search.points[n_old:], groups)
        points = search.points[staying]
        in_threads(
            lambda block: new.insert(points[block], n_old, kept.part(block)),
            new.blocks(points),
            n_jobs,
        )
        lists.distances[now], lists.indices[now] = kept

    keys, indices = lists
    short = np.flatnonzero((indices[:, :k] == BLANK).any(axis=1))
    width = min(depth, search.n_points - 1)
    keys[short], indices[short] = np.inf, BLANK
    found = Queries.held_out(search).take(rows[short]).ranked(width, n_jobs)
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
