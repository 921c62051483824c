"""The rows that trees learn from."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from sklip._base.arrays import stack_rows, to_dense
from sklip._input.groups import merge_copies
from sklip._input.schema import Schema
from sklip._input.tables import Table
from sklip._sgt.settings import Settings


class Samples(NamedTuple):
    """Encoded rows. `y` is class codes or columns; `weight` has one or as many.

    An unknown cell has weight 0. It holds 0 for a label, and NaN for a real target.
    """

    X: Annotated[Table, "rows"]
    y: Annotated[np.ndarray, "rows"]
    weight: Annotated[np.ndarray, "rows"]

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

    def has_weight(self) -> np.ndarray:
        """Mark the rows that have any weight."""
        weight = self.weight  # A reduction is slow for one row.
        return (weight[:, 0] if weight.shape[1] == 1 else weight.max(axis=1)) > 0

    def weighted(self) -> np.ndarray:
        """Return the positions of those rows."""
        return self.has_weight().nonzero()[0]

    def distinct(
        self, groups: np.ndarray | None
    ) -> tuple["Samples", np.ndarray | None]:
        """Return the rows that have weight, with copies merged, and their groups."""
        weight, groups = merge_copies(self.X, self.y, self.weight, groups)
        rows = self._replace(weight=weight)
        if len(kept := rows.weighted()) == self.size:
            return rows, groups
        return rows.take(kept), None if groups is None else groups[kept]

    def targets(self, n_outputs: int) -> np.ndarray:
        """Return `y` as floats of shape (n_outputs, n_rows)."""
        if self.y.ndim == 2:
            return np.ascontiguousarray(self.y.T, dtype=np.float64)
        return (self.y == np.arange(n_outputs)[:, None]).astype(np.float64)

    def with_classes(self, places: np.ndarray, n: int) -> "Samples":
        """Return these rows with each class or label at its place among `n`."""
        if self.y.shape[1:] > (1,):
            y, weight = np.zeros((self.size, n), np.uint8), np.zeros((self.size, n))
            y[:, places], weight[:, places] = self.y, self.weight
            return Samples(self.X, y, weight)
        return self._replace(y=places[self.y.ravel()].astype(np.int32))

    def widened(self, width: int) -> "Samples":
        """Return these rows with missing values in further columns."""
        X = np.full((self.size, width), np.nan)
        X[:, : self.X.shape[1]] = to_dense(self.X)
        return self._replace(X=X)

    def copied(self) -> "Samples":
        return Samples(self.X.copy(), np.array(self.y), np.array(self.weight))


class Chunk(NamedTuple):
    """The rows of one call, and the schema and settings that come with them."""

    rows: Samples
    schema: Schema
    settings: Settings


def concatenate(parts: list[Samples]) -> Samples:
    """Join rows; their table is sparse if any part's is."""
    if len(parts) == 1:
        return parts[0]
    tables, y, weight = zip(*parts, strict=True)
    if len(widths := {w.shape[1] for w in weight}) > 1:
        weight = tuple(np.broadcast_to(w, (len(w), max(widths))) for w in weight)
    return Samples(stack_rows(tables), np.concatenate(y), np.concatenate(weight))


def joined(parts: list[Samples]) -> list[Samples]:
    """Return `parts` as at most one, which is quicker to save."""
    return [concatenate(parts)] if parts else []
