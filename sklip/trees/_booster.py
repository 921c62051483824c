"""A forest whose trees add up to a prediction, and the rows that it learns from."""

from typing import Any, NamedTuple

import numpy as np

from sklip._common.tables import Table
from sklip._forest import Bins, Forest, Threads, TreeParams, stack_tables
from sklip.trees._losses import Objective
from sklip.trees._settings import Settings


class Rows(NamedTuple):
    """Encoded rows. `y` is class codes or columns; `weight` has one or as many."""

    X: Table
    y: np.ndarray
    weight: np.ndarray

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def nbytes(self) -> int:
        X = self.X
        features = X.nbytes if isinstance(X, np.ndarray) else 12 * X.nnz
        return features + self.y.nbytes + self.weight.nbytes

    def take(self, index: slice | np.ndarray) -> "Rows":
        return Rows(self.X[index], self.y[index], self.weight[index])

    def counted(self) -> np.ndarray:
        """Return the positions of the rows that have any weight."""
        if self.weight.min() > 0:
            return np.arange(self.size)
        return np.flatnonzero(self.weight.any(axis=1))

    def copied(self) -> "Rows":
        return Rows(self.X.copy(), np.array(self.y), np.array(self.weight))


def stack_rows(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    X, y, weight = zip(*parts, strict=True)
    if len(widths := {w.shape[1] for w in weight}) > 1:  # class_weight was set or unset
        weight = tuple(np.broadcast_to(w, (len(w), max(widths))) for w in weight)
    return Rows(stack_tables(list(X)), np.concatenate(y), np.concatenate(weight))


def block_size(clock: int, largest: int) -> int:
    """Return the length of the block that starts after `clock` rows.

    Trees change only between blocks. Their lengths depend on nothing but the rows seen,
    so the model is the same however the stream is cut into chunks.
    """
    return min(max(clock // 16, Settings.MIN_BLOCK), largest)


def _row_misfit(misfit: np.ndarray, unit: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return (misfit / unit[:, None]).sum(axis=0) * weight.mean(axis=0)


class Lesson(NamedTuple):
    """A block as the current trees see it. Arrays have a column for each row."""

    X: Table
    leaves: np.ndarray
    y: np.ndarray
    raw: np.ndarray
    g: np.ndarray
    h: np.ndarray
    weight: np.ndarray
    unit: np.ndarray

    def misfit(self, objective: Objective) -> np.ndarray:
        """Return how badly each row was predicted, times its weight."""
        misfit = objective.misfit(self.y, self.raw, self.g)
        return _row_misfit(misfit, self.unit, self.weight)


class Booster:
    """Output k is `base[k]` plus tree k of each member. All learn from the sum.

    Its misfit counts in `unit[k]`, so that no target drowns the others by its scale.
    """

    def __init__(self, forest: Forest, base: np.ndarray, unit: np.ndarray) -> None:
        self.forest, self.base, self.unit = forest, base, unit

    @classmethod
    def start(
        cls, settings: Settings, rows: Rows, bins: Bins, seed: int, params: TreeParams
    ) -> "Booster":
        """Return bare roots that predict the best constant for `rows`."""
        objective, subsets = settings.objective, settings.subsets(bins.n_features, seed)
        y = objective.targets(rows.y)
        base, unit = objective.start(y, rows.weight.T), np.ones(len(y))
        if settings.task == "regression" and len(y) > 1:
            unit = objective.misfit_of(base, y).mean(axis=1)
            unit[unit == 0] = 1.0
        return cls(Forest(bins, subsets, params, group_size=len(base)), base, unit)

    def base_misfit(self, rows: Rows, objective: Objective) -> float:
        """Return the mean misfit of the constants alone."""
        misfit = objective.misfit_of(self.base, objective.targets(rows.y))
        return float(_row_misfit(misfit, self.unit, rows.weight.T).mean())

    def respond(
        self, X: Table, threads: Threads
    ) -> tuple[Table, np.ndarray, np.ndarray]:
        """Return the ranked rows, their leaves and the raw outputs."""
        X = self.forest.bins.rank_categories(X)
        leaves = self.forest.route(X, threads)
        raw = self.forest.outputs(leaves, len(self.base), threads)
        raw += self.base[:, None]
        return X, leaves, raw

    def study(self, rows: Rows, objective: Objective, threads: Threads) -> Lesson:
        """Evaluate the loss on a block. This may raise, and changes nothing."""
        X, leaves, raw = self.respond(rows.X, threads)
        y, weight = objective.targets(rows.y), rows.weight.T.copy()
        g, h = objective.derivatives(y, raw)
        return Lesson(X, leaves, y, raw, g, h, weight, self.unit)

    def learn(self, lesson: Lesson, objective: Objective, threads: Threads) -> None:
        """Learn a block, and cut back the steps that it shows to be too long."""
        forest = self.forest
        may_overshoot = (
            forest.n_trees > len(self.base) or forest.params.learning_rate > 1
        )
        signal = lesson.g, lesson.h, lesson.weight
        moved = forest.learn(lesson.X, lesson.leaves, *signal, threads)
        if not len(moved) or not (may_overshoot or objective.may_flatten):
            return
        leaves = forest.descend(lesson.X, lesson.leaves, threads)
        step = forest.outputs(leaves, len(self.base), threads)
        step -= lesson.raw - self.base[:, None]
        shares = np.ones(len(moved))
        if may_overshoot:
            by_output = _joint_shares(lesson, step)
            shares = by_output[forest.stats["tree"][moved] % len(self.base)]
            step *= by_output[:, None]
        if objective.may_flatten:
            shares *= self._leaf_shares(lesson, step, objective)[moved]
        forest.move_leaves(moved, (shares - 1) * forest.stats["step"][moved])

    def _leaf_shares(
        self, lesson: Lesson, step: np.ndarray, objective: Objective
    ) -> np.ndarray:
        """Return, for each node, the curvature that its step assumed over what it met.

        Where a loss is flat, as log-cosh is far from the target, a Newton step lands
        further off than it began. For a quadratic loss every share is 1.
        """
        forest, weighted = self.forest, step * lesson.weight
        g = objective.derivatives(lesson.y, lesson.raw + step)[0]
        assumed, met = (
            np.bincount(
                lesson.leaves.ravel(),
                np.tile((weighted * slope).ravel(), forest.n_trees // len(step)),
                forest.n_nodes,
            )
            for slope in ((lesson.h + forest.params.l2) * step, g - lesson.g)
        )
        is_over = (met > assumed) & (assumed > 0)
        return np.divide(assumed, met, out=np.ones(len(met)), where=is_over)

    def state(self, *, histograms: bool = True) -> dict[str, Any]:
        forest = self.forest.state(histograms=histograms)
        return {"forest": forest, "base": self.base, "unit": self.unit}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Booster":
        base, unit = np.array(state["base"]), np.array(state["unit"])
        return cls(Forest.from_state(state["forest"]), base, unit)


def _joint_shares(lesson: Lesson, step: np.ndarray) -> np.ndarray:
    """Return the share of the members' joint step that lowers each output's loss most.

    Members that correct the same error at once would otherwise overshoot, and diverge.
    """
    weighted = step * lesson.weight
    descent = -(weighted * lesson.g).sum(axis=1)
    curvature = (weighted * step * lesson.h).sum(axis=1)
    shares = np.divide(descent, curvature, out=np.ones(len(step)), where=curvature > 0)
    return shares.clip(0, 1)
