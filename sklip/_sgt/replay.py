"""Further passes over the first rows that follow a `fit` with bags.

The bags have had many passes, so one would teach them little. Replaying a few rows, or
some more often than others, makes the model worse, so rows wait until they are many.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from sklip._sgt.booster import Booster
from sklip._sgt.forest.threads import Threads
from sklip._sgt.samples import Samples, concatenate
from sklip._sgt.settings import Settings

_HALFWAY_PASSES, _LAST_PASSES = 1, 4
_MOST_BLOCKS = 4  # which bounds the memory, and the pause


@dataclass(frozen=True)
class Replay:
    """The new `rows`. They are replayed at half of `limit`, and at last at that."""

    limit: int
    rows: list[Samples] = field(default_factory=list)

    @classmethod
    def start(cls, n_fitted: int, settings: Settings) -> "Replay":
        """Wait for about as many rows as a bag has learned."""
        return cls(min(7 * n_fitted // 8, _MOST_BLOCKS * settings.largest_block))

    def after(
        self, block: Samples, champion: Booster, settings: Settings, threads: Threads
    ) -> "Replay | None":
        """Take in a `block` that `champion` has learned, and return what goes on."""
        rows = concatenate([*self.rows, block.copied()])
        is_over = rows.size >= self.limit
        is_halfway = rows.size - block.size < self.limit / 2 <= rows.size
        rng = np.random.default_rng([settings.seed, champion.forest.clock])
        for _ in range(_LAST_PASSES if is_over else _HALFWAY_PASSES * is_halfway):
            shuffled = rows.take(rng.permutation(rows.size))
            for part in shuffled.blocks(settings.largest_block):
                champion.replay(part, settings.objective, threads)
        return None if is_over else replace(self, rows=[rows])
