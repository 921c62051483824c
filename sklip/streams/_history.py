"""The combiners' weights over a whole stream, in bounded memory."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

_MAX_POINTS = 512


@dataclass(frozen=True)
class History:
    """The `weights` after each of `n_rows`. Once full, it keeps every other point."""

    spacing: int
    n_rows: Annotated[np.ndarray, "points"]
    weights: Annotated[np.ndarray, "points"]

    @classmethod
    def start(cls, n_experts: int) -> "History":
        return cls(1, np.zeros(0, np.int64), np.zeros((0, 2, n_experts)))

    def extended(self, n_rows: int, weights: np.ndarray) -> "History":
        if len(self.n_rows) and n_rows < self.n_rows[-1] + self.spacing:
            return self
        rows = np.append(self.n_rows, n_rows)
        kept = np.vstack([self.weights, [weights]])
        if len(rows) <= _MAX_POINTS:
            return History(self.spacing, rows, kept)
        return History(int(rows[-1] - rows[-3]), rows[::2].copy(), kept[::2].copy())
