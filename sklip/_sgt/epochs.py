"""Learning a whole training set, as a stream of shuffled passes.

Rows that a leaf sees again are no new evidence, and would let it split on noise. So a
test counts at most a few passes: as many as the factor by which the error has fallen.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from sklip._input.folds import hold_out
from sklip._sgt.booster import Booster
from sklip._sgt.forest.records import WEIGHT
from sklip._sgt.forest.sharpening import HardRows
from sklip._sgt.forest.threads import Threads
from sklip._sgt.losses import BuiltinLoss, predictions
from sklip._sgt.samples import Samples
from sklip._sgt.settings import MAX_BLOCK, Settings

_BIN_SAMPLE = 50_000
# Trees that leave this share of the error may have missed a pure interaction.
_STUCK, _PROBE_ROWS = 0.75, 20_000


def count_epochs(max_epochs: int | None, n_rows: int) -> int:
    """For None: 20, but more for under 2,000 rows and fewer for over 100,000."""
    usual = min(max(20, 40_000 // n_rows), 200, 2_000_000 // n_rows)
    return max_epochs or max(usual, 3)


@dataclass
class Epochs:
    """One call of `fit`."""

    settings: Settings
    categorical: list[int]
    n_epochs: int
    threads: Threads
    bar: tqdm

    def fit(self, rows: Samples, groups: np.ndarray | None) -> Booster:
        """Return trained trees, with their statistics dropped."""
        booster, left = self._train(rows, discount_repeats=True)
        if left > _STUCK and self._repeats_help(booster, rows, groups):
            booster, _ = self._train(rows, discount_repeats=False)
        self._settle(booster, rows)
        return booster

    def _settle(self, booster: Booster, rows: Samples) -> None:
        """Weigh the nodes, and make the predictions add up to the targets.

        The passes have counted each row many times, and in trees that still grew.
        """
        forest, own, loss = booster.forest, self.settings.objective, None
        if isinstance(own, BuiltinLoss) and (own.has_logits or own.predicts_mean):
            loss = own
        forest.stats["weight"], sums = 0, np.zeros((3, len(booster.baseline)))
        for block in rows.blocks(self.settings.largest_block):
            _, leaves, raw = booster.raw_predict(block.X, self.threads)
            forest.add_weights(leaves, weight := block.weight.T)
            if loss:
                terms = predictions(loss.kind, raw), block.targets(len(raw)), 1.0
                for total, term in zip(sums, terms, strict=True):
                    total += (weight * term).sum(axis=1)
        stats = forest.stats
        stats["past_weight"] = stats["weight"] - stats["sums"][:, WEIGHT]
        if loss:
            predicted, y = sums[:2] / np.maximum(sums[2], 1e-300)
            booster.baseline = booster.baseline + loss.shift(predicted, y, rows.size)

    def _repeats_help(
        self, trained: Booster, rows: Samples, groups: np.ndarray | None
    ) -> bool:
        """Tell whether trees that trust repeated rows do better on held-out ones.

        With an interaction such as XOR no first split is significant by itself.
        """
        rng, loss = np.random.default_rng(self.settings.seed), self.settings.objective
        order = rng.permutation(rows.size)[:_PROBE_ROWS]
        groups = None if groups is None else groups[order]
        if rows.size < 20 or (groups is not None and not np.ptp(groups)):
            return False
        split = hold_out(len(order), 0.25, rng, groups=groups)
        rest, held_out = (rows.take(order[part]) for part in split)
        before, after = (
            booster.errors(booster.evaluate(held_out, loss, self.threads), loss)
            for booster in (trained, self._train(rest, discount_repeats=False)[0])
        )
        saving = before - after
        return bool(saving.sum() > 1.5 * math.sqrt(np.square(saving).sum()))

    def _train(self, rows: Samples, *, discount_repeats: bool) -> tuple[Booster, float]:
        """Return the trees, and the share of the first error that they leave."""
        settings, rng = self.settings, np.random.default_rng(self.settings.seed)
        booster, first = self._start(rows, rng)
        forest, loss, left = booster.forest, settings.objective, 1.0
        hard = HardRows()
        self.bar.reset(self.n_epochs * rows.size)
        for _ in range(self.n_epochs):
            if discount_repeats:
                horizon = rows.size / min(left, 1.0)
                forest.params = replace(forest.params, horizon=horizon)
            order, done, error = rng.permutation(rows.size), 0, 0.0
            while done < rows.size:
                block = rows.take(
                    order[done : done + settings.block_size(forest.clock)]
                )
                seen = booster.learn(block, loss, self.threads)
                forest.rebin(hard.sharpened(forest.bins, seen.X, seen.g, seen.weight))
                error += booster.errors(seen, loss).sum()
                done += block.size
                self.bar.update(block.size)
            left = max(error / rows.size / first, 1e-12) if first > 0 else 1e-12
        forest.drop_histograms()
        return booster, left

    def _start(self, rows: Samples, rng: np.random.Generator) -> tuple[Booster, float]:
        """Return bare roots and their mean error."""
        settings, params = self.settings, self.settings.tree_params(repeated=True)
        # Where memory shortens the blocks, it shrinks the sample alike.
        if rows.size > (size := _BIN_SAMPLE * settings.largest_block // MAX_BLOCK):
            rows = rows.take(rng.permutation(rows.size)[:size])
        bins = settings.bins(rows.X, self.categorical, repeated=True)
        booster = Booster.start(settings, rows, bins, params)
        if shortage := booster.forest.shortage(params.max_bytes):
            raise MemoryError(shortage)
        return booster, booster.baseline_error(rows, settings.objective)
