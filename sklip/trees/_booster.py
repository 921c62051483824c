"""A forest whose trees add up to a prediction."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklip._common.formats import Axes, State, check_axes, load_fields, save_fields
from sklip._common.tables import Table
from sklip._forest import Bins, Forest, Threads, TreeParams
from sklip.trees._losses import Objective
from sklip.trees._samples import Samples
from sklip.trees._settings import Settings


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
    """

    forest: Forest
    baseline: np.ndarray
    error_scale: np.ndarray

    @classmethod
    def start(
        cls, settings: Settings, rows: Samples, bins: Bins, params: TreeParams
    ) -> "Booster":
        """Return bare roots that predict the best constant for `rows`."""
        objective, y = settings.objective, settings.objective.targets(rows.y)
        baseline, scale = objective.start(y, rows.weight.T), np.ones(len(y))
        if settings.task == "regression" and len(y) > 1:
            scale = objective.constant_error(baseline, y).mean(axis=1)
            scale[scale == 0] = 1.0
        forest = Forest(bins, settings.subsets(), params, group_size=len(baseline))
        return cls(forest, baseline, scale)

    def raw_predict(
        self, X: Table, threads: Threads
    ) -> tuple[Table, np.ndarray, np.ndarray]:
        """Return the ranked rows, their leaves and the raw outputs."""
        X = self.forest.bins.rank_categories(X)
        leaves = self.forest.route(X, threads)
        raw = self.forest.outputs(leaves, len(self.baseline), threads)
        raw += self.baseline[:, None]
        return X, leaves, raw

    def evaluate(self, rows: Samples, loss: Objective, threads: Threads) -> Evaluation:
        """Evaluate the loss on a block. This may raise, and changes nothing."""
        X, leaves, raw = self.raw_predict(rows.X, threads)
        y, weight = loss.targets(rows.y), rows.weight.T.copy()
        return Evaluation(X, leaves, y, raw, *loss.derivatives(y, raw), weight)

    def errors(self, block: Evaluation, loss: Objective) -> np.ndarray:
        """Return how badly each row was predicted, times its weight."""
        return self._by_row(loss.error(block.y, block.raw, block.g), block.weight)

    def baseline_error(self, rows: Samples, loss: Objective) -> float:
        """Return the mean error of the constants alone."""
        errors = loss.constant_error(self.baseline, loss.targets(rows.y))
        return float(self._by_row(errors, rows.weight.T).mean())

    def _by_row(self, errors: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return (errors / self.error_scale[:, None]).sum(axis=0) * weight.mean(axis=0)

    def learn(self, rows: Samples, loss: Objective, threads: Threads) -> Evaluation:
        """Learn a block, and return how it was predicted before that.

        Steps that the block shows to be too long are cut back.
        """
        forest, n_outputs = self.forest, len(self.baseline)
        X, leaves, _, raw, g, h, weight = block = self.evaluate(rows, loss, threads)
        moved, steps = forest.learn(X, leaves, g, h, weight, threads)
        may_overshoot = forest.n_trees > n_outputs or forest.params.learning_rate > 1
        if not len(moved) or not (may_overshoot or loss.may_flatten):
            return block
        change = forest.outputs(forest.route(X, threads, leaves), n_outputs, threads)
        change -= raw - self.baseline[:, None]
        shares = np.ones(len(moved))
        if may_overshoot:
            by_output = _line_search(block, change)
            shares = by_output[forest.stats["tree"][moved] % n_outputs]
            change *= by_output[:, None]
        if loss.may_flatten:
            shares *= self._leaf_shares(block, change, loss)[moved]
        forest.move_leaves(moved, (shares - 1) * steps)
        return block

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

    def state(self) -> State:
        return save_fields(self) | {"forest": self.forest.state()}

    @classmethod
    def from_state(cls, state: State, settings: Settings) -> "Booster":
        self = load_fields(cls, state | {"forest": Forest.from_state(state["forest"])})
        axes: Axes = dict.fromkeys(["baseline", "error_scale"], ("outputs",))
        check_axes(self, axes, outputs=settings.n_outputs)
        return self


def _line_search(block: Evaluation, change: np.ndarray) -> np.ndarray:
    """Return the share of the members' joint step that lowers each output's loss most.

    Members that correct the same error at once would otherwise overshoot, and diverge.
    """
    weighted, ones = change * block.weight, np.ones(len(change))
    descent = -(weighted * block.g).sum(axis=1)
    curvature = (weighted * change * block.h).sum(axis=1)
    return np.divide(descent, curvature, out=ones, where=curvature > 0).clip(0, 1)
