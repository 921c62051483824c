"""Rows that Dask has shuffled into partitions, and the tasks that work on them.

A partition is a matrix of each row's number, features, targets and a weight for each
target. No task changes its arguments, so Dask may run it again when it loses a worker.
"""

import copy
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sklip._sgt.epochs import Epochs
from sklip._sgt.forest.threads import SERIAL
from sklip._sgt.samples import Samples

_PARTITION_BYTES = 2**25


def as_matrix(rows: Samples, numbers: np.ndarray) -> np.ndarray:
    """Return those of the numbered `rows` that have weight, as a partition."""
    weight = np.broadcast_to(rows.weight, rows.y.reshape(rows.size, -1).shape)
    return np.column_stack([numbers, rows.X, rows.y, weight])[rows.weighted()]


@dataclass
class Partitions:
    """The `parts` of a table of `size` rows. The `sample` has these `numbers`."""

    parts: list[Any]
    size: int
    sample: Samples
    numbers: np.ndarray

    @classmethod
    def shuffle(
        cls, parts: list[Any], size: int, sample: Samples, at: np.ndarray, folder: str
    ) -> "Partitions":
        """Deal the delayed `parts` anew, by a hash of each row's number."""
        import dask.dataframe as dd
        import pandas as pd
        from dask import base, compute, delayed, persist

        width = as_matrix(sample.take(slice(1)), at[:1]).shape[1]
        frame = partial(pd.DataFrame, columns=list(map(str, range(width))), dtype=float)
        table = dd.from_delayed(list(map(delayed(frame), parts)), meta=frame())
        n_parts = math.ceil(8 * width * size / _PARTITION_BYTES)
        parts = table.shuffle("0", npartitions=n_parts, ignore_index=True).to_delayed()
        # A client's workers spill to disk by themselves. A local scheduler cannot.
        is_local = not inspect.ismethod(base.get_scheduler())
        paths = (f"{folder}/{k}.npy" if is_local else None for k in range(n_parts))
        parts = list(persist(*map(delayed(_store), parts, paths)))
        sizes = compute(*(delayed(len)(delayed(_load)(part)) for part in parts))
        parts = [part for part, n in zip(parts, sizes, strict=True) if n]
        return cls(parts, sum(sizes), sample, at)

    def run(
        self, bags: list[Epochs], held: list[np.ndarray], n_epochs: int
    ) -> tuple[Epochs, ...]:
        """Return `bags` after more passes, each without its `held` sample rows."""
        from dask import compute, delayed

        chains = []
        for bag, at in zip(bags, held, strict=True):
            learn = delayed(partial(_learn, self._like, self.numbers[at]), "learn")
            passes = [bag.rng.permutation(len(self.parts)) for _ in range(n_epochs)]
            order, chain = np.concatenate(passes), bag
            for i, k in enumerate(order, 1):
                chain = learn(chain, self.parts[k], i == len(order))
            chains.append(chain)
        return compute(*chains)

    def total(self, function: Callable[[Samples], np.ndarray]) -> np.ndarray:
        """Return the sum of `function` over the partitions, in a fixed order."""
        from dask import delayed

        shared = delayed(function, traverse=False)  # one copy for all tasks
        apply = delayed(partial(_apply, self._like), "tally")
        terms: Any = sum(apply(shared, part) for part in self.parts)
        return terms.compute()

    @property
    def _like(self) -> Samples:
        return self.sample.take(np.arange(0))


def _store(frame: Any, path: str | None) -> np.ndarray | str:
    """Sort a partition, whose rows a shuffle delivers in any order."""
    matrix = frame.to_numpy()
    matrix = matrix[matrix[:, 0].argsort()]
    if path:
        np.save(path, matrix)
    return path or matrix


def _load(part: np.ndarray | str) -> np.ndarray:
    return np.load(part, mmap_mode="r") if isinstance(part, str) else part


def _samples(like: Samples, matrix: np.ndarray) -> Samples:
    """Return a partition's rows, with the width and the kind of targets of `like`."""
    X, rest = np.hsplit(matrix[:, 1:], [like.X.shape[1]])
    y, weight = np.hsplit(rest, 2)
    y = np.array(y if like.y.ndim == 2 else y[:, 0], like.y.dtype, order="C")
    return Samples(np.array(X, order="C"), y, np.array(weight, order="C"))


def _apply(like: Samples, function: Callable[[Samples], Any], part: Any) -> Any:
    return function(_samples(like, _load(part)))


def _learn(
    like: Samples, held: np.ndarray, bag: Epochs, part: Any, is_last: bool
) -> Epochs:
    bag, matrix = copy.deepcopy(bag), _load(part)
    at = np.flatnonzero(~np.isin(matrix[:, 0], held))
    bag.learn(_samples(like, matrix), at, SERIAL)
    if is_last:
        bag.booster.forest.drop_histograms()
    return bag
