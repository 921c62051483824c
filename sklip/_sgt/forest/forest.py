"""A set of trees that grow from blocks of derivatives, within a memory limit."""

import copy
import functools
import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.lib.recfunctions import repack_fields
from scipy.special import ndtri, stdtrit

from sklip._base.plain import damaged, load_records
from sklip._input.tables import Table
from sklip._sgt.forest import records
from sklip._sgt.forest.accumulating import accumulate
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.growing import apply_changes, forget_categories, total_weights
from sklip._sgt.forest.histograms import HistogramPool, cell_moves, first_cells
from sklip._sgt.forest.params import UNLIMITED, TreeParams
from sklip._sgt.forest.records import CHANGE, CHILD, GG, NODE, STATS, WEIGHT, Layout
from sklip._sgt.forest.routing import add_values, route
from sklip._sgt.forest.splitting import propose
from sklip._sgt.forest.threads import SERIAL, Threads

# A leaf gives up its histogram only to one that is this many times as promising.
_INCUMBENCY = 2.0
_NONE, _NO_MOVES = np.zeros(0), (np.zeros(0, np.intp), np.zeros(0))


@functools.lru_cache(maxsize=16)
def _t_quantiles(delta: float) -> np.ndarray:
    return np.append(ndtri(delta / 2), stdtrit(np.arange(1, 512), delta / 2))


@dataclass(eq=False, repr=False)
class Forest:
    """Trees in flat arrays. A row of `subsets` marks the features of a group of trees.

    Methods take rows that went through `bins.rank_categories`, and arrays with one row
    for each tree or output and one column for each row of data. The `clock` counts the
    rows that have been learned.

    The fields are given as `compacted` leaves them. The arrays of nodes are then padded
    to `node_capacity`, and the `histograms` of the leaves with rows move to the `pool`.
    """

    bins: Bins
    params: TreeParams
    subsets: np.ndarray
    nodes: Annotated[np.ndarray, NODE, "nodes"]
    stats: Annotated[np.ndarray, STATS, "nodes"]
    offsets: Annotated[np.ndarray, "nodes"]
    histograms: np.ndarray
    n_leaves: np.ndarray
    gains: np.ndarray
    clock: int = 0
    next_review: int = 0
    node_capacity: int = 0

    def __post_init__(self) -> None:
        self.n_trees, self.n_nodes = len(self.n_leaves), len(self.nodes)
        n_features, (n_groups, n_bytes) = self.bins.n_features, self.subsets.shape
        if not (n_groups and n_features == len(self.gains) <= 8 * n_bytes):
            raise damaged("Forest", "its features are incomplete")
        self.first_cells, width = first_cells(self.bins, self.subsets)
        slots, has_rows = self.stats["slot"], self.stats["count"] > 0
        filled = np.flatnonzero((slots >= 0) & has_rows)
        empty = np.flatnonzero((slots >= 0) & ~has_rows)
        n_saved, n_cells, n_sums = self.histograms.shape
        if n_saved != len(filled) or n_cells < width or n_sums not in (3, 6):
            raise damaged("Forest", "its histograms are incomplete")
        self.pool = HistogramPool(vars(self).pop("histograms"))
        slots[filled] = np.arange(n_saved)
        slots[empty] = self.pool.take(len(empty), n_saved + len(empty))
        self._resize(max(self.node_capacity, self.n_nodes))

    @classmethod
    def start(
        cls,
        bins: Bins,
        subsets: np.ndarray,
        params: TreeParams,
        *,
        group_size: int = 1,
        second_order: bool = True,
    ) -> "Forest":
        """Return bare roots: `group_size` of them for each row of `subsets`."""
        n_trees, subsets = len(subsets) * group_size, np.packbits(subsets, axis=1)
        self = cls(
            bins,
            params,
            subsets,
            *records.bare_roots(n_trees, params.grace_period),
            np.zeros((n_trees, 0)),
            np.zeros((0, first_cells(bins, subsets)[1], 6 if second_order else 3)),
            np.ones(n_trees, dtype=np.int64),
            np.zeros(bins.n_features),
        )
        self._give_histograms(np.arange(n_trees))
        return self

    @property
    def group_size(self) -> int:
        return self.n_trees // len(self.subsets)

    @property
    def nbytes(self) -> int:
        return self._fixed_bytes() + self.pool.nbytes

    @property
    def importances(self) -> np.ndarray:
        """Each feature's share of the loss that splits have saved."""
        return self.gains / (self.gains.sum() or 1.0)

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

    def route(
        self, X: Table, threads: Threads = SERIAL, leaves: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the leaf of each row in each tree, of shape (n_trees, n_rows).

        Given their earlier `leaves`, rows move on from those, in place.
        """
        rows, resume = records.table_parts(X), leaves is not None
        if leaves is None:
            leaves = np.empty((self.n_trees, X.shape[0]), np.uint32)
        task = functools.partial(route, self.nodes, *rows, leaves, resume)
        threads.map(task, *leaves.shape)
        return leaves

    def outputs(
        self,
        leaves: np.ndarray,
        n_outputs: int,
        threads: Threads = SERIAL,
        constants: np.ndarray = _NONE,
    ) -> np.ndarray:
        """Return, in row k, a constant and the trees numbered k modulo `n_outputs`."""
        outputs = np.zeros((n_outputs, leaves.shape[1]))
        add = functools.partial(add_values, self.nodes, leaves, constants, outputs)
        threads.map(add, leaves.shape[1], self.n_trees // 16)  # A sum is light work.
        return outputs

    def update(
        self,
        X: Table,
        leaves: np.ndarray,
        g: np.ndarray,
        h: np.ndarray | None = None,
        weight: np.ndarray | None = None,
        threads: Threads = SERIAL,
        noise: np.ndarray = _NONE,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gather a block and test the leaves due; return those moved, and their steps.

        `g`, `h` and `weight` are finite C-ordered float64; tree t reads their row t
        modulo their height. The weights multiply `g` and `h`.

        A caller that keeps running means in the leaves gives `noise`, each output's
        long-run sum of g^2 over that of the weights. A change then leaves the mean of a
        leaf as it is, unless that has fallen far behind.
        """
        bins, n_rows, clock = self.bins, X.shape[0], self.clock
        if not bins.sparse and not isinstance(X, np.ndarray):
            X = X.toarray()
        h = np.zeros((1, n_rows)) if h is None else h
        weight = np.ones((1, n_rows)) if weight is None else weight
        layout = (*bins.arrays, self.first_cells)
        block = bins.binned(X), leaves, (g, h, weight), self.params.min_gradient, clock
        self.clock += n_rows

        def gather_and_test(first: int, stop: int) -> tuple[np.ndarray, ...]:
            due = accumulate(self.stats, self.pool.array, layout, *block, first, stop)
            return self._test(due, layout, noise)

        parts = threads.map(gather_and_test, self.n_trees, n_rows)
        if len(parts) > 1:
            parts = [tuple(map(np.concatenate, zip(*parts, strict=True)))]
        moved = self.apply(*parts[0])
        if self.clock >= self.next_review:
            self.review_histograms()
        return moved

    def move_leaves(self, leaves: np.ndarray, steps: np.ndarray) -> None:
        """Add `steps` to the values of distinct `leaves`; all growth ends here."""
        self.nodes["value"][leaves] += steps

    def keep_offsets(self, is_wanted: bool) -> None:
        """Give each node a row of `offsets`, which its children inherit, or none."""
        if self.offsets.shape[1] != (width := records.N_OFFSETS * is_wanted):
            self.offsets, self.next_review = np.zeros((len(self.nodes), width)), 0

    def split_roots(
        self, tests: np.ndarray, values: np.ndarray, first_tests: np.ndarray
    ) -> None:
        """Start tree `tests["node"][k]` with that CHANGE's binary test and two values.

        Its two leaves are first tested after `first_tests[k]` rows.
        """
        children = np.zeros(values.shape, dtype=CHILD)
        tests["n_children"], children["step"] = 2, values
        leaves, _ = self.apply(tests, children)
        self.stats["due"][leaves] = np.repeat(first_tests, 2)[: len(leaves)]

    def node_weights(self) -> np.ndarray | None:
        """Return the weight of the rows at each node, or None if it is not known."""
        nodes, own = self.nodes[: self.n_nodes], self.stats["weight"][: self.n_nodes]
        return None if np.isnan(own).any() else total_weights(nodes, own)

    def add_weights(self, leaves: np.ndarray, weight: np.ndarray) -> None:
        np.add.at(self.stats["weight"], leaves.ravel(), np.resize(weight, leaves.size))

    def rebin(self, bins: Bins) -> bool:
        """Move the statistics to `bins`, made from these; tell if they differ."""
        if bins is self.bins:
            return False
        cells, width = first_cells(bins, self.subsets)
        old_width = self.pool.array.shape[1]
        width = max(width, old_width)
        moves = cell_moves(self.bins, self.first_cells, bins, cells, old_width)
        for feature, given in self.bins.given_away(bins).items():
            forget_categories(self.nodes[: self.n_nodes], feature, given)
        self.bins, self.first_cells = bins, cells
        limit = self._slot_limit(8 * width * self.pool.array.shape[2])
        holders = self._keep_best(limit)
        stats = self.stats[self._repack(holders)]
        groups = stats["tree"] // self.group_size
        self.pool.widen(width, moves, np.where(stats["count"] > 0, groups, -1), limit)
        return True

    def set_params(self, params: TreeParams) -> None:
        """Grow by `params` from now on, and free at once any memory beyond them."""
        old, self.params = self.params, params
        if params.max_bytes < old.max_bytes:
            self.review_histograms()
        if params != old:
            self.next_review = 0

    def review_histograms(self) -> None:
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
        # A leaf's sums must be those of its histogram, so they start again with it.
        self.restart(new := best[slots < 0])
        self._give_histograms(new)

    def restart(self, nodes: np.ndarray) -> None:
        """Let nodes gather their statistics afresh."""
        stats = self.stats
        stats["past_gg"][nodes] += stats["sums"][nodes, GG]
        stats["past_weight"][nodes] += stats["sums"][nodes, WEIGHT]
        stats["sums"][nodes] = stats["count"][nodes] = 0
        stats["due"][nodes] = self.params.grace_period
        stats["since"][nodes] = self.clock

    def drop_histograms(self) -> None:
        """Free every histogram. If learning goes on, leaves gather theirs afresh."""
        self._repack(self._keep_best(0))
        self.pool.shrink(0)
        self.next_review = 0

    def compacted(self, *, histograms: bool = True) -> "Forest":
        """Return a copy of the fields, with no spare room. It cannot learn."""
        twin = copy.copy(self)
        # The padding between fields is arbitrary, and would make equal models differ.
        twin.nodes = repack_fields(self.nodes[: self.n_nodes])
        twin.stats = repack_fields(self.stats[: self.n_nodes])
        twin.offsets = self.offsets[: self.n_nodes].copy()
        twin.n_leaves, twin.gains = self.n_leaves.copy(), self.gains.copy()
        slots = twin.stats["slot"]
        if not histograms:
            slots[:], twin.next_review = -1, 0
        is_filled = (slots >= 0) & (twin.stats["count"] > 0)
        twin.histograms = self.pool.array[slots[is_filled]]
        return twin

    def copy(self, *, histograms: bool = True) -> "Forest":
        return replace(self.compacted(histograms=histograms))

    def with_more_trees(self, places: np.ndarray, group_size: int) -> "Forest":
        """Return a copy with larger groups: these trees at `places`, and bare roots."""
        twin, n_groups = self.copy(), len(self.subsets)
        twin.n_trees = n_groups * group_size
        twin.n_nodes = self.n_nodes + twin.n_trees - self.n_trees
        trees = (places + group_size * np.arange(n_groups)[:, None]).ravel()
        moves = np.append(trees, np.arange(twin.n_trees, twin.n_nodes))
        old = twin.nodes[: len(moves)], twin.stats[: len(moves)]
        roots = records.bare_roots(twin.n_nodes, self.params.grace_period)
        twin.nodes, twin.stats, twin.node_capacity = *roots, twin.n_nodes
        twin.stats["since"] = twin.stats["past_since"] = self.clock
        twin.nodes[moves], twin.stats[moves] = old
        twin.nodes["child"][moves] = moves[twin.nodes["child"][moves]]
        twin.stats["tree"][moves] = trees[twin.stats["tree"][moves]]
        twin.offsets = np.zeros((twin.n_nodes, self.offsets.shape[1]))
        twin.offsets[moves] = self.offsets[: len(moves)]
        twin.n_leaves = np.ones(twin.n_trees, dtype=np.int64)
        twin.n_leaves[trees] = self.n_leaves
        twin.review_histograms()
        return twin

    def widened(self, bins: Bins) -> "Forest":
        """Return a copy for `bins` with more features, which were missing so far."""
        twin, n_old, n_groups = self.copy(), self.bins.n_features, len(self.subsets)
        subsets = np.unpackbits(self.subsets, axis=1, count=bins.n_features)
        n_users = math.ceil(subsets.sum() / n_old)  # as many as an old feature has
        for j in range(n_old, bins.n_features):
            subsets[np.random.default_rng(j).permutation(n_groups)[:n_users], j] = 1
        twin.subsets = np.packbits(subsets, axis=1)
        twin.gains = np.pad(self.gains, (0, bins.n_features - n_old))
        twin.rebin(bins)
        stats = twin.stats[: twin.n_nodes]
        stats = stats[(stats["slot"] >= 0) & (stats["count"] > 0)]
        groups = stats["tree"] // self.group_size
        for j in bins.position[n_old:]:
            first = twin.first_cells[groups, j]
            users, missing = stats[first >= 0], first[first >= 0] + bins.n_bins[j]
            twin.pool.array[users["slot"], missing] = users["sums"]
        return twin

    def negate(self) -> None:
        """Turn the trees into those that the opposite gradients would have grown."""
        self.nodes["value"] *= -1
        self.offsets[:, : records.PERIOD] *= -1
        for sums in self.stats["sums"], self.pool.array[: self.pool.n_touched]:
            sums[..., records.G] *= -1
            sums[..., records.GH] *= -1

    def check_loaded(self) -> None:
        nodes = self.nodes[: self.n_nodes]
        if not (
            0 < self.n_trees == self.stats["tree"].max(initial=0) + 1
            and self.n_trees % len(self.subsets) == 0
            and self.n_leaves.sum() == len(records.find_leaves(nodes))
            and (nodes["child"] >= np.arange(len(nodes))).all()
            and (nodes["child"] + records.count_children(nodes) <= len(nodes)).all()
            and nodes["feature"].max() < self.bins.n_features
        ):
            raise damaged("Forest", "its nodes are incomplete")

    def _test(
        self, due: np.ndarray, layout: Layout, noise: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return the changes of `due` leaves that pass, and their children."""
        changes, params = np.zeros(len(due), dtype=CHANGE), self.params
        children = np.empty((len(due), 256 if params.multiway else 2), dtype=CHILD)
        if not len(due):
            return changes, children
        gathered = self.stats, self.pool.array, layout, self.group_size
        test = params.record, _t_quantiles(params.delta), self.clock, noise
        n = propose(due, *gathered, *test, changes, children)
        return changes[:n], children[:n]

    def apply(
        self, changes: np.ndarray, children: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Make CHANGE records with their CHILD records; return as `update` does."""
        if not len(changes):
            return _NO_MOVES
        first = self.n_nodes
        self._reserve(first + sum(changes["n_children"].tolist()))
        trees = self.nodes, self.stats, self.offsets, first, self.n_leaves, self.gains
        self.n_nodes, freed, moved, steps = apply_changes(
            changes, children, *trees, self.params.record, self.clock
        )
        self.move_leaves(moved, steps)
        self.pool.free += freed.tolist()
        if self.n_nodes > first:
            self._give_histograms(np.arange(first, self.n_nodes))
        return moved, steps

    def _reserve(self, n_nodes: int) -> None:
        """Make room for nodes, which may take up to half of the memory."""
        if n_nodes <= len(self.nodes):
            return
        wanted = max(n_nodes, 3 * len(self.nodes) // 2, 256)
        size = int(min(wanted, self.params.max_bytes / (2 * self._node_bytes)))
        if size > len(self.nodes):
            self._resize(size)
            self.next_review = 0  # The histograms have less room now.

    def _resize(self, size: int) -> None:
        self.nodes = load_records(self.nodes, NODE, size)
        self.stats = load_records(self.stats, STATS, size)
        spare = np.zeros((size - len(self.offsets), self.offsets.shape[1]))
        self.offsets = np.concatenate([self.offsets, spare])
        self.node_capacity = size

    @property
    def _node_bytes(self) -> int:
        return NODE.itemsize + STATS.itemsize + 8 * self.offsets.shape[1]

    def _fixed_bytes(self) -> int:
        tables = self.subsets.nbytes + self.first_cells.nbytes + self.gains.nbytes
        return len(self.nodes) * self._node_bytes + self.bins.nbytes + tables

    def _slot_limit(self, slot_bytes: int) -> int:
        room = (self.params.max_bytes - self._fixed_bytes()) / slot_bytes
        return int(min(max(room, 0), UNLIMITED))

    def may_split(self, leaves: np.ndarray) -> np.ndarray:
        """Return those of `leaves` that the limits on size still allow to split."""
        if self.params.max_depth < UNLIMITED:
            leaves = leaves[self.stats["depth"][leaves] < self.params.max_depth]
        if self.params.max_leaves < UNLIMITED:
            sizes = self.n_leaves[self.stats["tree"][leaves]]
            leaves = leaves[sizes < self.params.max_leaves]
        return leaves

    def _give_histograms(self, leaves: np.ndarray) -> None:
        """Give histograms to empty `leaves`, as far as memory goes."""
        leaves = self.may_split(leaves)
        slots = self.pool.take(len(leaves), self._slot_limit(self.pool.slot_bytes))
        self.stats["slot"][leaves[: len(slots)]] = slots

    def _keep_best(self, limit: int) -> np.ndarray:
        """Return the `limit` most promising leaves, and free the others' histograms.

        The promise of a leaf is its sum of g^2 for each row of the stream, to which
        the loss that a split can save is proportional.
        """
        stats = self.stats[: self.n_nodes]
        best = self.may_split(records.find_leaves(self.nodes[: self.n_nodes]))
        if len(best) > limit:
            gg = stats["past_gg"][best] + stats["sums"][best, GG]
            promise = gg / (self.clock - stats["past_since"][best] + 1)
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
