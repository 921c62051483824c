"""Telling, from a row alone, whether it directly follows the last one learned.

Where labels come in runs, the latest rows say much about the next and little about
tomorrow's. Autocorrelated columns, such as a time or a price, then show whether a row
follows the previous one. A logistic regression on their differences learns this: each
row is a positive example beside the one before, and a negative one beside an old row.

If rows are independent, it has no evidence. The answer then leans to the next row,
whose combiner follows drift forty times as fast as the other.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from sklip._base.jit import GOLDEN_RATIO, jit
from sklip.streams._scaling import carry_over

_SHORTEST_LAG, _LONGEST_LAG = 10, 1000
_FEWEST_ROWS = 30
_HALF_WAY = 0.1  # the difference, in standard deviations, that counts as half of any
_PRIOR, _SHARPNESS = 2.0, 1.5  # the log-odds without evidence, and the weight of that
_RATE, _DECAY = 0.3, 0.9999  # of AdaGrad


@dataclass(frozen=True)
class Gate:
    """Each array holds coefficients, and then the sums of their squared gradients."""

    intercept: Annotated[np.ndarray, "sums"]
    coef: Annotated[np.ndarray, "sums", "tracked"]

    @classmethod
    def start(cls, width: int) -> "Gate":
        return cls(np.zeros(2), np.zeros((2, width)))

    def for_columns(self, old: np.ndarray, new: np.ndarray) -> "Gate":
        return Gate(self.intercept.copy(), carry_over(self.coef, old, new, 0.0))

    def respond(
        self,
        points: np.ndarray,
        size: int,
        queries: np.ndarray,
        is_categorical: np.ndarray,
        is_learned: np.ndarray,
    ) -> np.ndarray:
        """Return each row's log-odds of following the last one, and then learn it.

        `points` holds `size` earlier rows as columns, and then those that are learned.
        """
        rows = queries, is_categorical, is_learned
        logits = np.empty(len(queries))
        _respond(self.intercept, self.coef, points, size, *rows, logits)
        return logits


@jit
def _respond(
    intercept: np.ndarray,
    coef: np.ndarray,
    points: np.ndarray,
    size: int,
    queries: np.ndarray,
    is_categorical: np.ndarray,
    is_learned: np.ndarray,
    logits: np.ndarray,
) -> None:
    terms = np.empty(len(points))
    for i in range(len(queries)):
        query = queries[i]
        logit = _logit(intercept, coef, points, size - 1, query, is_categorical, terms)
        logits[i] = _PRIOR + _SHARPNESS * logit
        if is_learned[i] and size >= _FEWEST_ROWS:
            _step(intercept, coef, terms, 1 / (1 + np.exp(-logit)) - 1)
            # Multiples of the golden ratio spread the lags evenly on a log scale.
            share = (size * GOLDEN_RATIO) % 1
            ratio = min(size - 1, _LONGEST_LAG) / _SHORTEST_LAG
            older = size - 1 - int(_SHORTEST_LAG * ratio**share)
            logit = _logit(intercept, coef, points, older, query, is_categorical, terms)
            _step(intercept, coef, terms, 1 / (1 + np.exp(-logit)))
        size += is_learned[i]


@jit
def _logit(
    intercept: np.ndarray,
    coef: np.ndarray,
    points: np.ndarray,
    row: int,
    query: np.ndarray,
    is_categorical: np.ndarray,
    terms: np.ndarray,
) -> float:
    logit = intercept[0]
    for j in range(len(query)):
        if is_categorical[j]:
            terms[j] = (points[j, row] != query[j]) - 0.5
        else:
            difference = abs(points[j, row] - query[j])
            terms[j] = difference / (difference + _HALF_WAY) - 0.5
        logit += coef[0, j] * terms[j]
    return logit


@jit
def _step(
    intercept: np.ndarray, coef: np.ndarray, terms: np.ndarray, error: float
) -> None:
    intercept[1] = _DECAY * intercept[1] + error**2
    intercept[0] -= _RATE * error / np.sqrt(intercept[1] + 0.1)
    for j in range(len(terms)):
        gradient = error * terms[j]
        coef[1, j] = _DECAY * coef[1, j] + gradient**2
        coef[0, j] -= _RATE * gradient / np.sqrt(coef[1, j] + 0.1)
