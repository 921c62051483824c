"""Rows that Dask has shuffled into partitions, and the tasks that work on them.

A partition is a matrix of each row's number, features, targets and weights. No task
changes its arguments, so Dask may run it again when it loses a worker.
"""

import copy
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import compress
from typing import Any

import numpy as np

from sklip._input.outliers import usual_ranges
from sklip._input.partitions import keep, load
from sklip._sgt.epochs import Epochs
from sklip._sgt.forest.threads import Threads
from sklip._sgt.samples import Samples

_PARTITION_BYTES = 2**25
_N_ENDS = 24  # a side, and no fewer than the rule for outliers looks at


def as_matrix(rows: Samples, numbers: np.ndarray) -> np.ndarray:
    """Return those of the numbered `rows` that have weight, as a partition."""
    weight = np.broadcast_to(rows.weight, rows.y.reshape(rows.size, -1).shape)
    return np.column_stack([numbers, rows.X, rows.y, weight])[rows.weighted()]


@dataclass
class Partitions:
    """The `parts` of a table of `size` rows, in which `fit`'s sample has `numbers`."""

    parts: list[Any]
    size: int
    numbers: np.ndarray
    #: Turns a partition into `Samples`.
    read: Callable[..., Samples]

    @classmethod
    def shuffle(
        cls, parts: list[Any], size: int, sample: Samples, at: np.ndarray, folder: Any
    ) -> "Partitions":
        """Deal the delayed `parts` anew, by a hash of each row's number."""
        import dask.dataframe as dd
        import pandas as pd
        from dask import delayed

        like = sample.take(np.arange(1))  # It shows the widths, and the targets' dtype.
        width = as_matrix(like, at[:1]).shape[1]
        frame = partial(pd.DataFrame, columns=list(map(str, range(width))), dtype=float)
        table = dd.from_delayed(list(map(delayed(frame), parts)), meta=frame()).shuffle(
            "0",
            npartitions=math.ceil(8 * width * size / _PARTITION_BYTES),
            shuffle_method="disk" if folder else "p2p",
        )
        (parts,), (sizes,) = keep([[*map(delayed(_sort), table.to_delayed())]], folder)
        return cls([*compress(parts, sizes)], sum(sizes), at, partial(_read, like))

    def run(
        self, bags: list[Epochs], held: list[np.ndarray], n_epochs: int, n_jobs: int
    ) -> tuple[Epochs, ...]:
        """Return `bags` after more passes, each without its `held` sample rows."""
        from dask import compute, delayed

        chains = []
        for bag, at in zip(bags, held, strict=True):
            passes = [bag.rng.permutation(len(self.parts)) for _ in range(n_epochs)]
            learn = delayed(partial(_learn, self.read, self.numbers[at], n_jobs))
            *most, last = (self.parts[k] for k in np.concatenate(passes))
            chains.append(learn(reduce(learn, most, bag), last, is_last=True))
        return compute(*chains)

    def total(self, function: Callable[[Samples], Any]) -> Any:
        """Add up what `function` returns for each partition, in a fixed order."""
        from dask import delayed

        shared = delayed(function, traverse=False)  # one copy for all tasks
        apply = delayed(lambda function, read, part: function(read(part)))
        terms = (apply(shared, self.read, part) for part in self.parts)
        return reduce(operator.add, terms).compute()

    def clip_targets(self) -> np.ndarray:
        """Clip outlying targets from now on, and return their usual ranges."""
        ranges = usual_ranges(np.vstack(self.total(_extreme_targets)))
        self.read = partial(self.read, ranges=ranges)
        return ranges


def _sort(frame: Any) -> np.ndarray:
    """Order a partition, whose rows a shuffle delivers as its workers happen to."""
    return frame.to_numpy().take(frame["0"].to_numpy().argsort(), axis=0)


def _read(like: Samples, part: Any, ranges: np.ndarray | None = None) -> Samples:
    X, rest = np.hsplit(load(part)[:, 1:], [like.X.shape[1]])
    y, weight = np.hsplit(rest, 2)
    y = y.reshape(-1, *like.y.shape[1:]).astype(like.y.dtype)
    return Samples(X, y if ranges is None else y.clip(*ranges), weight)


def _extreme_targets(rows: Samples) -> list[np.ndarray]:
    order = np.hstack([rows.y, -rows.y]).argsort(axis=0)  # NaN comes last in both.
    return [rows.y[np.unique(order[:_N_ENDS])]]


def _learn(
    read: Any, held: Any, n_jobs: int, bag: Epochs, part: Any, is_last: bool = False
) -> Epochs:
    bag, matrix = copy.deepcopy(bag), load(part)
    at = np.flatnonzero(~np.isin(matrix[:, 0], held))
    with Threads(n_jobs) as threads:
        bag.learn(read(matrix), at, threads)
    if is_last:
        bag.booster.forest.drop_histograms()
    return bag
