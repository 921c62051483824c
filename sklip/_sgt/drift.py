"""Noticing that a stream has changed, and growing new trees to replace the old."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from sklip._base.jit import jit
from sklip._sgt.booster import Booster, Evaluation
from sklip._sgt.forest.threads import Threads
from sklip._sgt.samples import Samples, concatenate
from sklip._sgt.settings import MIN_BLOCK, Settings

# The cumulative sum is in standard deviations of one row's error. It loses _SLACK a
# row, which puts false alarms about exp(2 _SLACK _ALARM) / (2 _SLACK^2) rows apart.
_SLACK, _ALARM = 0.05, 100.0
_CLIP = 4.0  # standard deviations, so that no single outlier raises the alarm
_SETTLING, _MEMORY = 500, 20_000  # rows behind the usual level, at least and at most
# A challenger must save this share of the error, and so many standard errors more.
# With less, a passing episode would cost the trees all that they have learned.
_MARGIN, _LEAD = 0.06, 4.0
_SHORTEST_TRIAL, _LONGEST_TRIAL = 5000, 200_000


@dataclass
class PageHinkley:
    """The test for a rise in the error of rows."""

    n_rows: int = 0
    level: float = 0.0
    variance: float = 0.0
    excess: float = 0.0
    n_suspects: int = 0  # the rows since `excess` was last zero

    @property
    def is_settled(self) -> bool:
        return self.n_rows >= _SETTLING

    @property
    def is_alarmed(self) -> bool:
        return self.excess > _ALARM

    def scan(self, errors: np.ndarray) -> int:
        """Take in rows up to one that raises the alarm; return how many that is."""
        usual = self.level, math.sqrt(self.variance) + 1e-300
        n, self.excess, self.n_suspects = _add_excess(
            errors, *usual, self.excess, self.n_suspects
        )
        return n

    def update(self, errors: np.ndarray) -> None:
        """Let the usual level follow a block that has raised no alarm."""
        self.n_rows += (n := len(errors))
        # A short memory at first, while the trees still improve quickly.
        rate = n / max(n, min(self.n_rows / 3, _MEMORY))
        self.level += rate * (float(errors.mean()) - self.level)
        spread = float(np.square(errors - self.level).mean())
        self.variance += rate * (spread - self.variance)


@jit
def _add_excess(
    errors: np.ndarray, level: float, deviation: float, excess: float, n_suspects: int
) -> tuple[int, float, int]:
    for i in range(len(errors)):
        excess = max(excess + min((errors[i] - level) / deviation, _CLIP) - _SLACK, 0.0)
        n_suspects = n_suspects + 1 if excess > 0 else 0
        if excess > _ALARM:
            return i + 1, excess, n_suspects
    return len(errors), excess, n_suspects


@dataclass
class Trial:
    """The contest between the trees in use and a challenger started at an alarm."""

    former_level: float = 0.0
    n_rows: int = 0
    lead: float = 0.0
    lead_squares: float = 0.0

    def is_won(self, advantage: np.ndarray) -> bool:
        """Take in each row's saving of error, and tell whether the challenger wins."""
        self.n_rows += len(advantage)
        self.lead += float(advantage.sum())
        self.lead_squares += float(np.square(advantage).sum())
        if self.lead <= 0:  # Its slow start does not count against it.
            self.lead = self.lead_squares = 0.0
        return self.lead > _LEAD * math.sqrt(self.lead_squares)

    def is_over(self, level: float) -> bool:
        """Tell whether to give up, given the error of the trees in use."""
        recovered = self.n_rows > _SHORTEST_TRIAL and level <= self.former_level
        return recovered or self.n_rows > _LONGEST_TRIAL


@dataclass(eq=False)
class Drift:
    """What a stream keeps for `drift=True`. The `trial` is that of the challenger.

    `suspects` are the learned rows since the error began to rise. `errors` are those
    of the waiting rows under the champion and its offsets, during a trial.
    """

    detector: PageHinkley = field(default_factory=PageHinkley)
    trial: Trial = field(default_factory=Trial)
    challenger: Booster | None = None
    suspects: list[Samples] = field(default_factory=list)
    errors: list[np.ndarray] = field(default_factory=list)

    def watch(
        self,
        champion: Booster,
        block: Samples,
        seen: Evaluation,
        settings: Settings,
        threads: Threads,
    ) -> Booster | None:
        """Grow a challenger from each alarm on, and return it if it proves better."""
        errors = champion.errors(seen, settings.objective)
        if self.challenger:
            if self.trial.is_won(self._advantage(errors, block, settings, threads)):
                return self.challenger
            if self.trial.is_over(self.detector.level):
                self.challenger = None
                champion.forest.set_params(settings.tree_params())
        n_kept = min(self.detector.n_suspects, settings.largest_block // 2)
        rows = concatenate([*self.suspects, block] if n_kept > block.size else [block])
        if not self.detector.is_alarmed:
            self.detector.update(errors)
            self.suspects = [rows.take(slice(-n_kept, None)).copied()] if n_kept else []
            return None
        self.trial, self.detector = Trial(self.detector.level), PageHinkley()
        # Memory is freed for the new challenger before it takes any.
        self.challenger, self.suspects = None, []
        champion.forest.set_params(half := settings.tree_params(n_forests=2))
        rows = rows.take(slice(-max(n_kept, MIN_BLOCK), None))
        new = Booster.warm_up(settings, rows, champion.forest.bins, half, threads)
        # It takes over what the champion knows of the stream, apart from its concept.
        self.challenger, new.error_scale = new, champion.error_scale
        if new.offsets and champion.offsets:
            new.offsets.groups = champion.offsets.groups.copy()
        return None

    def _advantage(
        self, plain: np.ndarray, block: Samples, settings: Settings, threads: Threads
    ) -> np.ndarray:
        """Let the challenger learn `block`; return what it saved beyond the margin.

        Both sides count with their offsets, which follow a mere shift of the level.
        """
        assert self.challenger is not None
        challenger, loss = self.challenger, settings.objective
        _, leaves, raw = challenger.raw_predict(block.X, threads)
        followed = challenger.follow(block, settings, leaves, raw)[1]
        challenger.learn(block, loss, threads, leaves)
        noted, self.errors = np.concatenate([plain[:0], *self.errors]), []
        # Rows that were waiting when classes were added have no noted error.
        n_lacking = max(len(plain) - len(noted), 0)
        errors = np.append(plain[:n_lacking], noted[-len(plain) :])
        rival = challenger.errors_of(block, followed, loss)
        return (1 - _MARGIN) * errors - rival

    def copy(self) -> "Drift":
        """Return a copy of what learning under a user's loss changes, but the trees."""
        detector, trial = replace(self.detector), replace(self.trial)
        return replace(self, detector=detector, trial=trial, errors=list(self.errors))
