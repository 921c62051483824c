"""The trees of a network's layer, which learn from one minibatch at a time."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklip._base.arrays import to_dense
from sklip._base.jit import jit
from sklip._base.plain import damaged
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.params import TreeParams, deal_features
from sklip._sgt.forest.records import CHANGE, SUBSET, THRESHOLD
from sklip._sgt.forest.sharpening import HardRows
from sklip._sgt.forest.threads import SERIAL, Threads

_FIRST_VALUE = 0.1
_MIN_LEAF_ROWS = 10
# A dense layer can tell this many categories apart from one number.
_FEW_CATEGORIES = 4
_PUBLISHED_L2 = 0.1
# A split moves a child by this many times its mean normalised gradient.
_SPLIT_STEP = 0.3
# A smaller batch takes a smaller step, since its gradient is mostly noise.
_FULL_BATCH = 128
# The scale of the gradient is an average over about this many rows.
_SCALE_ROWS = 5000
# Bins are checked against at most this many recent rows, and values.
_RECENT_ROWS, _RECENT_VALUES = 4096, 2**20
_CATEGORY_ROWS = 512  # between two looks for categories that lack a bin
# Bins come from a sample of this many values, or of this many rows if that is more.
_SAMPLE_VALUES, _SAMPLE_ROWS = 2**19, 256


@dataclass(frozen=True)
class Growth:
    """How the trees of a layer learn."""

    learning_rate: float
    max_leaves: int
    grace_period: int
    delta: float
    max_bytes: float
    second_order: bool = False
    horizon: float = math.inf  # the rows of a data set that is passed over many times
    stride: int = 1  # one batch in this many goes into the histograms
    skips_zeros: bool = False  # whether they leave out rows that have no gradient

    def tree_params(self) -> TreeParams:
        return TreeParams(
            delta=self.delta,
            grace_period=self.grace_period,
            l2=_PUBLISHED_L2 if self.second_order else 1 / _SPLIT_STEP,
            split_cost=0.0,
            min_leaf_weight=_MIN_LEAF_ROWS,
            horizon=self.horizon,
            max_leaves=self.max_leaves,
            max_bytes=self.max_bytes,
        )


class Routed(NamedTuple):
    """A batch on its way from the forward pass to the backward pass."""

    rows: np.ndarray
    ranked: np.ndarray
    leaves: np.ndarray
    n_nodes: int


@dataclass(eq=False)
class LayerForest:
    """A forest with one output for each tree.

    Rows are C-ordered float64, with a code for each category and NaN where missing.
    Outputs and derivatives have one row for each tree.
    """

    forest: Forest
    middle: np.ndarray  # the mean bin of each listed feature
    hard_rows: HardRows = field(default_factory=HardRows)
    recent: list[np.ndarray] = field(default_factory=list)
    n_batches: int = 0
    n_rows: int = 0
    square_sum: float = 0.0
    square_count: float = 0.0

    @classmethod
    def start(
        cls,
        X: np.ndarray,
        growth: Growth,
        *,
        n_trees: int,
        n_tree_features: int,
        categorical: list[int],
        max_bins: int,
        seed: int,
    ) -> "LayerForest":
        """Return trees of one random split each, with bins from the rows `X`."""
        rng = np.random.default_rng(seed)
        subsets = deal_features(n_trees, X.shape[1], n_tree_features, rng)
        bins, params = Bins.fit(X, categorical, max_bins), growth.tree_params()
        forest = Forest.start(bins, subsets, params, second_order=growth.second_order)
        self = cls(forest, _middle_bins(bins, X))
        self._split_at_random(subsets, rng)
        return self

    def retype(self, categorical: list[int]) -> None:
        """Change the kind of columns that have had no value so far."""
        self.forest.bins = self.forest.bins.retyped(categorical)

    def route(self, X: np.ndarray, threads: Threads = SERIAL) -> Routed:
        ranked = self.forest.bins.rank_categories(X)
        leaves = self.forest.route(ranked, threads)
        return Routed(X, ranked, leaves, self.forest.n_nodes)

    def outputs(self, batch: Routed) -> np.ndarray:
        return self.forest.outputs(batch.leaves, self.forest.n_trees)

    def ranks(self, X: np.ndarray) -> np.ndarray:
        """Return each value's centred quantile; 0 if missing or of many categories."""
        bins, ranks = self.forest.bins, np.zeros(X.shape, dtype=np.float32)
        numeric = ~bins.is_categorical | (bins.n_bins <= _FEW_CATEGORIES)
        parts = bins.features[numeric], bins.n_bins[numeric], self.middle[numeric]
        _centred_ranks(bins.codes(X).reshape(X.shape), *parts, ranks)
        return ranks

    def learn(
        self,
        batch: Routed,
        g: np.ndarray,
        h: np.ndarray | None,
        growth: Growth,
        threads: Threads = SERIAL,
    ) -> None:
        """Step the leaves and grow the trees, by the derivatives of each row's loss.

        `growth` may differ from that at the start, except in `second_order`.
        """
        forest, n_rows = self.forest, g.shape[1]
        forest.set_params(growth.tree_params())
        if (scale := self._gradient_scale(g)) == 0:
            return
        if batch.n_nodes != forest.n_nodes:  # Another batch has split leaves since.
            batch = self.route(batch.rows)
        if rate := growth.learning_rate:
            rate *= math.sqrt(n_rows) / (scale * max(n_rows, _FULL_BATCH))
            forest.move_leaves(*_leaf_steps(forest.n_nodes, batch.leaves, g, rate))
        may_split = forest.n_leaves.min() < growth.max_leaves
        if (may_split or not rate) and self.n_batches % growth.stride == 0:
            g = g if growth.second_order else g / scale
            weight = (g != 0).astype(np.float64) if growth.skips_zeros else None
            forest.update(batch.ranked, batch.leaves, g, h, weight, threads)
            block = batch.ranked, g, np.ones((1, n_rows))
            forest.rebin(self.hard_rows.sharpened(forest.bins, *block))
        self.n_batches += 1
        self.n_rows += n_rows
        if math.isinf(growth.horizon):
            self._refresh_bins(batch.rows)

    def compacted(self) -> "LayerForest":
        return replace(self, recent=self.recent and [np.concatenate(self.recent)])

    def check_loaded(self) -> None:
        if len(self.middle) != len(self.forest.bins.features):
            raise damaged("LayerForest", "its bins are incomplete")

    def _gradient_scale(self, g: np.ndarray) -> float:
        """Return the running root mean square of `g`, or 0 if `g` is not finite."""
        squares = float(np.vdot(g, g))
        if not math.isfinite(squares):
            return 0.0
        kept = math.exp(-g.shape[1] / _SCALE_ROWS)
        self.square_sum = kept * self.square_sum + squares
        self.square_count = kept * self.square_count + g.size
        return math.sqrt(self.square_sum / self.square_count)

    def _refresh_bins(self, X: np.ndarray) -> None:
        """Check the bins whenever the rows seen have doubled, and then at intervals.

        Many rows of categories without a bin bring the check forward.
        """
        self.recent.append(X.copy())
        old, n_recent = self.forest.bins, sum(map(len, self.recent))
        limit = min(_RECENT_ROWS, _RECENT_VALUES // X.shape[1])
        is_due = n_recent >= min(self.n_rows - n_recent, limit)
        if not (is_due or (old.categories and n_recent % _CATEGORY_ROWS < len(X))):
            return
        X = np.concatenate(self.recent)
        if not (lacks_bins := old.lack_categories(X)) and not is_due:
            return
        self.recent = []
        if self.forest.rebin(old.refreshed(X)):
            self.middle = _middle_bins(self.forest.bins, X)
            if lacks_bins:
                self._scatter_categories(old)

    def _scatter_categories(self, old: Bins) -> None:
        """Send the categories that had no bin in `old` to random sides of the splits.

        They would all share one leaf of each tree, and a full tree cannot part them.
        """
        forest, rng = self.forest, np.random.default_rng(self.n_rows)
        nodes = forest.nodes[: forest.n_nodes]
        for feature, codes in forest.bins.categories.items():
            is_own = (nodes["kind"] == SUBSET) & (nodes["feature"] == feature)
            splits, is_new = np.flatnonzero(is_own), np.zeros(256, dtype=bool)
            is_new[: len(codes)] = ~np.isin(codes, old.categories[feature])
            sides = rng.integers(256, size=(len(splits), 32), dtype=np.uint8)
            nodes["members"][splits] |= sides & np.packbits(is_new, bitorder="little")

    def _split_at_random(self, subsets: np.ndarray, rng: np.random.Generator) -> None:
        """Give each tree two random leaves, since equal outputs may get no gradient."""
        forest, bins = self.forest, self.forest.bins
        values = rng.uniform(-_FIRST_VALUE, _FIRST_VALUE, (forest.n_trees, 3))
        usable = subsets[:, bins.features] & (bins.n_bins > 1)
        trees = np.flatnonzero(usable.any(axis=1))
        tests = np.zeros(len(trees), dtype=CHANGE)
        for test, tree in zip(tests, trees, strict=True):
            j = rng.choice(np.flatnonzero(usable[tree]))
            n_bins = bins.n_bins[j]
            last_left = int((n_bins - 1) * rng.uniform(0.25, 0.75))
            test["node"], side = tree, np.arange(last_left + 1)
            if bins.is_categorical[j]:
                side = rng.choice(n_bins, len(side), replace=False)
            set_test(test, bins, j, side)
        forest.move_leaves(np.arange(forest.n_trees), values[:, 0])
        # Staggered, or all trees would split on the same error at the same moment.
        waits = forest.params.grace_period * rng.uniform(1, 2, len(trees))
        steps = values[trees, 1:] - values[trees, :1]
        forest.split_roots(tests, steps, waits.astype(np.int64))


def set_test(test: np.void, bins: Bins, j: int, side: np.ndarray) -> None:
    """Let a CHANGE part the bins `side` of listed feature j from its other bins."""
    test["feature"] = bins.features[j]
    if bins.is_categorical[j]:
        members = np.packbits(np.isin(np.arange(256), side), bitorder="little")
        test["kind"], test["members"] = SUBSET, members
    else:
        test["kind"] = THRESHOLD
        test["threshold"] = bins.upper[bins.start[j] + side[-1]]


def sample_for_bins(X: Any, rng: np.random.Generator) -> np.ndarray:
    """Return a dense sample of encoded rows, in which all columns of `X` that vary do.

    A wide table gets few rows. They miss its rare features, which would get no bins.
    """
    size = max(_SAMPLE_VALUES // X.shape[1], _SAMPLE_ROWS)
    sample = to_dense(X[rng.permutation(X.shape[0])[:size]])
    if len(sample) == X.shape[0]:
        return sample
    flat = ~(np.fmin.reduce(sample) < np.fmax.reduce(sample))
    if flat.any():
        sample[:2, flat] = _ranges(X)[:, flat]
    return sample


def _ranges(X: Any) -> np.ndarray:
    """Return the least and the greatest value of each column, ignoring NaN."""
    if not sparse.issparse(X):
        return np.array([np.fmin.reduce(X), np.fmax.reduce(X)])
    has_zero = np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]
    ranges = np.tile(np.where(has_zero, 0.0, np.nan), (2, 1))
    np.fmin.at(ranges[0], X.indices, X.data)
    np.fmax.at(ranges[1], X.indices, X.data)
    return ranges


def _middle_bins(bins: Bins, X: np.ndarray) -> np.ndarray:
    """Return the mean bin of each listed feature over the rows that have a value."""
    codes = bins.codes(X).reshape(X.shape)[:, bins.features]
    known = codes < bins.n_bins
    return (codes * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)


@jit
def _leaf_steps(
    n_nodes: int, leaves: np.ndarray, g: np.ndarray, rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leaves reached, and -`rate` G / sqrt(n + 1) for n rows of gradient G.

    G / sqrt(n) has the same noise in a small leaf as in a large one, so that all leaves
    learn at one rate, as they would under an adaptive optimiser.
    """
    sums = np.zeros((n_nodes, 2))
    for tree in range(len(leaves)):
        at, own = leaves[tree], g[tree]
        for i in range(len(at)):
            sums[at[i], 0] += 1.0
            sums[at[i], 1] += own[i]
    reached = np.flatnonzero(sums[:, 0])
    return reached, -(rate * sums[reached, 1] / np.sqrt(sums[reached, 0] + 1.0))


@jit
def _centred_ranks(
    codes: np.ndarray,
    columns: np.ndarray,
    n_bins: np.ndarray,
    middle: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Write (bin - `middle`) / `n_bins` for `columns`, unless the value is missing."""
    for i in range(len(codes)):
        for k in range(len(columns)):
            code = codes[i, columns[k]]
            if code < n_bins[k]:
                ranks[i, columns[k]] = (code - middle[k]) / n_bins[k]
