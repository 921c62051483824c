"""A set of trees that grow from blocks of derivatives, within a memory limit."""

import functools
import math
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from sklip._common.tables import Table
from sklip._forest.accumulating import accumulate
from sklip._forest.binning import Bins
from sklip._forest.histograms import HistogramPool, cell_moves, cell_offsets
from sklip._forest.params import UNLIMITED, TreeParams
from sklip._forest.records import CHANGE, GG, NODE, STATS, is_leaf, table_parts
from sklip._forest.routing import add_values, route
from sklip._forest.splitting import apply_changes, propose
from sklip._forest.threads import SERIAL, Threads

_NODE_BYTES = NODE.itemsize + STATS.itemsize
# A leaf gives up its histogram only to one that is this many times as promising.
_INCUMBENCY = 2.0


@functools.lru_cache(maxsize=16)
def _t_quantiles(delta: float) -> np.ndarray:
    return np.append(ndtri(delta / 2), stdtrit(np.arange(1, 512), delta / 2))


class Forest:
    """Trees in flat arrays. A row of `subsets` marks the features of a group of trees.

    Methods take rows that went through `bins.rank_categories`, and arrays with one row
    for each tree or output and one column for each row of data.
    """

    def __init__(
        self,
        bins: Bins,
        subsets: np.ndarray,
        params: TreeParams,
        *,
        group_size: int = 1,
        second_order: bool = True,
    ) -> None:
        self.bins, self.params, self.subsets = (
            bins,
            params,
            np.packbits(subsets, axis=1),
        )
        self.n_trees = self.n_nodes = len(subsets) * group_size
        self.clock = self.next_review = 0
        self.nodes = np.zeros(self.n_trees, dtype=NODE)
        self.nodes["child"], self.nodes["threshold"] = np.arange(self.n_trees), np.inf
        self.stats = np.zeros(self.n_trees, dtype=STATS)
        self.stats["tree"], self.stats["slot"] = np.arange(self.n_trees), -1
        self.stats["due"] = params.grace_period
        self.n_leaves = np.ones(self.n_trees, dtype=np.int64)
        self.gains = np.zeros(bins.n_features)
        self.offsets, width = cell_offsets(bins, self.subsets)
        self.pool = HistogramPool(width, 6 if second_order else 3)
        self._equip(np.arange(self.n_trees))

    @property
    def nbytes(self) -> int:
        return self._fixed_bytes() + self.pool.nbytes

    def shortage(self, max_bytes: float) -> str | None:
        """Return a message if `max_bytes` cannot hold a single histogram."""
        needed = 0 if self.pool.n_used else self._fixed_bytes() + self.pool.slot_bytes
        if needed <= max_bytes:
            return None
        # Rounded up, or each chunk of a stream would bring a new warning.
        power = 2.0 ** math.ceil(math.log2(needed / 1e6))
        return (
            f"No leaf can split: the trees and one histogram need up to {power:.3g} "
            f"MB, and max_memory_mb leaves them {max_bytes / 1e6:.3g} MB. "
            "Raise it, or lower max_features or max_bins."
        )

    def route(self, X: Table, threads: Threads = SERIAL) -> np.ndarray:
        """Return the leaf of each row in each tree, of shape (n_trees, n_rows)."""
        leaves = np.empty((self.n_trees, X.shape[0]), np.uint32)
        return self.descend(X, leaves, threads, resume=False)

    def descend(
        self, X: Table, leaves: np.ndarray, threads: Threads, *, resume: bool = True
    ) -> np.ndarray:
        """Move rows, in place, from `leaves` that have since split to the new ones."""
        given = self.nodes, *table_parts(X)
        threads.map(lambda a, b: route(*given, a, b, leaves, resume), *leaves.shape)
        return leaves

    def outputs(
        self, leaves: np.ndarray, n_outputs: int, threads: Threads = SERIAL
    ) -> np.ndarray:
        """Return, in row k, the sum of the trees numbered k modulo `n_outputs`."""
        outputs = np.zeros((n_outputs, leaves.shape[1]))
        add = functools.partial(add_values, self.nodes, leaves, outputs)
        threads.map(add, leaves.shape[1], self.n_trees // 16)  # A sum is light work.
        return outputs

    def learn(
        self,
        X: Table,
        leaves: np.ndarray,
        g: np.ndarray,
        h: np.ndarray | None = None,
        weight: np.ndarray | None = None,
        threads: Threads = SERIAL,
    ) -> np.ndarray:
        """Gather a block, test the leaves that are due, and return those that moved.

        `g`, `h` and `weight` are finite C-ordered float64; tree t reads their row t
        modulo their height. The weights multiply `g` and `h`.
        """
        bins, n_rows = self.bins, X.shape[0]
        if not bins.sparse and not isinstance(X, np.ndarray):
            X = X.toarray()
        h = np.zeros((1, n_rows)) if h is None else h
        weight = np.ones((1, n_rows)) if weight is None else weight
        _, columns, row_start = table_parts(X)
        rows = bins.codes(X), bins.position[columns], row_start
        layout = bins.features, bins.skipped, self.offsets
        signal = leaves, g, h, weight, self.params.min_gradient, self.clock
        given: tuple[Any, ...] = *rows, *layout, *signal
        self.clock += n_rows

        def gather_and_test(first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            arguments: Any = self.stats, self.pool.array, *given, first, stop
            return self._test(accumulate(*arguments))

        proposals = threads.map(gather_and_test, self.n_trees, n_rows)
        if len(proposals) == 1:
            moved = self._apply(*proposals[0])
        else:
            moved = self._apply(*map(np.concatenate, zip(*proposals, strict=True)))
        if self.clock >= self.next_review:
            self.review()
        return moved

    def move_leaves(self, leaves: np.ndarray, steps: np.ndarray) -> None:
        """Add `steps` to the values of distinct `leaves`."""
        self.nodes["value"][leaves] += steps

    def split_roots(
        self, tests: np.ndarray, values: np.ndarray, first_tests: np.ndarray
    ) -> None:
        """Start tree `tests["node"][k]` with that CHANGE's binary test and two values.

        Its two leaves are first tested after `first_tests[k]` rows.
        """
        tests["n_children"], first = 2, self.n_nodes
        self._apply(tests, np.stack([values, np.zeros_like(values)], axis=-1))
        self.stats["due"][first : self.n_nodes] = np.repeat(first_tests, 2)[
            : self.n_nodes - first
        ]

    def rebin(self, bins: Bins) -> None:
        """Move to `bins`, from `self.bins.refreshed`, and keep the statistics."""
        offsets, width = cell_offsets(bins, self.subsets)
        old_width = self.pool.array.shape[1]
        width = max(width, old_width)
        moves = cell_moves(self.bins, self.offsets, bins, offsets, old_width)
        self.bins, self.offsets = bins, offsets
        limit = self._slot_limit(8 * width * self.pool.array.shape[2])
        holders = self._keep_best(limit)
        stats = self.stats[self._repack(holders)]
        groups = stats["tree"] // (self.n_trees // len(offsets))
        self.pool.widen(width, moves, np.where(stats["count"] > 0, groups, -1), limit)

    def set_params(self, params: TreeParams) -> None:
        """Grow by `params` from now on, and free at once any memory beyond them."""
        old, self.params = self.params, params
        if params.max_bytes < old.max_bytes:
            self.review()
        if params != old:
            self.next_review = 0

    def review(self) -> None:
        """Give the histograms that memory allows to the most promising leaves."""
        self.next_review = self.clock + max(1000, 2 * self.n_nodes)
        limit = self._slot_limit(self.pool.slot_bytes)
        if (
            self.params.max_depth == self.params.max_leaves == UNLIMITED
            and len(self.pool.array) <= limit
            and self.pool.n_used == self.n_leaves.sum()
        ):
            return  # Every leaf has one, and may keep it.
        best = self._keep_best(limit)
        slots = self.stats["slot"][best]
        if self.pool.n_touched > limit:
            self._repack(best)
        self.pool.shrink(limit)
        self.clear(best[slots < 0])
        self._equip(best[slots < 0])

    def clear(self, leaves: np.ndarray) -> None:
        """Make `leaves` forget the rows that they have gathered."""
        stats = self.stats
        stats["heat"][leaves] += stats["sums"][leaves, GG]
        stats["sums"][leaves] = stats["count"][leaves] = 0
        stats["due"][leaves], stats["since"][leaves] = (
            self.params.grace_period,
            self.clock,
        )

    def drop_histograms(self) -> None:
        """Free every histogram. If learning goes on, leaves gather theirs afresh."""
        self._repack(self._keep_best(0))
        self.pool.shrink(0)
        self.next_review = 0

    def state(self, *, histograms: bool = True) -> dict[str, Any]:
        """Return a copy as plain data, for `from_state`."""
        stats = self.stats[: self.n_nodes].copy()
        if not histograms:
            stats["slot"] = -1
        filled = (stats["slot"] >= 0) & (stats["count"] > 0)
        return {
            "bins": self.bins.state(),
            "rule": asdict(self.params),
            "subsets": self.subsets,
            "nodes": self.nodes[: self.n_nodes].copy(),
            "stats": stats,
            "histograms": self.pool.array[stats["slot"][filled]],
            "n_leaves": self.n_leaves.copy(),
            "gains": self.gains.copy(),
            "clock": self.clock,
            "next_review": self.next_review if histograms else 0,
            "node_capacity": len(self.nodes),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Forest":
        self = cls.__new__(cls)
        self.bins, self.params = (
            Bins.from_state(state["bins"]),
            TreeParams(**state["rule"]),
        )
        self.subsets, self.gains = np.array(state["subsets"]), np.array(state["gains"])
        self.n_leaves = np.array(state["n_leaves"])
        self.n_trees, self.n_nodes = len(self.n_leaves), len(state["nodes"])
        self.clock, self.next_review = state["clock"], state["next_review"]
        self.nodes = _grown(state["nodes"], NODE, state["node_capacity"])
        self.stats = _grown(state["stats"], STATS, state["node_capacity"])
        self.offsets = cell_offsets(self.bins, self.subsets)[0]
        self.pool = HistogramPool(*state["histograms"].shape[1:])
        holders = np.flatnonzero(state["stats"]["slot"] >= 0)
        slots = np.array(self.pool.take(len(holders), len(holders)), dtype=np.intp)
        self.stats["slot"][holders] = slots
        self.pool.array[slots[self.stats["count"][holders] > 0]] = state["histograms"]
        return self

    def _test(self, due: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bins, params = self.bins, self.params
        changes = np.zeros(len(due), dtype=CHANGE)
        steps = np.empty((len(due), 256 if params.multiway else 2, 2))
        n = len(due) and propose(
            due,
            self.stats,
            self.pool.array,
            bins.features,
            bins.start,
            bins.upper,
            bins.skipped,
            bins.is_categorical,
            self.offsets,
            self.n_trees // len(self.offsets),
            params.record,
            _t_quantiles(params.delta),
            self.clock,
            changes,
            steps,
        )
        return changes[:n], steps[:n]

    def _apply(self, changes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if not len(changes):
            return changes["node"]
        first, freed = self.n_nodes, np.empty(len(changes), dtype=np.int32)
        self._reserve(first + int(changes["n_children"].sum()))
        self.n_nodes, n_freed = apply_changes(
            changes,
            steps,
            self.nodes,
            self.stats,
            first,
            self.n_leaves,
            self.gains,
            self.params.max_leaves,
            self.params.grace_period,
            self.clock,
            freed,
        )
        self.pool.free += freed[:n_freed].tolist()
        children = np.arange(first, self.n_nodes)
        self._equip(children)
        return np.concatenate([changes["node"][changes["n_children"] == 1], children])

    def _reserve(self, n_nodes: int) -> None:
        """Make room for nodes, which may take up to half of the memory."""
        if n_nodes <= len(self.nodes):
            return
        wanted = max(n_nodes, 3 * len(self.nodes) // 2, 256)
        size = int(min(wanted, self.params.max_bytes / (2 * _NODE_BYTES)))
        if size > len(self.nodes):
            self.nodes = _grown(self.nodes, NODE, size)
            self.stats = _grown(self.stats, STATS, size)
            self.next_review = 0  # The histograms have less room now.

    def _fixed_bytes(self) -> int:
        tables = self.subsets.nbytes + self.offsets.nbytes + self.gains.nbytes
        return len(self.nodes) * _NODE_BYTES + self.bins.nbytes + tables

    def _slot_limit(self, slot_bytes: int) -> int:
        room = (self.params.max_bytes - self._fixed_bytes()) / slot_bytes
        return int(min(max(room, 0), UNLIMITED))

    def _may_split(self, leaves: np.ndarray) -> np.ndarray:
        """Return those of `leaves` that the limits on size still allow to split."""
        if self.params.max_depth < UNLIMITED:
            leaves = leaves[self.stats["depth"][leaves] < self.params.max_depth]
        if self.params.max_leaves < UNLIMITED:
            sizes = self.n_leaves[self.stats["tree"][leaves]]
            leaves = leaves[sizes < self.params.max_leaves]
        return leaves

    def _equip(self, leaves: np.ndarray) -> None:
        """Give histograms to empty `leaves`, as far as memory goes."""
        leaves = self._may_split(leaves)
        slots = self.pool.take(len(leaves), self._slot_limit(self.pool.slot_bytes))
        self.stats["slot"][leaves[: len(slots)]] = slots

    def _keep_best(self, limit: int) -> np.ndarray:
        """Return the `limit` most promising leaves, and free the others' histograms.

        The promise of a leaf is its sum of g^2 for each row of the stream, to which
        the loss that a split can save is proportional.
        """
        stats = self.stats[: self.n_nodes]
        best = self._may_split(np.flatnonzero(is_leaf(self.nodes[: self.n_nodes])))
        if len(best) > limit:
            heat = stats["heat"][best] + stats["sums"][best, GG]
            promise = heat / (self.clock - stats["heat_since"][best] + 1)
            promise[stats["slot"][best] >= 0] *= _INCUMBENCY
            best = best[np.argsort(-promise, kind="stable")[:limit]]
        losers = stats["slot"] >= 0
        losers[best] = False
        self.pool.free += stats["slot"][losers].tolist()
        stats["slot"][losers] = -1
        return best

    def _repack(self, leaves: np.ndarray) -> np.ndarray:
        """Shrink the pool to the histograms of `leaves`; return each slot's leaf."""
        slot = self.stats["slot"]
        holders = leaves[slot[leaves] >= 0]
        holders = holders[np.argsort(slot[holders])]
        self.pool.repack(slot[holders])
        slot[holders] = np.arange(len(holders))
        return holders

    # Only `layer.py` uses these two names, and `Rule`. Delete them once it does not.
    rule, set_rule = property(lambda self: self.params), set_params


Rule = TreeParams


def _grown(records: np.ndarray, dtype: np.dtype, size: int) -> np.ndarray:
    grown = np.zeros(size, dtype=dtype)
    grown[: len(records)] = records
    return grown
