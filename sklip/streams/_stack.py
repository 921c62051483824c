"""The driver: it shows each row to the experts, and their outputs to two combiners.

The `next_row` combiner learns from the experts as they were just before each row. The
`later` one learns from a `snapshot` of them that is hundreds of rows old, and so knows
how far to trust them about tomorrow. Both combine the experts as they are now, and the
gate mixes the two.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklip._base.arrays import row_blocks
from sklip._base.interrupts import InterruptGuard
from sklip._base.jit import GOLDEN_RATIO
from sklip._base.memory import check_memory, check_prediction_memory
from sklip._base.saving import State, check_axes, load_fields, save_fields
from sklip._input.schema import Schema
from sklip._input.tables import Table
from sklip.streams import _combiner, _history, _targets, _trees
from sklip.streams._combiner import Combiner, mix
from sklip.streams._experts import KINDS, PERIOD, TREES, Experts
from sklip.streams._features import MAX_TRACKED
from sklip.streams._history import History
from sklip.streams._losses import SOFTMAX, Loss, Targets
from sklip.streams._targets import (
    TargetRange,
    has_new_level,
    range_of_far_level,
    relative_weights,
)
from sklip.streams._trees import Estimator, Samples

N_EXPERTS = len(KINDS)
# A combiner's memory in rows, and its shrinkage. The errors of a stale expert come in
# long runs, so it takes many more of them to judge it.
NEXT_ROW, LATER = (500.0, 0.0), (20_000.0, 0.03)
_SNAPSHOT_PERIOD = 2 * PERIOD
_FIRST_ROWS = 16  # before which the combiners wait, and no target can be called wild
_MAX_OUTPUTS = 2**16  # of one expert for the rows that are handled at once
_MAX_ROWS = 4096


class Snapshot(NamedTuple):
    trees: Estimator
    experts: Experts


def check_window(window: int, n_features: int, n_outputs: int) -> None:
    """Refuse a window that, with its snapshot and its next refresh, cannot fit."""
    row_bytes = 40 * min(n_features, MAX_TRACKED) + 48 * n_outputs
    check_memory(window * row_bytes, f"window={window}", "Lower it.")


def expert_outputs(
    trees: Estimator, experts: Experts, X: Table, schema: Schema, loss: Loss
) -> tuple[np.ndarray, np.ndarray]:
    """Return the experts' raw outputs, and the gate's log-odds. Nothing is learned."""
    outputs = np.empty((N_EXPERTS, X.shape[0], len(experts.scale)))
    _trees.predict(trees, X, outputs[TREES])
    targets = Targets.none(X.shape[0])
    return outputs, experts.respond(X, schema.categorical, targets, loss, outputs)


def _new_combiners(loss: Loss, n_outputs: int) -> list[Combiner]:
    return [
        Combiner.start(loss, n_outputs, N_EXPERTS, *one) for one in (NEXT_ROW, LATER)
    ]


@dataclass
class Stack:
    """`target_range` is None for a classifier, and until the first rows have come."""

    trees: Estimator
    experts: Experts
    snapshot: Snapshot | None
    next_row: Combiner
    later: Combiner
    target_range: TargetRange | None
    mean_weight: float
    history: History

    @classmethod
    def start(cls, trees: Estimator, window: int) -> "Stack":
        """Return a stack that has learned nothing, around trees that have read rows."""
        loss, n_outputs = _trees.find_loss(trees), _trees.count_outputs(trees)
        check_window(window, trees.n_features_in_, n_outputs)
        # Under class_weight, each label of a row has a weight of its own.
        n_weights = 1 if loss.is_regression or loss.kind == SOFTMAX else n_outputs
        experts = Experts.start(window, trees.n_features_in_, n_outputs, n_weights)
        next_row, later = _new_combiners(loss, n_outputs)
        history = History.start(N_EXPERTS)
        return cls(trees, experts, None, next_row, later, None, 0.0, history)

    @property
    def weights(self) -> np.ndarray:
        """The experts' weights for the next row, and for later ones."""
        loss = _trees.find_loss(self.trees)
        return np.array([self.next_row.weights(loss), self.later.weights(loss)])

    @property
    def _block_size(self) -> int:
        return min(max(_MAX_OUTPUTS // len(self.experts.scale), 16), _MAX_ROWS)

    def predict(self, X: Table, schema: Schema) -> np.ndarray:
        """Return raw outputs of shape (n_rows, n_outputs)."""
        loss, experts = _trees.find_loss(self.trees), self.experts
        shape = n_rows, n_outputs = X.shape[0], len(experts.scale)
        check_prediction_memory(n_rows * n_outputs)
        raw = np.empty(shape)
        for rows in row_blocks(n_rows, 1, self._block_size):
            block = X if n_rows <= self._block_size else X[rows]
            outputs, logits = expert_outputs(self.trees, experts, block, schema, loss)
            nothing = outputs, Targets.none(len(logits)), loss
            raw[rows] = self.next_row.respond(outputs, *nothing)
            mix(loss.kind, logits, raw[rows], self.later.respond(outputs, *nothing))
        return raw

    def add_classes(self, moved: np.ndarray) -> None:
        """Follow the trees to more classes, among which the old ones have `moved`."""
        n_classes = _trees.count_outputs(self.trees)
        self.experts, self.snapshot = self.experts.with_classes(moved, n_classes), None

    def learn(self, rows: Samples, schema: Schema, guard: InterruptGuard) -> np.ndarray:
        """Learn `rows`, and return the raw outputs from just before each."""
        raw = np.empty((rows.size, len(self.experts.scale)))
        loss, first = _trees.find_loss(self.trees), 0
        is_learned = rows.weight.any(axis=1)
        while first < rows.size:
            stop, room = min(first + self._block_size, rows.size), self.experts.room
            if stop - first > room:  # A block ends where a refresh is due.
                learned = is_learned[first:stop].nonzero()[0]
                stop = (
                    first + int(learned[room - 1]) + 1 if room <= len(learned) else stop
                )
            block = rows if stop - first == rows.size else rows.take(slice(first, stop))
            guard.hold()  # The experts must stop at the same row.
            raw[first:stop] = self._learn_block(
                block, is_learned[first:stop], schema, loss
            )
            if not self.experts.room:
                self._refresh(block, schema, loss)
            guard.let_through()
            first = stop
        return raw

    def _learn_block(
        self, rows: Samples, is_learned: np.ndarray, schema: Schema, loss: Loss
    ) -> np.ndarray:
        n_before = self.experts.n_rows
        rows, targets = self.prepare(rows, is_learned, n_before)
        outputs = np.empty((N_EXPERTS, rows.size, len(self.experts.scale)))
        _trees.learn(self.trees, rows, schema, outputs[TREES])
        logits = self.experts.respond(
            rows.X, schema.categorical, targets, loss, outputs
        )
        if n_before < _FIRST_ROWS:
            targets = Targets.none(rows.size)
        is_all = len(targets.y) == rows.size
        examples = outputs if is_all else outputs.compress(targets.is_learned, axis=1)
        raw = self.next_row.respond(outputs, examples, targets, loss)
        examples = outputs
        if len((targets := self._sample_for_later(targets, n_before)).y):
            assert self.snapshot is not None
            X = rows.X[targets.is_learned.nonzero()[0]]
            examples, _ = expert_outputs(*self.snapshot, X, schema, loss)
        later = self.later.respond(outputs, examples, targets, loss)
        mix(loss.kind, logits, raw, later)
        return raw

    def prepare(
        self, rows: Samples, is_learned: np.ndarray, n_before: int
    ) -> tuple[Samples, Targets]:
        """Return `rows` with wild targets clipped, and what kernels learn of them."""
        y, weight = rows.y[is_learned], rows.weight[is_learned]
        if y.ndim == 1:
            y = y[:, None] == np.arange(len(self.experts.scale))
        y = np.ascontiguousarray(y, np.float64)
        if self.target_range:
            y, rows = self.target_range.clip(y), rows._replace(y=rows.y.copy())
            rows.y[is_learned] = y
        self.mean_weight = relative_weights(weight, n_before, self.mean_weight)
        return rows, Targets(is_learned, y, weight)

    def _sample_for_later(self, targets: Targets, n_before: int) -> Targets:
        """Return the targets of those rows on which the snapshot is to be judged.

        In a young stream that is every row. Then it is half of the rows that come once
        the snapshot is old, chosen so as to be out of step with any cycle.
        """
        if self.snapshot and n_before < _SNAPSHOT_PERIOD:
            return targets
        if not self.snapshot or n_before % _SNAPSHOT_PERIOD < PERIOD:
            return Targets.none(len(targets.is_learned))
        is_kept = (n_before + np.arange(len(targets.y))) * GOLDEN_RATIO % 1 < 0.5
        is_learned = targets.is_learned.copy()
        is_learned[targets.is_learned] = is_kept
        return Targets(is_learned, targets.y[is_kept], targets.weight[is_kept])

    def _refresh(self, block: Samples, schema: Schema, loss: Loss) -> None:
        n_rows, y = self.experts.n_rows, self.experts.neighbors.y
        if loss.is_regression and n_rows == _FIRST_ROWS and not self.target_range:
            self.target_range = TargetRange.of(y)
            if (self.target_range.clip(y) != y).any():  # A wild one has been learned.
                return self._restart(block, schema, TargetRange.of(y))
        if loss.is_regression and has_new_level(y, PERIOD):
            if target_range := range_of_far_level(y, PERIOD):
                # Slow experts would stay so far off that no weight is small enough.
                return self._restart(block, schema, target_range)
            # The experts' disagreement at the jump would outweigh thousands of rows.
            self.next_row, self.later = _new_combiners(loss, len(self.experts.scale))
            self.snapshot = None
        importances = self.trees.feature_importances_
        self.experts = self.experts.refreshed(importances, schema.categorical, loss)
        if _FIRST_ROWS <= n_rows <= PERIOD or n_rows % _SNAPSHOT_PERIOD == 0:
            self.snapshot = Snapshot(
                _trees.frozen_copy(self.trees), self.experts.frozen()
            )
        self.history = self.history.extended(n_rows, self.weights)

    def _restart(
        self, block: Samples, schema: Schema, target_range: TargetRange
    ) -> None:
        """Forget all but the last row that was learned from `block`."""
        row = block.take(block.weighted()[-1:])
        trees = _trees.restarted_copy(self.trees, row, schema)
        stack = Stack.start(trees, self.experts.window)
        stack.target_range = target_range
        with InterruptGuard() as guard:  # It hands a Ctrl-C on to the caller's guard.
            stack.learn(row, schema, guard)
        vars(self).update(vars(stack))

    def state(self) -> State:
        """Return plain data, but for the tree estimators, which save themselves."""
        snapshot = self.snapshot
        return save_fields(self) | {
            "experts": self.experts.state(),
            "snapshot": snapshot
            and snapshot._asdict() | {"experts": snapshot.experts.state()},
            "next_row": save_fields(self.next_row),
            "later": save_fields(self.later),
            "target_range": self.target_range and save_fields(self.target_range),
            "history": save_fields(self.history),
        }

    @classmethod
    def from_state(cls, state: State) -> "Stack":
        self: Stack = load_fields(cls, state)
        # A shallow copy of the estimator must not share trees that learn in place.
        self.trees = copy.copy(self.trees)
        n_outputs = _trees.count_outputs(self.trees)
        self.experts = Experts.from_state(state["experts"], n_outputs, frozen=False)
        if saved := state["snapshot"]:
            experts = Experts.from_state(saved["experts"], n_outputs, frozen=True)
            self.snapshot = Snapshot(saved["trees"], experts)
        self.next_row = load_fields(Combiner, state["next_row"])
        self.later = load_fields(Combiner, state["later"])
        if saved := state["target_range"]:
            self.target_range = load_fields(TargetRange, saved)
        self.history = load_fields(History, state["history"])
        n_groups = n_outputs if _trees.find_loss(self.trees).is_regression else 1
        for combiner in (self.next_row, self.later):
            check_axes(
                combiner, _combiner.AXES, groups=n_groups, experts=N_EXPERTS, moments=3
            )
        check_axes(self.target_range, _targets.AXES, outputs=n_outputs)
        check_axes(self.history, _history.AXES, combiners=2, experts=N_EXPERTS)
        return self
