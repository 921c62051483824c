"""Learning a whole training set, as a stream of shuffled passes.

Rows that a leaf sees again are no new evidence, and would let it split on noise. So a
test counts at most a few passes: as many as the factor by which the misfit has fallen.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from sklip._forest import Threads
from sklip.trees._booster import Booster, Rows, block_size
from sklip.trees._settings import Settings

_BIN_SAMPLE = 50_000
# Trees that leave this share of the misfit may have missed a pure interaction.
_STUCK, _PROBE_ROWS = 0.75, 20_000


def auto_epochs(n_rows: int) -> int:
    """Return 20, but more for under 2,000 rows and fewer for over 100,000."""
    return max(min(max(20, 40_000 // n_rows), 200, 2_000_000 // n_rows), 3)


@dataclass
class Epochs:
    """One call of `fit`."""

    settings: Settings
    categorical: list[int]
    n_epochs: int
    seed: int
    threads: Threads
    bar: tqdm

    def fit(self, rows: Rows) -> Booster:
        """Return trained trees, with their statistics dropped."""
        booster, left = self._train(rows, cautious=True)
        if left > _STUCK and rows.size >= 20 and self._repeats_help(booster, rows):
            booster, _ = self._train(rows, cautious=False)
        return booster

    def _repeats_help(self, cautious: Booster, rows: Rows) -> bool:
        """Tell whether trees that trust repeated rows do better on held-out ones.

        With an interaction such as XOR no first split is significant by itself.
        """
        order = np.random.default_rng(self.seed).permutation(rows.size)[:_PROBE_ROWS]
        held_out, rest = map(rows.take, np.split(order, [len(order) // 4]))
        bold, _ = self._train(rest, cautious=False)
        objective = self.settings.objective
        before, after = (
            booster.study(held_out, objective, self.threads).misfit(objective)
            for booster in (cautious, bold)
        )
        saving = before - after
        return bool(saving.sum() > 1.5 * math.sqrt(np.square(saving).sum()))

    def _train(self, rows: Rows, *, cautious: bool) -> tuple[Booster, float]:
        """Return the trees, and the share of the first misfit that they leave."""
        settings, rng = self.settings, np.random.default_rng(self.seed)
        objective, largest = settings.objective, settings.largest_block(rows.X)
        booster, first = self._start(rows, rng)
        forest, left = booster.forest, 1.0
        self.bar.reset(self.n_epochs * rows.size)
        for _ in range(self.n_epochs):
            if cautious:
                forest.params = replace(
                    forest.params, horizon=rows.size / min(left, 1.0)
                )
            order, done, misfit = rng.permutation(rows.size), 0, 0.0
            while done < rows.size:
                block = rows.take(
                    order[done : done + block_size(forest.clock, largest)]
                )
                lesson = booster.study(block, objective, self.threads)
                misfit += lesson.misfit(objective).sum()
                booster.learn(lesson, objective, self.threads)
                done += block.size
                self.bar.update(block.size)
            left = max(misfit / rows.size / first, 1e-12) if first > 0 else 1e-12
        forest.drop_histograms()
        return booster, left

    def _start(self, rows: Rows, rng: np.random.Generator) -> tuple[Booster, float]:
        """Return bare roots and their mean misfit."""
        settings = self.settings
        size = _BIN_SAMPLE * settings.largest_block(rows.X) // settings.MAX_BLOCK
        sample = (
            rows if rows.size <= size else rows.take(rng.permutation(rows.size)[:size])
        )
        bins = settings.bins(sample.X, self.categorical, repeated=True)
        params = settings.tree_params(settings.tree_bytes(rows.X), repeated=True)
        booster = Booster.start(settings, sample, bins, self.seed, params)
        if shortage := booster.forest.shortage(params.max_bytes):
            raise MemoryError(shortage)
        return booster, booster.base_misfit(sample, settings.objective)
