"""Further passes over the first rows that follow a `fit` with bags.

The bags have had many passes, so one would teach them little. Replaying a few rows, or
some more often than others, makes the model worse, so rows wait until they are many.
"""

from dataclasses import dataclass, field

import numpy as np

from sklip._sgt.booster import Booster
from sklip._sgt.forest.threads import Threads
from sklip._sgt.samples import Samples, concatenate
from sklip._sgt.settings import Settings

_HALFWAY_PASSES, _LAST_PASSES = 1, 4
_STEP = 10**6  # pairs of a row and a tree that are replayed at once, to bound the pause


@dataclass(frozen=True)
class Replay:
    """The new `rows`. They are replayed at half of `limit`, and at last at that.

    `due` has the positions of each block that is still to be replayed. A step of those
    follows each block of the stream, whose blocks are short meanwhile.
    """

    limit: int
    rows: list[Samples] = field(default_factory=list)
    due: list[np.ndarray] = field(default_factory=list)

    def after(
        self, block: Samples, champion: Booster, settings: Settings, threads: Threads
    ) -> "Replay | None":
        """Take in a `block` that `champion` has learned, and return what goes on."""
        n_before, due = sum(rows.size for rows in self.rows), list(self.due)
        rows = concatenate(self.rows + [block.copied()] * (n_before < self.limit))
        is_full = rows.size >= self.limit
        is_halfway = n_before < self.limit / 2 <= rows.size
        n_passes = _LAST_PASSES if is_full else _HALFWAY_PASSES * is_halfway
        rng = np.random.default_rng([settings.seed, champion.forest.clock])
        for _ in range(n_passes * (n_before < self.limit)):
            order, size = rng.permutation(rows.size), settings.largest_block
            due += np.split(order, range(size, rows.size, size))
        work = 0
        while due and work < _STEP:
            champion.replay(part := rows.take(due.pop(0)), settings.objective, threads)
            work += part.size * champion.forest.n_trees
        return None if is_full and not due else Replay(self.limit, [rows], due)
