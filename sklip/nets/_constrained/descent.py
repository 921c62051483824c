"""Choosing a limit in one run: a net trains freely, and then under ever tighter limits.

A net that has overfitted forgets the noise as soon as its limit drops, so a few epochs
at each limit give nearly the held-out loss of a whole fit with it.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from skorch.callbacks import Callback

from sklip.lipschitz._layers import GainProjection, NormProjection, Projection
from sklip.nets._constrained.binding import largest_size
from sklip.nets._core import ArrayDataset, Batch, Net

# The steps of the free start, of each limit, and of the trial of batch norm, as shares
# of the steps of a whole fit.
_FREE_SHARE, _LIMIT_SHARE, _BATCH_NORM_SHARE = 0.3, 0.1, 0.5
_LIMITS_PER_HALVING = 3
_MOST_LIMITS = 24
_BATCHES_FOR_GAINS = 8


class Trial(NamedTuple):
    """A limit that was tried, and the mean losses under it."""

    limit: float
    batch_norm: bool
    train_loss: float
    held_out_loss: float


def best_of(trials: Sequence[Trial]) -> Trial:
    """Return the trial of least held-out loss, with near ties going to the safer one.

    A whole fit overfits more than a short trial, above all with batch norm.
    """

    def expected_loss(trial: Trial) -> float:
        overfit = trial.held_out_loss - trial.train_loss
        return (trial.held_out_loss + 0.1 * overfit) * (1.03 if trial.batch_norm else 1)

    return min(trials, key=expected_loss)


def _look_clean(trials: Sequence[Trial]) -> bool:
    """Tell whether the data look clean. Batch norm speeds up the learning of noise too.

    They do if a limit gains little, or if the best one still fits the training rows.
    """
    best = best_of(trials)
    gains_little = trials[0].held_out_loss < 1.2 * best.held_out_loss
    return gains_little or best.train_loss < 0.3 * best.held_out_loss


def _is_unscaled(X: Any) -> bool:
    """Tell whether the features are too large to learn well without batch norm."""
    values = X.data if sparse.issparse(X) else X
    return bool(np.linalg.norm(values) > 3 * math.sqrt(math.prod(X.shape)))


@dataclass(frozen=True, kw_only=True)
class Descent:
    """The search for a limit on one split of the rows."""

    #: Returns a configured net without a limit, with or without batch norm.
    make_net: Callable[[bool], Net]
    train: ArrayDataset
    held_out: ArrayDataset
    on_gains: bool
    norm: float

    def trials(self, batch_norm: bool | None, loose: float) -> Iterator[Trial]:
        """Yield each trial as it ends. If `batch_norm` is None, that is tried too."""
        made = []
        for trial in self._descend(bool(batch_norm)):
            made.append(trial)
            yield trial
        if batch_norm is None and (_look_clean(made) or _is_unscaled(self.train.X)):
            # Under a tight limit, batch norm cannot normalise.
            limit = max(best_of(made).limit, 0.75 * loose)
            losses = self._train(self.make_net(True), limit, _BATCH_NORM_SHARE)
            yield Trial(limit, True, *losses)

    def _descend(self, batch_norm: bool) -> Iterator[Trial]:
        """Yield ever tighter limits, until no tighter one can do better."""
        net = self.make_net(batch_norm)
        self._train(net, None, _FREE_SHARE, decays=False)
        best, misses = math.inf, 0
        for limit in _limits_from(self._largest_size(net)):
            trial = Trial(limit, batch_norm, *self._train(net, limit, _LIMIT_SHARE))
            yield trial
            misses = 0 if trial.held_out_loss < 0.999 * best else misses + 1
            best = min(best, trial.held_out_loss)
            # Two misses alone may be noise. But a tighter limit can only raise the
            # training loss, and the held-out loss is seldom below that.
            if (misses >= 2 and trial.train_loss > 0.9 * best) or misses >= 6:
                return

    def _train(
        self, net: Net, limit: float | None, share: float, decays: bool = True
    ) -> tuple[float, float]:
        """Take `share` of a fit's steps, and return the training and held-out loss."""
        settings = net.settings_
        per_epoch = math.ceil(len(self.train) / settings.batch_size)
        n_steps = math.ceil(share * settings.max_epochs * per_epoch)
        kind = GainProjection if self.on_gains else NormProjection
        projection = kind(net.module_, limit, self.norm)
        stage = _Stage(projection, n_steps if decays else math.inf)
        steps = _Steps.of(net.place(self.train), n_steps)  # One upload for all stages.
        net.run([(steps, self.held_out)], [stage])
        projection.detach()
        return net.history[-1]["train_loss"], net.history[-1]["valid_loss"]

    def _largest_size(self, net: Net) -> float:
        batches = itertools.islice(net.batches(self.train, True), _BATCHES_FOR_GAINS)
        inputs = (batch[0] for batch in batches) if self.on_gains else None
        return largest_size(net.module_, self.norm, inputs)


def _limits_from(size: float) -> Iterator[float]:
    """Yield a limit well above `size`, then ones from below it, such as 4, 3.17, 2.52.

    The first leaves room for a whole fit, whose layers grow for longer.
    """
    top = math.ceil(_LIMITS_PER_HALVING * math.log2(size or 1))
    for power in (top + _LIMITS_PER_HALVING, *range(top - 1, top - _MOST_LIMITS, -1)):
        yield float(f"{2 ** (power / _LIMITS_PER_HALVING):.3g}")


class _Steps(ArrayDataset):
    """Rows whose epoch has `n_steps` batches, however many passes that takes."""

    n_steps: int

    @classmethod
    def of(cls, data: ArrayDataset, n_steps: int) -> "_Steps":
        steps = cls.__new__(cls)
        steps.__dict__.update(vars(data), n_steps=n_steps)
        return steps

    def batches(
        self, batch_size: int, rng: np.random.Generator | None = None
    ) -> Iterator[Batch]:
        one_pass = super().batches
        passes = (one_pass(batch_size, rng) for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(passes), self.n_steps)


class _Stage(Callback):
    """Projects after each step, and lowers the rate to 0 over `n_steps`."""

    def __init__(self, projection: Projection, n_steps: float) -> None:
        self.projection, self.n_steps, self.step_ = projection, n_steps, 0

    def on_batch_begin(self, net: Net, training: bool, **kwargs: Any) -> None:
        if training:
            factor = (1 + math.cos(math.pi * self.step_ / self.n_steps)) / 2
            net.optimizer_.param_groups[0]["lr"] = factor * net.settings_.learning_rate
            self.step_ += 1

    def on_batch_end(self, net: Net, training: bool, **kwargs: Any) -> None:
        if training:
            self.projection.step()
