"""Following a stream that changes: with new trees, and with offsets on top of them."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from sklip._common.formats import State, check_axes, load_fields, save_fields
from sklip._common.jit import jit
from sklip._forest import Forest, Threads
from sklip.trees._booster import Booster, Evaluation
from sklip.trees._samples import Samples
from sklip.trees._settings import Settings

# The cumulative sum is in standard deviations of one row's error. It loses _SLACK a
# row, which puts false alarms about exp(2 _SLACK _ALARM) / (2 _SLACK^2) rows apart.
_SLACK, _ALARM = 0.05, 120.0
_CLIP = 4.0  # standard deviations, so that no single outlier raises the alarm
_SETTLING, _MEMORY = 500, 20_000  # rows behind the usual level, at least and at most
_LEAD = 3.0  # standard errors by which a challenger must be ahead
_SHORTEST_TRIAL, _LONGEST_TRIAL = 5000, 200_000

# For each learning rate: the step and the decay of the output's offset, then of the
# leaf's. Steps are for a second derivative of 1.
_RATES = np.array(
    [[0.005, 1, 0.01, 1], [0.08, 0.98, 0.06, 0.99], [0.5, 0.8, 0.25, 0.95]]
)
_SCORE_DECAY = 0.999
_HEAD_START = 0.98  # of no offsets at all
IDENTITY, SOFTMAX, REFERENCE = range(3)
_NO_ROWS = np.zeros((0, 0))


class Drift:
    """What a stream keeps for `drift=True`. The `trial` is that of the challenger."""

    def __init__(self, settings: Settings) -> None:
        self.detector, self.trial = PageHinkley(), Trial()
        self.challenger: Booster | None = None
        self.offsets: Offsets | None = None
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        if not settings.drift:
            self.challenger = self.offsets = None
        elif self.offsets is None and settings.loss in ("log_loss", "squared_error"):
            self.offsets = Offsets(settings)

    def watch(
        self, champion: Booster, block: Samples, seen: Evaluation, threads: Threads
    ) -> Booster | None:
        """Grow a challenger from each alarm on, and return it if it proves better."""
        settings, loss = self.settings, self.settings.objective
        if not settings.drift:
            return None
        errors = champion.errors(seen, loss)
        if challenger := self.challenger:
            rival = challenger.errors(challenger.learn(block, loss, threads), loss)
            if self.trial.is_won(errors - rival):
                return challenger
            if self.trial.is_over(self.detector.level):
                self.challenger = None
                champion.forest.set_params(settings.tree_params())
        if self.detector.detects(errors):
            self.trial, self.detector = Trial(self.detector.level), PageHinkley()
            # Memory is freed for the new challenger before it takes any.
            self.challenger = challenger = None
            champion.forest.set_params(half := settings.tree_params(n_forests=2))
            self.challenger = Booster.start(settings, block, champion.forest.bins, half)
            self.challenger.error_scale = champion.error_scale
        return None

    def copy(self) -> "Drift":
        """Return a copy of what learning under a user's loss changes, but the trees."""
        twin = copy.copy(self)
        twin.detector, twin.trial = copy.copy(self.detector), copy.copy(self.trial)
        return twin

    def state(self) -> State:
        return {
            "detector": save_fields(self.detector),
            "challenger": self.challenger and self.challenger.state(),
            "trial": self.challenger and save_fields(self.trial),
            "offsets": self.offsets and self.offsets.state(),
        }

    def load(self, state: State) -> None:
        self.detector = load_fields(PageHinkley, state["detector"])
        if state["challenger"]:
            self.challenger = Booster.from_state(state["challenger"], self.settings)
            self.trial = load_fields(Trial, state["trial"])
        if self.offsets:
            self.offsets.load(state["offsets"])


@dataclass
class PageHinkley:
    """The test for a rise in the error of rows."""

    n_rows: int = 0
    level: float = 0.0
    variance: float = 0.0
    excess: float = 0.0

    def detects(self, errors: np.ndarray) -> bool:
        """Take in a block, and tell whether the error has risen."""
        n = len(errors)
        if self.n_rows >= _SETTLING:
            with np.errstate(over="ignore"):  # after a constant target
                scores = (errors - self.level) / (math.sqrt(self.variance) + 1e-300)
            rise = float(np.minimum(scores, _CLIP).sum()) - _SLACK * n
            self.excess = max(self.excess + rise, 0.0)
            if self.excess > _ALARM:
                return True
        self.n_rows += n
        # A short memory at first, while the trees still improve quickly.
        rate = n / max(n, min(self.n_rows / 3, _MEMORY))
        self.level += rate * (float(errors.mean()) - self.level)
        spread = float(np.square(errors - self.level).mean())
        self.variance += rate * (spread - self.variance)
        return False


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


class Offsets:
    """Offsets that take a gradient step on every row, at several learning rates.

    Each rate has one for each output, and one for each leaf of the first member.
    Predictions use the rate with the least recent squared error, or none: on a steady
    stream the offsets are only noise.
    """

    def __init__(self, settings: Settings) -> None:
        n, is_joint = settings.n_outputs, settings.task == "classes"
        self.link = IDENTITY if settings.task == "regression" else REFERENCE
        if is_joint and n == settings.n_columns:
            self.link = SOFTMAX
        self.shared = np.zeros((n, len(_RATES)))
        # For each group of outputs under one link: the error of each rate, that of no
        # offsets, and the largest recent weight.
        self.scores = np.zeros((1 if is_joint else n, len(_RATES) + 2))

    def add(
        self,
        forest: Forest,
        leaves: np.ndarray,
        raw: np.ndarray,
        y: np.ndarray = _NO_ROWS,
        weight: np.ndarray = _NO_ROWS,
    ) -> None:
        """Add the offsets to `raw`. Given `y`, learn each row once it has its own."""
        own = forest.stats, self.shared, self.scores, self.link
        _follow(*own, leaves, raw, y, weight)

    def state(self) -> State:
        return {"shared": self.shared.copy(), "scores": self.scores.copy()}

    def load(self, state: State) -> None:
        shapes = {"outputs": len(self.shared), "groups": len(self.scores)}
        self.shared, self.scores = np.array(state["shared"]), np.array(state["scores"])
        check_axes(self, {"shared": ("outputs",), "scores": ("groups",)}, **shapes)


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
    n_rates, size = len(_RATES), len(raw) // len(scores)
    plain, guess = np.empty(size), np.empty(size)
    for group in range(len(scores)):
        score, first = scores[group], group * size
        for i in range(raw.shape[1]):
            best, least = -1, _HEAD_START * score[n_rates]
            for p in range(n_rates):
                if score[p] < least:
                    best, least = p, score[p]
            for k in range(first, first + size):
                plain[k - first] = raw[k, i]
                if best >= 0:
                    raw[k, i] += shared[k, best] + stats[leaves[k, i]]["offsets"][best]
            w = weight[group % len(weight), i] if len(y) else 0.0
            if w == 0:
                continue
            score[-1] = max(_SCORE_DECAY * score[-1], w)
            for p in range(n_rates + 1):
                for k in range(first, first + size):
                    guess[k - first] = plain[k - first]
                    if p < n_rates:
                        own = stats[leaves[k, i]]["offsets"]
                        guess[k - first] += shared[k, p] + own[p]
                scale = _apply_link(guess, link) * w / score[-1]
                score[p] *= _SCORE_DECAY
                for k in range(first, first + size):
                    g = guess[k - first] - y[k, i]
                    score[p] += w * g * g
                    if p < n_rates:
                        own, rate = stats[leaves[k, i]]["offsets"], _RATES[p]
                        shared[k, p] = rate[1] * shared[k, p] - scale * rate[0] * g
                        own[p] = rate[3] * own[p] - scale * rate[2] * g
