"""Noticing that a stream has changed, and judging the trees grown since."""

import math
from dataclasses import dataclass

import numpy as np

# The cumulative sum is in standard deviations of one row's misfit. It loses _SLACK a
# row, which puts false alarms about exp(2 _SLACK _ALARM) / (2 _SLACK^2) rows apart.
_SLACK, _ALARM = 0.05, 120.0
_CLIP = 4.0  # standard deviations, so that no single outlier raises the alarm
_SETTLING, _MEMORY = 500, 20_000  # rows behind the usual level, at least and at most
_LEAD = 3.0  # standard errors by which a challenger must be ahead
_SHORTEST_TRIAL, _LONGEST_TRIAL = 5000, 200_000


@dataclass
class Alarm:
    """A Page-Hinkley test for a rise in the misfit of rows."""

    n_rows: int = 0
    level: float = 0.0
    variance: float = 0.0
    excess: float = 0.0

    def rings(self, misfit: np.ndarray) -> bool:
        """Take in a block, and tell whether the misfit has risen."""
        n = len(misfit)
        if self.n_rows >= _SETTLING:
            with np.errstate(over="ignore"):  # after a constant target
                scores = (misfit - self.level) / (math.sqrt(self.variance) + 1e-300)
            rise = float(np.minimum(scores, _CLIP).sum()) - _SLACK * n
            self.excess = max(self.excess + rise, 0.0)
            if self.excess > _ALARM:
                return True
        self.n_rows += n
        # A short memory at first, while the trees still improve quickly.
        rate = n / max(n, min(self.n_rows / 3, _MEMORY))
        self.level += rate * (float(misfit.mean()) - self.level)
        spread = float(np.square(misfit - self.level).mean())
        self.variance += rate * (spread - self.variance)
        return False


@dataclass
class Trial:
    """The contest between the trees in use and a challenger started at an alarm."""

    former_level: float
    n_rows: int = 0
    lead: float = 0.0
    lead_squares: float = 0.0

    def is_won(self, advantage: np.ndarray) -> bool:
        """Take in each row's saving of misfit, and tell whether the challenger wins."""
        self.n_rows += len(advantage)
        self.lead += float(advantage.sum())
        self.lead_squares += float(np.square(advantage).sum())
        if self.lead <= 0:  # Its slow start does not count against it.
            self.lead = self.lead_squares = 0.0
        return self.lead > _LEAD * math.sqrt(self.lead_squares)

    def is_over(self, level: float) -> bool:
        """Tell whether to give up, given the misfit of the trees in use."""
        recovered = self.n_rows > _SHORTEST_TRIAL and level <= self.former_level
        return recovered or self.n_rows > _LONGEST_TRIAL
