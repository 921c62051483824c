"""Offsets that follow a drifting stream from row to row, on top of the trees.

Each *pace* keeps an offset for each output and for each leaf of the first member, and
moves both by a gradient step on every row. Predictions use the pace with the least
recent squared error, or none: on a steady stream the offsets are only noise.
"""

from typing import Any

import numpy as np

from sklip._common.jit import jit

# For each pace: the step and the decay of the output's offset, then of the leaf's.
# Steps are for a second derivative of 1.
_PACES = np.array(
    [[0.005, 1, 0.01, 1], [0.08, 0.98, 0.06, 0.99], [0.5, 0.8, 0.25, 0.95]]
)
_MEMORY = 0.999
_HEAD_START = 0.98  # of no offsets at all

IDENTITY, SOFTMAX, REFERENCE = range(3)


class Tracker:
    """Outputs come in groups that share a link: one for classes, else one each."""

    def __init__(self, n_outputs: int, group_size: int, link: int) -> None:
        self.link = link
        self.shared = np.zeros((n_outputs, len(_PACES)))
        # For each group: the error of each pace, that of none, and a large weight.
        self.scores = np.zeros((n_outputs // group_size, len(_PACES) + 2))

    def adjust(self, stats: np.ndarray, leaves: np.ndarray, raw: np.ndarray) -> None:
        """Add the offsets to `raw`, in place."""
        none = np.zeros((0, 0))
        self.follow(stats, leaves, raw, none, none)

    def follow(
        self,
        stats: np.ndarray,
        leaves: np.ndarray,
        raw: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
    ) -> None:
        """Learn row by row, and add to `raw` the offsets from just before each."""
        _follow(stats, self.shared, self.scores, self.link, leaves, raw, y, weight)

    def state(self) -> dict[str, Any]:
        return {
            "link": self.link,
            "shared": self.shared.copy(),
            "scores": self.scores.copy(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Tracker":
        self = cls(1, 1, state["link"])
        self.shared, self.scores = np.array(state["shared"]), np.array(state["scores"])
        return self


@jit(forceinline=True)
def _apply_link(values: np.ndarray, link: int) -> float:
    """Turn raw values into predictions; return 1 over the largest second derivative."""
    if link == IDENTITY:
        return 1.0
    top = 0.0 if link == REFERENCE else values[0]
    for value in values:
        top = max(top, value)
    total = np.exp(-top) if link == REFERENCE else 0.0
    for k in range(len(values)):
        values[k] = np.exp(values[k] - top)
        total += values[k]
    for k in range(len(values)):
        values[k] /= total
    return 4.0 if len(values) == 1 else 2.0


@jit
def _follow(
    stats: np.ndarray,
    shared: np.ndarray,
    scores: np.ndarray,
    link: int,
    leaves: np.ndarray,
    raw: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
) -> None:
    n_paces, size = len(_PACES), len(raw) // len(scores)
    plain, guess = np.empty(size), np.empty(size)
    for group in range(len(scores)):
        score, first = scores[group], group * size
        for i in range(raw.shape[1]):
            best, least = -1, _HEAD_START * score[n_paces]
            for p in range(n_paces):
                if score[p] < least:
                    best, least = p, score[p]
            for k in range(first, first + size):
                plain[k - first] = raw[k, i]
                if best >= 0:
                    raw[k, i] += shared[k, best] + stats[leaves[k, i]]["offsets"][best]
            w = weight[group % len(weight), i] if len(y) else 0.0
            if w == 0:
                continue
            score[-1] = max(_MEMORY * score[-1], w)
            for p in range(n_paces + 1):
                for k in range(first, first + size):
                    guess[k - first] = plain[k - first]
                    if p < n_paces:
                        guess[k - first] += (
                            shared[k, p] + stats[leaves[k, i]]["offsets"][p]
                        )
                rate = _apply_link(guess, link) * w / score[-1]
                score[p] *= _MEMORY
                for k in range(first, first + size):
                    g = guess[k - first] - y[k, i]
                    score[p] += w * g * g
                    if p < n_paces:
                        own, pace = stats[leaves[k, i]]["offsets"], _PACES[p]
                        shared[k, p] = pace[1] * shared[k, p] - rate * pace[0] * g
                        own[p] = pace[3] * own[p] - rate * pace[2] * g
