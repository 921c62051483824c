"""A forest whose trees add up to a prediction."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from sklip._base.arrays import known_mean, row_blocks, to_dense
from sklip._base.memory import check_prediction_memory
from sklip._input.tables import Table
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.flags import LARGE, split_on_flag
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.params import TreeParams
from sklip._sgt.forest.records import N_OFFSETS, N_RATES
from sklip._sgt.forest.threads import Threads
from sklip._sgt.losses import BuiltinLoss, Objective, UserLoss, predictions
from sklip._sgt.means import move_to_means
from sklip._sgt.offsets import Offsets
from sklip._sgt.samples import Samples
from sklip._sgt.settings import Settings

_PREDICTION_CELLS = 2**19  # pairs of a row and a tree that are routed at once
_LONG_STEP = 4.0  # of a logit; over more than this, its loss is far from a parabola
_NOISE_MEMORY = 30_000  # rows
# A block is at a new level if its mean error is so many standard errors, and so many
# times the usual error of a single row.
_SURE, _FAR = 4.0, 2.0
_MIXED = 100.0  # times the usual squared error, which a block of two levels keeps


class Evaluation(NamedTuple):
    """The loss on a block, under the current trees. Arrays have a column a row."""

    X: Table
    leaves: np.ndarray
    y: np.ndarray
    raw: np.ndarray
    g: np.ndarray
    h: np.ndarray
    weight: np.ndarray


@dataclass(eq=False)
class Booster:
    """Output k is `baseline[k]` plus tree k of each member. All learn from the sum.

    Its error counts in units of `error_scale[k]`, so that no target drowns the others.
    Leaves that keep running means need `noise`, as in `Forest.update`; NaN if unknown.
    """

    forest: Forest
    baseline: Annotated[np.ndarray, "outputs"]
    error_scale: Annotated[np.ndarray, "outputs"]
    noise: Annotated[np.ndarray, "outputs"]
    offsets: Offsets | None = None

    @classmethod
    def start(
        cls, settings: Settings, rows: Samples, bins: Bins, params: TreeParams
    ) -> "Booster":
        """Return bare roots that predict the best constant for `rows`."""
        objective, y = settings.objective, rows.targets(settings.n_outputs)
        baseline, scale = objective.start(y, rows.weight.T), np.ones(len(y))
        if settings.task == "regression" and len(y) > 1:
            errors = objective.error(y, np.broadcast_to(baseline[:, None], y.shape))
            scale = errors.sum(axis=1) / (~np.isnan(y)).sum(axis=1).clip(1)
            scale[scale == 0] = 1.0
        forest = Forest.start(bins, settings.subsets(), params, group_size=len(y))
        noise = np.full(len(y), np.nan)
        if isinstance(objective, BuiltinLoss) and objective.predicts_mean:
            raw = np.repeat(baseline[:, None], rows.size, axis=1)
            noise = _noise(objective.derivatives(y, raw)[0], rows.weight.T)
        return cls(forest, baseline, scale, noise)

    @classmethod
    def warm_up(
        cls,
        settings: Settings,
        rows: Samples,
        bins: Bins,
        params: TreeParams,
        threads: Threads,
        running_means: bool = True,
        before: np.ndarray | None = None,
    ) -> "Booster":
        """Start from `rows`, and then learn them as the beginning of a stream.

        `before` is filled with the raw outputs from before each block.
        """
        self, loss = cls.start(settings, rows, bins, params), settings.objective
        while (done := self.forest.clock) < rows.size:
            block = rows.take(slice(done, done + settings.block_size(done)))
            if running_means:
                seen = self.learn(block, loss, threads)
            else:
                self._grow(seen := self.evaluate(block, loss, threads), loss, threads)
            if before is not None:
                before[:, done : done + block.size] = seen.raw
        self.configure(settings, params)
        return self

    def configure(self, settings: Settings, params: TreeParams) -> None:
        """Grow by `params` from now on, with offsets if `settings` call for them."""
        self.forest.keep_offsets(settings.has_offsets)
        self.forest.set_params(params)
        if not settings.has_offsets:
            self.offsets = None
        elif self.offsets is None:
            self.offsets = Offsets.start(settings)

    def constants_and_values(self, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """Return what `predict` adds up: a term for each output and for each node."""
        forest = self.forest
        values = forest.nodes["value"][: forest.n_nodes]
        if self.offsets is None:
            return self.baseline.copy(), values.copy()
        trust = self.offsets.trust(horizon)
        of_nodes = trust[forest.stats["tree"][: len(values)] % len(trust)]
        own = forest.offsets[: len(values), :N_RATES]
        constants = self.baseline + (trust * self.offsets.shared[:, :N_RATES]).sum(1)
        return constants, values + (of_nodes * own).sum(axis=1)

    def predict(self, X: Table, horizons: list[int], threads: Threads) -> np.ndarray:
        """Return raw outputs of shape (n_horizons, n_outputs, n_rows)."""
        step = max(_PREDICTION_CELLS // self.forest.n_trees, 128)
        if not 0 < X.shape[0] <= step:
            shape = len(horizons), len(self.baseline), X.shape[0]
            check_prediction_memory(math.prod(shape))
            raw = np.empty(shape)
            for rows in row_blocks(X.shape[0], 1, step):
                raw[..., rows] = self.predict(X[rows], horizons, threads)
            return raw
        _, leaves, raw = self.raw_predict(X, threads)
        raw = raw[None] if len(horizons) == 1 else np.array([raw] * len(horizons))
        if self.offsets:
            for outputs, horizon in zip(raw, horizons, strict=True):
                self.offsets.add(self.forest, leaves, outputs, horizon)
        return raw

    def frozen(self) -> "Booster":
        """Return a small copy that goes on predicting as these trees do now."""
        forest = self.forest.copy(histograms=False)
        return replace(self, forest=forest, offsets=copy.deepcopy(self.offsets))

    def widened(self, bins: Bins) -> "Booster":
        """Return a copy for `bins` with more features."""
        forest = self.forest.widened(bins)
        return replace(self, forest=forest, offsets=copy.deepcopy(self.offsets))

    def follow(
        self, rows: Samples, settings: Settings, leaves: np.ndarray, raw: np.ndarray
    ) -> np.ndarray:
        """Let the offsets, if any, learn `rows`; return as `Offsets.follow` does."""
        if self.offsets is None:
            return np.broadcast_to(raw, (2, *raw.shape))
        loss = settings.objective
        assert isinstance(loss, BuiltinLoss)
        block = leaves, raw, rows.targets(len(raw)), rows.weight.T.copy()
        return self.offsets.follow(self.forest, loss.kind, settings.horizon, block)

    def raw_predict(
        self, X: Table, threads: Threads, leaves: np.ndarray | None = None
    ) -> tuple[Table, np.ndarray, np.ndarray]:
        """Return the ranked rows, their `leaves`, and outputs without offsets."""
        X = self.forest.bins.rank_categories(X)
        if leaves is None:
            leaves = self.forest.route(X, threads)
        raw = self.forest.outputs(leaves, len(self.baseline), threads, self.baseline)
        return X, leaves, raw

    def evaluate(
        self,
        rows: Samples,
        loss: Objective,
        threads: Threads,
        leaves: np.ndarray | None = None,
    ) -> Evaluation:
        """Evaluate the loss on a block. This may raise, and changes nothing."""
        X, leaves, raw = self.raw_predict(rows.X, threads, leaves)
        y, weight = rows.targets(len(raw)), rows.weight.T.copy()
        return Evaluation(X, leaves, y, raw, *loss.derivatives(y, raw), weight)

    def errors(self, block: Evaluation, loss: Objective) -> np.ndarray:
        """Return how badly each row was predicted, times its weight."""
        return self._by_row(loss.error(block.y, block.raw, block.g), block.weight)

    def errors_of(
        self,
        rows: Samples,
        raw: np.ndarray,
        loss: Objective,
        at: slice | np.ndarray = slice(None),
    ) -> np.ndarray:
        """Return the same for the outputs `raw`, at some positions."""
        errors = loss.error(rows.targets(len(raw))[:, at], raw[:, at])
        return self._by_row(errors, rows.weight[at].T)

    def _by_row(self, errors: np.ndarray, weight: np.ndarray) -> np.ndarray:
        errors = errors / self.error_scale[:, None] * weight
        return errors[0] if len(errors) == 1 else errors.sum(axis=0)

    def learn(
        self,
        rows: Samples,
        loss: Objective,
        threads: Threads,
        leaves: np.ndarray | None = None,
    ) -> Evaluation:
        """Learn a block, of known `leaves` or not, and return how it was predicted."""
        block = self.evaluate(rows, loss, threads, leaves)
        if isinstance(loss, BuiltinLoss) and loss.predicts_mean:
            self._learn_means(block, loss, threads)
        else:
            self._grow(block, loss, threads)
        return block

    def _learn_means(
        self, block: Evaluation, loss: BuiltinLoss, threads: Threads
    ) -> None:
        """Let tests decide on the splits, and keep running means in the leaves."""
        forest, n_outputs = self.forest, len(self.baseline)
        X, leaves, y, raw, g, _, weight = block
        noise, n_rows = _noise(g, weight), np.count_nonzero(weight, axis=1)
        self.noise = np.where(np.isnan(self.noise), noise, self.noise)
        bar = np.maximum(_SURE**2 * noise, _FAR**2 * self.noise * n_rows)
        if (is_new := (g * weight).sum(axis=1) ** 2 > bar * weight.sum(axis=1)).any():
            X, leaves, y, raw, g, _, weight = block = self._jump(block, is_new, loss)
        share = ~is_new * n_rows / np.clip(forest.clock + 2 * n_rows, 1, _NOISE_MEMORY)
        self.noise = self.noise + share * (noise - self.noise)
        if self._grow(block, loss, threads, self.noise):
            forest.route(X, threads, leaves)
            raw = forest.outputs(leaves, n_outputs, threads, self.baseline)
        rate = min(forest.params.learning_rate, 1.0)
        predicted = predictions(loss.kind, raw).copy()
        data = leaves, np.where(weight > 0, y, 0), predicted, weight
        power = loss.shape * loss.has_log_link
        move_to_means(forest.nodes, forest.stats, *data, rate, power)
        # Members part the rows in different ways, and so do pool a flag's evidence.
        if forest.n_trees == n_outputs and forest.bins.has_flags:
            errors = weight * g * g
            for k in np.flatnonzero(errors.max(axis=1) > LARGE * self.noise):
                i = errors[k].argmax()
                row, leaf = to_dense(X[[i]])[0], leaves[k, i]
                split_on_flag(forest, leaf, row, self.noise[k], loss.has_log_link)

    def _jump(
        self, block: Evaluation, is_new: np.ndarray, loss: BuiltinLoss
    ) -> Evaluation:
        """Move some baselines to the level of `block`, and return that as it is then.

        The leaves would each need rows of their own to get there.
        """
        y, raw = block.y, block.raw
        predicted = known_mean(predictions(loss.kind, raw), block.weight)
        shift = is_new * loss.shift(predicted, known_mean(y, block.weight), y.shape[1])
        self.baseline, raw = self.baseline + shift, raw + shift[:, None]
        forest = self.forest
        nodes = np.flatnonzero(is_new[forest.stats["tree"][: forest.n_nodes] % len(y)])
        forest.restart(nodes)
        # What the leaves knew counts for little now.
        past = forest.stats["past_weight"]
        most = forest.params.grace_period * block.weight.mean()
        past[nodes] = past[nodes].clip(0, most)
        if self.offsets:  # They have made up for it until now.
            self.offsets.shared[is_new] = forest.offsets[nodes] = 0
        # A block with rows of both levels would teach the leaves only noise. The noise
        # grows with each, or the trees would never learn under a steep trend.
        left = _noise(loss.derivatives(y, raw)[0], block.weight)
        is_mixed = is_new & (left > _MIXED * self.noise)
        grown = np.maximum(4 * self.noise, left / _MIXED**1.5)
        lowered = np.where(is_new, np.minimum(left, self.noise), self.noise)
        self.noise = np.where(is_mixed, grown, lowered)
        y = np.where(is_mixed[:, None], predictions(loss.kind, raw), y)
        g, h = loss.derivatives(y, raw)
        return block._replace(y=y, raw=raw, g=g, h=h)

    def _grow(
        self, block: Evaluation, loss: Objective, threads: Threads, *noise: np.ndarray
    ) -> bool:
        """Make the changes that pass their tests, and tell whether there are any.

        Steps that the block shows to be too long are cut back.
        """
        forest, n_outputs = self.forest, len(self.baseline)
        X, leaves, _, raw, g, h, weight = block
        moved, steps = forest.update(X, leaves, g, h, weight, threads, *noise)
        may_overshoot = forest.n_trees > n_outputs or forest.params.learning_rate > 1
        may_flatten = isinstance(loss, UserLoss)  # Its h may be far below the truth.
        if not len(moved) or not (may_overshoot or may_flatten):
            return len(moved) > 0
        change = forest.outputs(forest.route(X, threads, leaves), n_outputs, threads)
        change -= raw - self.baseline[:, None]
        shares = np.ones(len(moved))
        if may_overshoot:
            by_output = _line_search(block, change, loss)
            shares = by_output[forest.stats["tree"][moved] % n_outputs]
            change *= by_output[:, None]
        if may_flatten:
            shares *= self._leaf_shares(block, change, loss)[moved]
        forest.move_leaves(moved, (shares - 1) * steps)
        return True

    def replay(self, rows: Samples, loss: Objective, threads: Threads) -> None:
        """Learn `rows` once more, without adding them to the weights of the nodes."""
        leaves = self.raw_predict(rows.X, threads)[1]
        self.learn(rows, loss, threads, leaves.copy())
        self.forest.add_weights(leaves, -rows.weight.T)

    def _leaf_shares(
        self, block: Evaluation, change: np.ndarray, loss: Objective
    ) -> np.ndarray:
        """Return, for each node, the curvature that its step assumed over what it met.

        Where a loss is flat, as log-cosh is far from the target, a Newton step lands
        further off than it began. For a quadratic loss every share is 1.
        """
        forest, weighted = self.forest, change * block.weight
        g = loss.derivatives(block.y, block.raw + change)[0]
        leaves, n_members = block.leaves.ravel(), forest.n_trees // len(change)
        assumed, met = (
            np.bincount(leaves, np.tile(terms.ravel(), n_members), forest.n_nodes)
            for terms in (
                weighted * ((block.h + forest.params.l2) * change),
                weighted * (g - block.g),
            )
        )
        is_over = (met > assumed) & (assumed > 0)
        return np.divide(assumed, met, out=np.ones(len(met)), where=is_over)

    def is_whole(self, settings: Settings) -> bool:
        """Tell whether loaded arrays have the sizes that `settings` call for."""
        forest, offsets, n = self.forest, self.offsets, settings.n_outputs
        return (
            len(self.baseline) == n == forest.group_size
            and forest.offsets.shape[1] == N_OFFSETS * bool(offsets)
            and (not offsets or offsets.shared.shape == (n, N_OFFSETS))
            and (not offsets or len(offsets.groups) == settings.n_groups)
        )


def _noise(g: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.square(g * weight).sum(axis=1) / (weight.sum(axis=1) + 1e-300)


def _line_search(block: Evaluation, change: np.ndarray, loss: Objective) -> np.ndarray:
    """Return the share of the members' joint step that lowers each output's loss most.

    Members that correct the same error at once would otherwise overshoot, and diverge.
    """
    weighted, ones = change * block.weight, np.ones(len(change))
    descent = -(weighted * block.g).sum(axis=1)
    curvature = (weighted * change * block.h).sum(axis=1)
    shares = np.divide(descent, curvature, out=ones, where=curvature > 0).clip(0, 1)
    has_logits = isinstance(loss, BuiltinLoss) and loss.has_logits
    if not has_logits or (np.abs(change).max(axis=1) * shares).max() < _LONG_STEP:
        return shares

    # A confident logit has no curvature, so it would be sent from one end to the other.
    def is_too_far(shares: np.ndarray) -> np.ndarray:
        g = loss.derivatives(block.y, block.raw + shares[:, None] * change)[0]
        return (weighted * g).sum(axis=1) > 0

    if (step := shares * is_too_far(shares)).any():
        shares = shares - step / 2
        for part in 4, 8, 16:  # bisection
            shares += np.where(is_too_far(shares), -step, step) / part
    return shares
