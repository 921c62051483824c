"""Choosing a limit in one run: a net trains freely, and then under ever tighter limits.

A net that has overfitted forgets the noise as soon as its limit drops, so a few epochs
at each limit give nearly the held-out loss of a whole fit with it.
"""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklip._base.progress import progress_bar
from sklip._base.saving import State
from sklip.nets._constrained.callbacks import CONSTRAINTS
from sklip.nets._constrained.trainer import ConstrainedNet, cosine
from sklip.nets._core import ArrayDataset, DivergedError, Plan

#: With fewer rows, the held-out ones cannot tell limits apart.
FEWEST_ROWS = 30
# The steps of the free start, of each limit, and of the trial of batch norm, as shares
# of the steps of a whole fit.
_FREE_SHARE, _LIMIT_SHARE, _BATCH_NORM_SHARE = 0.3, 0.1, 0.5
_LIMITS_PER_HALVING = 3
_MOST_LIMITS = 24
_BATCHES_FOR_GAINS = 8
_DROPOUT_FOR_TEXT = 0.3


class Trial(NamedTuple):
    """A limit that was tried, and the mean losses under it."""

    limit: float
    batch_norm: bool
    train_loss: float
    held_out_loss: float


class Choice(NamedTuple):
    """What a search found, with a column for each field of its trials, if any."""

    limit: float
    batch_norm: bool
    dropout: float
    trials: dict[str, np.ndarray]


def search_limit(
    architecture: State,
    params: State,
    train: ArrayDataset,
    held_out: ArrayDataset,
    seed: int,
) -> Choice:
    """Choose the limit, and the batch norm and dropout that are "auto"."""
    name, batch_norm = params["limit_name"], architecture["batch_norm"]
    loose, dropout = CONSTRAINTS[name].loose_limit, architecture["dropout"]
    is_text = _is_like_tagged_text(train.X, architecture["n_outputs"])
    if dropout == "auto":
        dropout = _DROPOUT_FOR_TEXT if is_text else 0.0
    if batch_norm == "auto" and is_text:
        batch_norm = True
    free = params | {name: None, "callbacks": (), "verbose": False}
    runs = _Runs(architecture | {"dropout": dropout}, free, train, held_out, seed)
    trials = []
    with progress_bar(params["verbose"], None, name, "limit") as bar:
        try:
            for trial in runs.descend(batch_norm is True):
                trials.append(trial)
                bar.update()
            if batch_norm == "auto" and (_look_clean(trials) or _is_unscaled(train.X)):
                # Under a tight limit, batch norm cannot normalise.
                limit = max(_best_of(trials).limit, 0.75 * loose)
                losses = runs.train(runs.new_net(True), limit, _BATCH_NORM_SHARE)
                trials.append(Trial(limit, True, *losses))
                bar.update()
        except DivergedError:  # A net may diverge freely, and not under a limit.
            if not trials:
                warnings.warn(
                    f"The search for {name} diverged, so the net is trained with "
                    f"{loose:g}. Scale the features, or lower learning_rate.",
                    UserWarning,
                    stacklevel=2,
                )
                return Choice(loose, batch_norm is not False, dropout, {})
    columns = {k: np.array([getattr(one, k) for one in trials]) for k in Trial._fields}
    if architecture["target_kind"] == "values":  # The loss is half the squared error.
        columns |= {key: 2 * columns[key] for key in ("train_loss", "held_out_loss")}
    best = _best_of(trials)
    return Choice(best.limit, best.batch_norm, dropout, columns)


@dataclass(frozen=True)
class _Runs:
    """Short runs on one split of the rows. The `params` set no limit."""

    architecture: State
    params: State
    rows: ArrayDataset
    held_out: ArrayDataset
    seed: int

    def new_net(self, batch_norm: bool) -> ConstrainedNet:
        architecture = self.architecture | {"batch_norm": batch_norm}
        net = ConstrainedNet.build(architecture, self.seed, self.rows.device)
        net.configure(self.params)
        return net

    def descend(self, batch_norm: bool) -> Iterator[Trial]:
        """Yield ever tighter limits, until no tighter one can do better."""
        net = self.new_net(batch_norm)
        self.train(net, None, _FREE_SHARE)
        batches = itertools.islice(net.batches(self.rows, True), _BATCHES_FOR_GAINS)
        best, misses = math.inf, 0
        for limit in _limits_from(net.largest_size(batch[0] for batch in batches)):
            trial = Trial(limit, batch_norm, *self.train(net, limit, _LIMIT_SHARE))
            yield trial
            misses = 0 if trial.held_out_loss < 0.999 * best else misses + 1
            best = min(best, trial.held_out_loss)
            # Two misses alone may be noise. But a tighter limit can only raise the
            # training loss, and the held-out loss is seldom below that.
            if (misses >= 2 and trial.train_loss > 0.9 * best) or misses >= 6:
                return

    def train(
        self, net: ConstrainedNet, limit: float | None, share: float
    ) -> tuple[float, float]:
        """Take `share` of a fit's steps, and return the training and held-out loss.

        Under a limit, the rate falls to 0.
        """
        settings = net.settings_
        per_epoch = math.ceil(len(self.rows) / settings.batch_size)
        projection = net.constraint.projection(net.module_, limit, settings.norm)
        plan = Plan(
            self.rows,
            self.held_out,
            schedule=lambda _, step, n_steps: cosine(step, n_steps) if limit else 1.0,
            steps_per_epoch=math.ceil(share * settings.max_epochs * per_epoch),
            after_step=projection.step,
        )
        net.run(plan)
        projection.detach()
        return net.history[-1]["train_loss"], net.history[-1]["valid_loss"]


def _limits_from(size: float) -> Iterator[float]:
    """Yield a limit well above `size`, then ones from below it, such as 4, 3.17, 2.52.

    The first leaves room for a whole fit, whose layers grow for longer.
    """
    top = math.ceil(_LIMITS_PER_HALVING * math.log2(size or 1))
    for power in (top + _LIMITS_PER_HALVING, *range(top - 1, top - _MOST_LIMITS, -1)):
        yield float(f"{2 ** (power / _LIMITS_PER_HALVING):.3g}")


def _best_of(trials: Sequence[Trial]) -> Trial:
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
    best = _best_of(trials)
    gains_little = trials[0].held_out_loss < 1.2 * best.held_out_loss
    return gains_little or best.train_loss < 0.3 * best.held_out_loss


def _is_unscaled(X: Any) -> bool:
    """Tell whether the features are too large to learn well without batch norm."""
    values = X.data if sparse.issparse(X) else X
    return bool(np.linalg.norm(values) > 3 * math.sqrt(math.prod(X.shape)))


def _is_like_tagged_text(X: Any, n_outputs: int) -> bool:
    """Tell whether wide rows, nearly all zeros, have many classes or labels.

    A limit that stops a net memorising such rows also stops it telling the labels
    apart. Dropout does the one without the other, and batch norm makes it quick.
    """
    if X.shape[1] < 500 or n_outputs < 10:
        return False
    n_nonzero = np.count_nonzero(X.data if sparse.issparse(X) else X)
    return bool(n_nonzero < 0.1 * X.shape[0] * X.shape[1])
