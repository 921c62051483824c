"""Trees that learn a fixed set of rows, as a stream of shuffled passes.

Rows that a leaf sees again are no new evidence, and would let it split on noise. So a
test counts at most a few passes: as many as the factor by which the error has fallen.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from sklip._sgt.booster import Booster
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.sharpening import HardRows
from sklip._sgt.forest.threads import Threads
from sklip._sgt.samples import Samples
from sklip._sgt.settings import MAX_BLOCK, Settings

_SAMPLE = 50_000
_SMALLEST_BIN = 64  # rows, among which an event may hide


def sample_of(
    at: np.ndarray, settings: Settings, rng: np.random.Generator
) -> np.ndarray:
    """Return enough of the positions `at` to choose bins or constants from."""
    # Where memory shortens the blocks, it shrinks the sample alike.
    size = _SAMPLE * settings.largest_block // MAX_BLOCK
    return at if len(at) <= size else rng.permutation(at)[:size]


class Epochs:
    """A `booster` that learns `n_rows`, and has `left` a share of their error.

    The `rows` `at` are all of them, or a sample.
    """

    def __init__(
        self,
        settings: Settings,
        bins: Bins,
        rows: Samples,
        at: np.ndarray,
        *,
        n_rows: int,
        discount_repeats: bool,
        max_leaves: int,
    ) -> None:
        self.settings, self.at, self.n_rows, self.error = settings, at, n_rows, 0.0
        self.discount_repeats, self.left = discount_repeats, 1.0
        self.rng, self.hard = np.random.default_rng(settings.seed), HardRows()
        params = replace(settings.tree_params(repeated=True), max_leaves=max_leaves)
        sample = rows.take(sample_of(at, settings, self.rng))
        self.booster = Booster.start(settings, sample, bins, params)
        if shortage := self.booster.forest.shortage(params.max_bytes):
            raise MemoryError(shortage)
        self.booster.forest.drop_histograms()  # Only a bag that runs has any.
        raw = np.repeat(self.booster.baseline[:, None], sample.size, axis=1)
        errors = self.booster.errors_of(sample, raw, settings.objective)
        self.first_error = float(errors.mean())

    def __sizeof__(self) -> int:
        return self.booster.forest.nbytes  # Dask weighs this to move or to spill a bag.

    def run(self, rows: Samples, n_epochs: int, threads: Threads, bar: tqdm) -> None:
        """Make further passes, and then free the histograms for the next bag."""
        self.booster.forest.review_histograms()
        for _ in range(n_epochs):
            self.learn(rows, self.at, threads, bar.update)
        self.booster.forest.drop_histograms()

    def learn(
        self,
        rows: Samples,
        at: np.ndarray,
        threads: Threads,
        report: Callable[[int], object] = lambda n_rows: None,
    ) -> None:
        """Learn the `rows` `at` in a random order: a pass, or the next part of one."""
        booster, forest, n_rows = self.booster, self.booster.forest, self.n_rows
        loss, first = self.settings.objective, self.first_error
        if self.discount_repeats:
            forest.params = replace(forest.params, horizon=n_rows / min(self.left, 1.0))
        order = self.rng.permutation(at)
        while len(order):
            block = rows.take(order[: self.settings.block_size(forest.clock)])
            seen, order = booster.learn(block, loss, threads), order[block.size :]
            if n_rows > _SMALLEST_BIN * forest.bins.max_bins:
                found = forest.bins, seen.X, seen.g, seen.weight
                forest.rebin(self.hard.sharpened(*found))
            self.error += booster.errors(seen, loss).sum()
            report(block.size)
        if len(at) and not forest.clock % n_rows:
            self.left = max(self.error / n_rows / first, 1e-12) if first > 0 else 1e-12
            self.error = 0.0
