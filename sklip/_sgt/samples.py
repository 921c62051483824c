"""The rows that trees learn from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklip._base.arrays import stack_rows
from sklip._base.saving import Axes, State, check_axes
from sklip._input.tables import Table

_AXES: Axes = {"X": ("rows", "features"), "y": ("rows",), "weight": ("rows",)}


class Samples(NamedTuple):
    """Encoded rows. `y` is class codes or columns; `weight` has one or as many."""

    X: Table
    y: np.ndarray
    weight: np.ndarray

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def nbytes(self) -> int:
        features = self.X.nbytes if isinstance(self.X, np.ndarray) else 12 * self.X.nnz
        return features + self.y.nbytes + self.weight.nbytes

    def take(self, index: slice | np.ndarray) -> "Samples":
        return Samples(self.X[index], self.y[index], self.weight[index])

    def blocks(self, size: int) -> Iterator["Samples"]:
        return (self.take(slice(i, i + size)) for i in range(0, self.size, size))

    def weighted(self) -> np.ndarray:
        """Return the positions of the rows that have any weight."""
        if self.weight.min() > 0:
            return np.arange(self.size)
        return np.flatnonzero(self.weight.any(axis=1))

    def with_classes(self, places: np.ndarray) -> "Samples":
        """Return these rows with each class's code changed to its place among more."""
        return self._replace(y=places[self.y.ravel()].astype(np.int32))

    def copied(self) -> "Samples":
        return Samples(self.X.copy(), np.array(self.y), np.array(self.weight))


def concatenate(parts: list[Samples]) -> Samples:
    """Join rows; their table is sparse if any part's is."""
    if len(parts) == 1:
        return parts[0]
    tables, y, weight = zip(*parts, strict=True)
    if len(widths := {w.shape[1] for w in weight}) > 1:  # class_weight was set or unset
        weight = tuple(np.broadcast_to(w, (len(w), max(widths))) for w in weight)
    return Samples(stack_rows(tables), np.concatenate(y), np.concatenate(weight))


def save_samples(parts: list[Samples]) -> State | None:
    return concatenate(parts)._asdict() if parts else None


def load_samples(state: State | None, n_features: int) -> list[Samples]:
    """Undo `save_samples`."""
    if state is None:
        return []
    rows = Samples(state["X"], state["y"], state["weight"]).copied()
    check_axes(rows, _AXES, features=n_features)
    return [rows]
