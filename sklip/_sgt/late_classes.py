"""Learning a class or a label quickly when it turns up late in a stream.

By then blocks are long, and the trees are sure that the class does not occur. So its
arrival ends the block. For a while blocks are as short as at the start of a stream, and
each is followed by a replay of rows drawn from all those since the arrival.
"""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from sklip._base.jit import jit, kernel_array
from sklip._sgt.booster import Booster
from sklip._sgt.forest.threads import Threads
from sklip._sgt.samples import Samples, concatenate
from sklip._sgt.settings import Settings

# A class has arrived if a block holds _FEWEST examples more than _SURPRISE times those
# expected. Only a class that is expected fewer than _RARE times is watched.
_FEWEST, _SURPRISE, _RARE = 5, 8, 2
_REPLAYS = 3  # rows for each fresh one


@dataclass(eq=False)
class LateClasses:
    """The `counts` of each class's learned rows, and the `rows` since an arrival.

    `lacking` has the examples that each class still needs in this block to arrive, or
    is None if none is watched. Attributes are replaced, so a shallow copy is a backup.
    Label sets have no counts, and their rows are replayed for the `new_labels` alone.
    """

    counts: Annotated[np.ndarray, "classes"]
    lacking: Annotated[np.ndarray | None, "classes"] = None
    rows: list[Samples] = field(default_factory=list)
    new_labels: np.ndarray | None = None

    def until_arrival(self, codes: np.ndarray) -> int:
        """Return how many of `codes` complete an arrival, or all if they do not."""
        assert self.lacking is not None
        return _until_arrival(kernel_array(codes, np.int32), self.lacking.copy())

    def note(self, rows: Samples) -> bool:
        """Take in rows for the present block, and tell whether a class has arrived."""
        if self.lacking is None:
            return False
        self.lacking = self.lacking - self._count(rows.y)
        return bool(self.lacking.min() <= 0)

    def end_block(
        self, block: Samples, champion: Booster, settings: Settings, threads: Threads
    ) -> None:
        """Count a block that `champion` has learned, and replay rows if that is due."""
        if self.new_labels is None:
            self.counts = self.counts + self._count(block.y)
        elif self.rows:  # All but the last row of the first block came too early.
            block = block if self.rows[0].size else block.take(slice(-1, None))
            block = block._replace(weight=block.weight * self.new_labels)
        if self.lacking is not None and self.lacking.min() <= 0:
            first = (block.y.ravel() == self.lacking.argmin()).argmax()
            self.rows = [block.take(slice(first, None)).copied()]
        elif self.rows:
            self.rows = [concatenate([*self.rows, block])]
        for rows in self.rows:
            champion.forest.review_histograms()  # The old leaves may hold them all.
            rng = np.random.default_rng([settings.seed, champion.forest.clock])
            size = _REPLAYS * settings.block_size(rows.size)
            drawn = rng.integers(rows.size, size=min(size, _REPLAYS * rows.size))
            for part in rows.take(drawn).blocks(settings.largest_block):
                champion.replay(part, settings.objective, threads)
            if rows.size >= settings.largest_block:
                self.rows = []
        self.watch(settings.block_size(champion.forest.clock))

    def watch(self, block_size: int) -> None:
        """Begin a block."""
        counts, self.lacking = self.counts.tolist(), None
        if counts and not self.rows and min(counts) * block_size < _RARE * sum(counts):
            expected = self.counts * block_size / sum(counts)
            needed = np.ceil(_FEWEST + _SURPRISE * expected)
            self.lacking = np.where(expected < _RARE, needed, np.inf)

    def with_classes(self, places: np.ndarray, n_classes: int) -> "LateClasses":
        """Return a copy in which the classes so far have `places` among more."""
        new = LateClasses(np.zeros(n_classes, dtype=np.int64))
        new.counts[places] = self.counts
        new.rows = [rows.with_classes(places, n_classes) for rows in self.rows]
        if not new.rows:
            new.lacking = np.full(n_classes, float(_FEWEST))
            new.lacking[places] = np.inf if self.lacking is None else self.lacking
        return new

    def _count(self, codes: np.ndarray) -> np.ndarray:
        return np.bincount(codes.ravel(), minlength=len(self.counts))


def for_labels(
    old: LateClasses | None, places: np.ndarray, settings: Settings
) -> LateClasses:
    """Start a replay for the labels that are not at `places`, or are still new."""
    is_new, n = np.ones(settings.n_columns, bool), settings.n_columns
    is_new[places] = old.new_labels if old and old.rows else False
    X, y = np.empty((0, settings.n_features)), np.empty((0, n), np.uint8)
    none = Samples(X, y, np.empty((0, n)))
    return LateClasses(np.zeros(0, np.int64), None, [none], is_new)


@jit
def _until_arrival(codes: np.ndarray, lacking: np.ndarray) -> int:
    for i, code in enumerate(codes):
        lacking[code] -= 1
        if lacking[code] <= 0:
            return i + 1
    return len(codes)
