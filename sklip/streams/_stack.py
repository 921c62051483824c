"""The driver: it shows each row to the experts, and their outputs to two combiners.

The `next_row` combiner learns from the experts as they were just before each row. The
`later` one learns from a `snapshot` of them that is hundreds of rows old, and so knows
how far to trust them about tomorrow. Both combine the experts as they are now, and the
gate mixes the two.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklip._base.arrays import row_blocks
from sklip._base.interrupts import InterruptGuard
from sklip._base.jit import GOLDEN_RATIO
from sklip._base.memory import check_memory, check_prediction_memory
from sklip._base.plain import damaged
from sklip._input.intervals import Intervals
from sklip._input.schema import Schema
from sklip._input.tables import Table
from sklip._sgt import extending
from sklip._sgt.booster import Booster
from sklip._sgt.forest.threads import SERIAL, Threads
from sklip._sgt.losses import LOGISTIC, REFERENCE, SOFTMAX, BuiltinLoss
from sklip._sgt.preloading import preload_kernels
from sklip._sgt.samples import Chunk, Samples, concatenate
from sklip._sgt.settings import Settings
from sklip._sgt.stream import Stream
from sklip.streams._combiner import Combiner, mix
from sklip.streams._experts import KINDS, PERIOD, QUICKEST, TREES, Experts
from sklip.streams._history import History
from sklip.streams._scaling import MAX_TRACKED
from sklip.streams._targets import TargetMonitor, Targets, relative_weights

N_EXPERTS = len(KINDS)
# A combiner's memory in rows, and its shrinkage. The errors of a stale expert come in
# long runs, so it takes many more of them to judge it.
NEXT_ROW, LATER = (500.0, 0.0), (20_000.0, 0.03)
_SNAPSHOT_PERIOD = 2 * PERIOD
_FIRST_ROWS = 16  # before which the combiners wait, and an outlier may go unnoticed
_MAX_OUTPUTS = 2**16  # of one expert for the rows that are handled at once
_MAX_ROWS = 4096
_BELOW_FLOOR = -3.0  # The log of a vote of zeros stops at a twentieth of the mean.


class Snapshot(NamedTuple):
    trees: Booster
    experts: Experts


def _check_window(window: int, settings: Settings) -> None:
    """Refuse a window that, with its snapshot and its next refresh, cannot fit."""
    row_bytes = 40 * min(settings.n_features, MAX_TRACKED) + 48 * settings.n_columns
    check_memory(window * row_bytes, f"window={window}", "Lower it.")


def _shared_loss(settings: Settings) -> BuiltinLoss:
    """Return the trees' loss, but with a logit for every class."""
    loss = settings.objective
    assert isinstance(loss, BuiltinLoss)
    return BuiltinLoss(SOFTMAX) if loss.kind == REFERENCE else loss


@dataclass(eq=False)
class Stack:
    """`monitor` is None for a classifier, and `later` for a while after a jump.

    The experts' `outputs` have shape (n_experts, n_rows, n_outputs).
    """

    trees: Stream
    experts: Experts
    next_row: Combiner
    later: Combiner | None
    history: History
    monitor: TargetMonitor | None
    snapshot: Snapshot | None = None
    mean_weight: float = 0.0
    intervals: Intervals | None = None

    @classmethod
    def start(cls, settings: Settings, schema: Schema, window: int) -> "Stack":
        """Return a stack that has learned nothing."""
        _check_window(window, settings)
        loss, n_outputs = _shared_loss(settings), settings.n_columns
        # Each label of a row has a weight of its own.
        n_weights = n_outputs if loss.kind == LOGISTIC else 1
        experts = Experts.start(window, settings.n_features, n_outputs, n_weights)
        next_row = Combiner.start(loss, n_outputs, N_EXPERTS, *NEXT_ROW)
        later, history = next_row.copy_with(*LATER), History.start(N_EXPERTS)
        trees = Stream.start(settings, schema)
        self = cls(trees, experts, next_row, later, history, monitor=None)
        if not loss.has_logits:
            self.monitor = TargetMonitor.of(np.empty((0, n_outputs)))
            self.intervals = Intervals.start(n_outputs)
        return self

    @property
    def loss(self) -> BuiltinLoss:
        return _shared_loss(self.trees.settings)

    @property
    def n_outputs(self) -> int:
        return self.trees.settings.n_columns

    @property
    def weights(self) -> np.ndarray:
        """The experts' weights for the next row, and for later ones."""
        combiners = self.next_row, self.later or self.next_row
        return np.array([one.weights(self.loss) for one in combiners])

    def partial_fit(self, chunk: Chunk, window: int, threads: Threads) -> np.ndarray:
        """Learn a chunk, and return the raw outputs from just before each row."""
        (rows, schema, settings), first = chunk, 0
        if window != self.experts.window:
            _check_window(window, settings)
        raw = np.empty((rows.size, settings.n_columns))
        has_weight = rows.has_weight()
        self.trees.check_sound()
        preload_kernels(settings)
        with InterruptGuard(self._note_failure) as guard:  # All must stop at one row.
            self.trees.configure(settings, schema)
            self.experts.window = window
            while first < rows.size:
                at = slice(first, self._block_end(has_weight, first))
                block = rows if at == slice(0, rows.size) else rows.take(at)
                block, targets, jumped = self._prepare(block, has_weight[at])
                at = slice(first, first + block.size)
                raw[at] = self._test_then_train(block, targets, threads)
                for target in jumped:
                    self._follow_jump(target, targets.y[-1, target])
                if not self.experts.room:
                    self._refresh(block, threads)
                guard.let_through()
                first = at.stop
        return raw

    def _note_failure(self, error: BaseException) -> None:
        self.trees.failure = type(error).__name__

    def _prepare(
        self, rows: Samples, has_weight: np.ndarray
    ) -> tuple[Samples, Targets, list[int]]:
        """Return `rows` up to a jump, their targets, and those that jumped.

        Outliers are clipped in those targets alone, since the trees clip their own.
        """
        y = rows.targets(self.n_outputs).T.compress(has_weight, 0)
        jumped: list[int] = []
        if self.monitor:
            self.monitor, y, jumped = self.monitor.after(y)
        if jumped:
            at = slice(has_weight.nonzero()[0][len(y) - 1] + 1)
            rows, has_weight = rows.take(at), has_weight[at]
        weight, n_before = rows.weight.compress(has_weight, 0), self.experts.n_rows
        self.mean_weight = relative_weights(weight, n_before, self.mean_weight)
        return rows, Targets(has_weight, y, weight), jumped

    def _test_then_train(
        self, rows: Samples, targets: Targets, threads: Threads
    ) -> np.ndarray:
        """Let the trees, the other experts and the two combiners each see a block."""
        loss, n_before = self.loss, self.experts.n_rows
        outputs = np.zeros((N_EXPERTS, rows.size, self.n_outputs))
        self.trees.feed(rows, threads, self.of_trees(outputs))
        categorical = self.trees.schema.categorical
        logits = self.experts.respond(rows.X, categorical, targets, loss, outputs)

        if n_before < _FIRST_ROWS:
            targets = Targets.none(rows.size)
        is_all = len(targets.y) == rows.size
        examples = outputs if is_all else outputs.compress(targets.is_learned, axis=1)
        raw = self.next_row.respond(outputs, examples, targets, loss)
        # The intervals are for rows far ahead, unless the user has ruled those out.
        scores_each_row = not self.later or self.trees.settings.horizon == 1
        if self.later:
            examples, sample = outputs, self._sample_for_later(targets, n_before)
            if self.snapshot and len(sample.y):
                X = rows.X[at := sample.is_learned.nonzero()[0]]
                examples, _ = self.expert_outputs(*self.snapshot, X, threads)
                if self.monitor and not scores_each_row:
                    task = examples, examples, Targets.all(*sample[1:]), loss
                    stale = self.later.copy_with(*LATER).respond(*task)
                    self._note_errors(rows, at, stale, sample.y)
            later = self.later.respond(outputs, examples, sample, loss)
            mix(loss.kind, logits, raw, later)
        if self.monitor and scores_each_row and len(targets.y):
            at = targets.is_learned.nonzero()[0]
            self._note_errors(rows, at, raw[at], targets.y)
        return raw

    def _note_errors(
        self, rows: Samples, at: np.ndarray, raw: np.ndarray, y: np.ndarray
    ) -> None:
        """Show the intervals the outputs `raw` and the targets of the rows `at`."""
        predicted = self.trees.values(raw)
        intervals = self.intervals or Intervals.start(self.n_outputs)
        self.intervals = intervals.after(rows.X[at], predicted, y, rows.weight[at])

    def predict(self, X: Table, threads: Threads) -> np.ndarray:
        """Return raw outputs of shape (n_rows, n_outputs)."""
        n_rows, step = X.shape[0], self._block_size
        if not 0 < n_rows <= step:
            check_prediction_memory(n_rows * self.n_outputs)
            raw = np.empty((n_rows, self.n_outputs))
            for rows in row_blocks(n_rows, 1, step):
                raw[rows] = self.predict(X[rows], threads)
            return raw
        loss, models = self.loss, (self.trees.booster, self.experts)
        outputs, logits = self.expert_outputs(*models, X, threads)
        nothing = outputs, outputs, Targets.none(n_rows), loss
        raw = self.next_row.respond(*nothing)
        if self.later:
            mix(loss.kind, logits, raw, self.later.respond(*nothing))
        return raw

    def expert_outputs(
        self, trees: Booster, experts: Experts, X: Table, threads: Threads
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the experts' outputs, and the gate's log-odds. Nothing is learned."""
        outputs = np.zeros((N_EXPERTS, X.shape[0], self.n_outputs))
        horizons = [self.trees.settings.horizon, 1]
        self.of_trees(outputs)[:] = trees.predict(X, horizons, threads)
        categorical, none = self.trees.schema.categorical, Targets.none(X.shape[0])
        return outputs, experts.respond(X, categorical, none, self.loss, outputs)

    def with_classes(self, places: np.ndarray, n_classes: int) -> "Stack":
        """Return a copy in which the classes so far have `places` among more."""
        trees = extending.with_classes(self.trees, places, n_classes)
        _check_window(self.experts.window, trees.settings)
        new = replace(self, trees=trees, snapshot=None)
        new.experts = copy.deepcopy(self.experts).with_classes(places, n_classes)
        new.next_row, new.later = copy.deepcopy((self.next_row, self.later))
        return new

    def widened(self, settings: Settings, schema: Schema) -> "Stack":
        """Return a copy with the further columns of `schema`, missing so far."""
        _check_window(self.experts.window, settings)
        trees = extending.widened(self.trees, settings, schema)
        if not trees.champion:  # All rows still wait, so they can be learned anew.
            again = Stack.start(settings, schema, window := self.experts.window)
            chunk = Chunk(concatenate(trees.pending), schema, settings)
            again.partial_fit(chunk, window, SERIAL)
            again.trees.n_rows = self.trees.n_rows
            return again
        widths = self.trees.schema.n_features, schema.n_features
        experts = replace(self.experts, additive=self.experts.additive.widened(*widths))
        importances = trees.booster.forest.importances
        new = replace(self, trees=trees, snapshot=None)
        new.experts = experts.refreshed(importances, schema.categorical, self.loss)
        new.next_row, new.later = copy.deepcopy((self.next_row, self.later))
        new.intervals = self.intervals and self.intervals.widened(*widths)
        return new

    @cached_property
    def _block_size(self) -> int:
        return min(max(_MAX_OUTPUTS // self.n_outputs, 16), _MAX_ROWS)

    def _block_end(self, has_weight: np.ndarray, first: int) -> int:
        """Return where the block from `first` ends: early, if a refresh is due."""
        stop, room = min(first + self._block_size, len(has_weight)), self.experts.room
        if stop - first <= room:
            return stop
        learned = has_weight[first:stop].nonzero()[0]
        return first + int(learned[room - 1]) + 1 if room <= len(learned) else stop

    def of_trees(self, outputs: np.ndarray) -> np.ndarray:
        """Return the trees' part of `outputs` in their layout. A reference stays 0."""
        return outputs[TREES, :, : self.trees.settings.n_outputs].transpose(0, 2, 1)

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
        if (n_kept := np.count_nonzero(is_kept)) in (0, len(is_kept)):
            return targets if n_kept else Targets.none(len(targets.is_learned))
        is_learned = targets.is_learned.copy()
        is_learned[targets.is_learned] = is_kept
        return Targets(is_learned, targets.y[is_kept], targets.weight[is_kept])

    def _follow_jump(self, target: int, level: float) -> None:
        """Trust the one expert that has forgotten the old level, and learn from there.

        The others' errors at the jump would outweigh thousands of later rows.
        """
        is_off = self.loss.has_log_link and level == 0
        self.next_row.restart(target, QUICKEST, _BELOW_FLOOR * is_off)
        self.later = self.snapshot = None

    def _refresh(self, block: Samples, threads: Threads) -> None:
        """Refit the experts, and take a snapshot."""
        n_rows, y, loss = self.experts.n_rows, self.experts.neighbors.y, self.loss
        monitor = self.monitor
        is_first = n_rows == _FIRST_ROWS
        if monitor and is_first and (abs(monitor.outliers.clip(y) - y) > 0).any():
            return self._restart(block, threads)  # An outlier has been learned.
        trees, categorical = self.trees.booster, self.trees.schema.categorical
        importances = trees.forest.importances
        self.experts = self.experts.refreshed(importances, categorical, loss)
        if _FIRST_ROWS <= n_rows <= PERIOD or n_rows % _SNAPSHOT_PERIOD == 0:
            self.snapshot = Snapshot(trees.frozen(), self.experts.frozen())
            if not self.later and self.next_row.n_rows >= _SNAPSHOT_PERIOD:
                self.later = self.next_row.copy_with(*LATER)
        if not self.later:  # Experts that have caught up since a jump get a new chance.
            self.next_row.hessian[:] = 0
        self.history = self.history.extended(n_rows, self.weights)

    def _restart(self, block: Samples, threads: Threads) -> None:
        """Forget all but the last row that was learned from `block`."""
        settings, schema = self.trees.settings, self.trees.schema
        window = self.experts.window
        new = replace(Stack.start(settings, schema, window), monitor=self.monitor)
        row = block.take(block.weighted()[-1:])
        new.partial_fit(Chunk(row, schema, settings), window, threads)
        new.trees.n_rows = self.trees.n_rows
        vars(self).update(vars(new))

    def check_loaded(self) -> None:
        experts, n_outputs = self.experts, self.n_outputs
        n_groups = 1 if self.loss.has_logits else n_outputs
        trees, stale = self.snapshot or (None, experts)
        if not (
            len(experts.scale) == len(stale.scale) == n_outputs
            and len(experts.recent) == len(experts.neighbors.y)
            and (not trees or trees.is_whole(self.trees.settings))
            and (not self.monitor or self.monitor.latest.shape[1] == n_outputs)
            and (not self.monitor or len(self.monitor.outliers.ends) == n_outputs)
            and self.history.weights.shape[1:] == (2, N_EXPERTS)
            and all(
                (*one.coef.shape, one.moments.shape[1]) == (n_groups, N_EXPERTS, 3)
                for one in (self.next_row, self.later or self.next_row)
            )
        ):
            raise damaged("Stack", "its parts do not agree")
