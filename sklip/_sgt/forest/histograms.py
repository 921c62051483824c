"""The pool of histograms that the leaves of a forest share."""

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.forest.binning import Bins


def first_cells(bins: Bins, subsets: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each listed feature's first cell in each group, and the most cells.

    `subsets` has one row of packed bits a group. A feature outside a group gets -1.
    """
    used = subsets[:, bins.features >> 3] >> (7 - (bins.features & 7)) & 1
    sizes = used * (bins.n_bins + 1)
    firsts = np.where(used, np.cumsum(sizes, axis=1) - sizes, -1)
    return firsts.astype(np.int32, order="C"), max(int(sizes.sum(axis=1).max()), 1)


def cell_moves(
    old: Bins, old_firsts: np.ndarray, new: Bins, new_firsts: np.ndarray, width: int
) -> np.ndarray:
    """Return, for each group and each of `width` old cells, its cell in `new`, or -1.

    An old bin goes whole to the new bin of its typical value. That is approximate, but
    clearing the statistics instead would lose all that the leaves have gathered.
    """
    owner = np.repeat(np.arange(len(old.features)), old.n_bins + 1)
    values = np.insert(old.centre, old.start[1:], np.nan)
    for feature, bins in old.given_away(new).items():  # Their rows count as missing.
        values[np.flatnonzero(owner == old.position[feature])[bins]] = np.nan
    source = np.arange(len(owner)) - old.start[owner] - owner
    target = new.locate(old.features[owner], values)
    new_owner = new.position[old.features[owner]]
    moves = np.full((len(old_firsts), width), -1, dtype=np.int32)
    for move, before, after in zip(moves, old_firsts, new_firsts, strict=True):
        keep = (before[owner] >= 0) & (source != old.skipped[owner])
        move[(before[owner] + source)[keep]] = (after[new_owner] + target)[keep]
    return moves


@jit
def _move_cells(
    cells: np.ndarray, width: int, moves: np.ndarray, groups: np.ndarray
) -> None:
    """Spread the slots out in place, from the last to the first."""
    old_width, n_sums = moves.shape[1], cells.shape[1]
    moved = np.empty((width, n_sums))
    for slot in range(len(groups) - 1, -1, -1):
        if groups[slot] < 0:
            continue
        moved.fill(0.0)
        for c in range(old_width):
            target = moves[groups[slot], c]
            if target >= 0:
                for s in range(n_sums):
                    moved[target, s] += cells[slot * old_width + c, s]
        for c in range(width):
            for s in range(n_sums):
                cells[slot * width + c, s] = moved[c, s]


class HistogramPool:
    """Equal histograms in numbered slots of one buffer.

    The buffer is never copied once it is large, so the peak of memory stays at the size
    of the pool. It may be resized in place: no view of it may be kept.
    """

    def __init__(self, histograms: np.ndarray) -> None:
        """Take over `histograms`, of shape (n_slots, n_cells, n_sums), as in use."""
        self.array, self.n_touched = histograms, len(histograms)
        self.free: list[int] = []

    @property
    def slot_bytes(self) -> int:
        return 8 * self.array.shape[1] * self.array.shape[2]

    @property
    def n_used(self) -> int:
        return self.n_touched - len(self.free)

    @property
    def nbytes(self) -> int:
        """The memory of the slots in use."""
        return self.n_used * self.slot_bytes

    def take(self, n: int, limit: int) -> list[int]:
        """Return up to `n` slots, so that at most `limit` are in use."""
        n = max(min(n, limit - self.n_used), 0)
        slots = [self.free.pop() for _ in range(min(n, len(self.free)))]
        first, stop = self.n_touched, self.n_touched + n - len(slots)
        if stop > len(self.array):
            self._grow(stop, limit)
        self.n_touched = stop
        return [*slots, *range(first, stop)]

    def _grow(self, needed: int, limit: int) -> None:
        # Untouched pages cost nothing, so from 1/32 of the limit all of it is reserved.
        # Only a new array is given huge pages, so one that is still small is copied.
        size = limit if 32 * needed > limit else 2 * needed
        if 16 * len(self.array) > limit:
            self.array.resize((size, *self.array.shape[1:]), refcheck=False)
        else:
            grown = np.empty((size, *self.array.shape[1:]))
            grown[: self.n_touched] = self.array[: self.n_touched]
            self.array = grown

    def repack(self, slots: np.ndarray) -> None:
        """Keep only the ascending `slots`, as slots 0, 1 and so on."""
        for new, old in enumerate(slots.tolist()):
            if new != old:
                self.array[new] = self.array[old]
        self.free, self.n_touched = [], len(slots)

    def shrink(self, size: int) -> None:
        """Give back the memory beyond `size` slots, which must not be in use."""
        if size < len(self.array):
            self.array.resize((size, *self.array.shape[1:]), refcheck=False)

    def widen(
        self, width: int, moves: np.ndarray, groups: np.ndarray, limit: int
    ) -> None:
        """Make the repacked slots `width` cells wide, and move their cells.

        `groups` gives each slot's row of `moves`, or -1 for an empty histogram.
        """
        size, old_width, n_sums = self.array.shape
        size = max(self.n_touched, min(size * old_width // width, limit))
        self.array.resize((size, width, n_sums), refcheck=False)
        _move_cells(self.array.reshape(-1, n_sums), width, moves, groups)
