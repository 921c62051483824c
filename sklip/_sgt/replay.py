"""Further passes over the first rows that follow a `fit` with bags.

The bags have had many passes, so one would teach them little. Replaying a few rows, or
some more often than others, makes the model worse, so rows wait until they are many.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from sklip._base.arrays import row_blocks
from sklip._sgt.booster import Booster
from sklip._sgt.forest.threads import Threads
from sklip._sgt.samples import Samples, concatenate
from sklip._sgt.settings import Settings

_HALFWAY_PASSES, _LAST_PASSES = 1, 4


@dataclass(frozen=True)
class Replay:
    """The new `rows`. They are replayed at half of `limit`, and at last at that."""

    limit: int
    rows: list[Samples] = field(default_factory=list)

    def after(
        self, block: Samples, champion: Booster, settings: Settings, threads: Threads
    ) -> "Replay | None":
        """Take in a `block` that `champion` has learned, and return what goes on."""
        rows = concatenate([*self.rows, block.copied()])
        is_over = rows.size >= self.limit
        is_halfway = rows.size - block.size < self.limit / 2 <= rows.size
        rng = np.random.default_rng([settings.seed, champion.forest.clock])
        for _ in range(_LAST_PASSES if is_over else _HALFWAY_PASSES * is_halfway):
            order = rng.permutation(rows.size)
            for span in row_blocks(rows.size, 1, settings.largest_block):
                champion.replay(rows.take(order[span]), settings.objective, threads)
        return None if is_over else replace(self, rows=[rows])
