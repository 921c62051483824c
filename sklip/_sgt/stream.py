"""The driver of a stream: it cuts chunks into blocks, and keeps the bins fresh."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sklip._base.interrupts import InterruptGuard
from sklip._base.memory import check_prediction_memory
from sklip._base.plain import from_plain, to_plain
from sklip._base.saving import State, load_fields, save_fields
from sklip._input.schema import Schema
from sklip._input.tables import Table
from sklip._sgt.booster import Booster
from sklip._sgt.classes import with_classes
from sklip._sgt.drift import Drift
from sklip._sgt.epochs import Epochs
from sklip._sgt.fence import Fence
from sklip._sgt.forest import SERIAL, Bins, Forest, HardRows, Threads
from sklip._sgt.late_classes import LateClasses
from sklip._sgt.samples import Samples, concatenate, load_samples, save_samples
from sklip._sgt.settings import MIN_BLOCK, Settings

_WARM_UP = 1000
_PREDICTION_CELLS = 2**19  # pairs of a row and a tree that are routed at once


def _draft_sizes(n_rows: int) -> tuple[int, int]:
    """Return the counts around `n_rows`, four to a doubling, that get a new draft."""
    step = 1 << max(n_rows.bit_length() - 3, 0)
    return n_rows // step * step, (n_rows // step + 1) * step


class Stream:
    """Rows wait in `pending` until they fill a block, which the `champion` learns.

    During the warm-up there is no champion, and every row waits. Predictions then come
    from a draft: trees that are grown on demand from nearly all of those rows.

    The schema is kept here and not on the estimator, whose attributes are put back
    after Ctrl-C, because the trees may then have learned its new categories.
    """

    def __init__(self, settings: Settings, schema: Schema) -> None:
        self.settings, self.schema, self.drift = settings, schema, Drift()
        self.champion: Booster | None = None
        self.hard_rows = HardRows()
        self.fence = Fence.start(settings.n_outputs) if settings.has_fence else None
        counts = np.zeros(settings.n_classes, dtype=np.int64)
        self.late_classes = LateClasses(counts) if len(counts) else None
        self.pending: list[Samples] = []
        self.n_pending = self.until_bin_check = 0
        self._leaves: list[np.ndarray] = []  # of those waiting rows that were routed
        self._draft: tuple[int, Booster] | None = None

    @property
    def booster(self) -> Booster:
        """The trees that predict."""
        if self.champion is not None:
            return self.champion
        size, draft = _draft_sizes(self.n_pending)[0], self._draft
        if draft is None or draft[0] != size:
            rows = concatenate(self.pending).take(slice(size))
            rows = self.fence.after(rows).clip(rows) if self.fence else rows
            draft = self._draft = size, self._warm_up(rows, SERIAL)
            draft[1].forest.drop_histograms()
        return draft[1]

    @property
    def nbytes(self) -> int:
        replayed = self.late_classes.rows if self.late_classes else []
        waiting = sum(
            one.nbytes for one in self.pending + self.drift.suspects + replayed
        )
        return waiting + sum(booster.forest.nbytes for booster in self._boosters)

    @property
    def _boosters(self) -> list[Booster]:
        return [b for b in (self.champion, self.drift.challenger) if b is not None]

    def fit(self, rows: Samples, epochs: Epochs) -> None:
        """Learn a whole training set, in place of the warm-up."""
        if self.fence:
            self.fence = self.fence.after(rows)
            rows = self.fence.clip(rows)
        self.adopt(epochs.fit(rows))
        self.drop_statistics()
        if self.late_classes:
            self.late_classes.end_block(rows, self.booster, self.settings, SERIAL)

    def with_classes(self, places: np.ndarray, n_classes: int) -> "Stream":
        """Return a copy in which the classes so far have `places` among more."""
        old, drift = self.settings, self.drift
        settings = replace(old, task="classes", n_columns=n_classes)
        settings.check_size()
        new = Stream(settings, self.schema)
        new.champion, new.drift.challenger = (
            one and with_classes(one, old, settings, places)
            for one in (self.champion, drift.challenger)
        )
        # The detector starts afresh, since errors have a new scale.
        new.drift.trial = copy.copy(drift.trial)
        new.pending = [rows.with_classes(places) for rows in self.pending]
        new.n_pending, new.until_bin_check = self.n_pending, self.until_bin_check
        new.hard_rows = copy.copy(self.hard_rows)
        if self.late_classes and self.champion:
            new.late_classes = self.late_classes.with_classes(places, n_classes)
        new._share_memory()
        return new

    def adopt(self, booster: Booster) -> None:
        """Make `booster` the champion, and watch it for drift afresh."""
        self.champion, self.drift = booster, Drift()
        self._share_memory()

    def drop_statistics(self) -> None:
        """Keep only what predictions need."""
        self.champion, self.drift.challenger = self.booster, None
        self.drift.suspects, self.drift.errors = [], []
        if self.late_classes:
            self.late_classes.rows = []
        self.hard_rows = HardRows()
        self._clear_pending()
        self._share_memory()
        self.champion.forest.drop_histograms()

    def holds_target(self, size: float) -> bool:
        """Tell whether a recent target was about `size` or more from the others."""
        waiting = [np.abs(rows.y).max() for rows in self.pending]
        return (
            max(*waiting, 0, self.fence.extremes.max() if self.fence else 0) > size / 2
        )

    def frozen(self) -> "Stream":
        """Return a small copy that goes on predicting as this stream does now."""
        twin, booster = Stream(self.settings, self.schema), self.booster
        offsets = copy.deepcopy(booster.offsets)
        twin.champion = replace(
            booster, forest=booster.forest.frozen(), offsets=offsets
        )
        return twin

    def predict(self, X: Table, threads: Threads, *, both: bool = False) -> np.ndarray:
        """Return raw outputs of shape (n_outputs, n_rows).

        With `both`, those that trust the offsets for the next row are stacked below.
        """
        booster, horizons = self.booster, [self.settings.horizon, 1][: 1 + both]
        step = max(_PREDICTION_CELLS // booster.forest.n_trees, 128)
        if 0 < X.shape[0] <= step:
            raw = booster.predict(X, horizons, threads)
        else:
            shape = len(horizons), len(booster.baseline), X.shape[0]
            check_prediction_memory(math.prod(shape))
            raw = np.empty(shape)
            for first in range(0, X.shape[0], step):
                rows = slice(first, first + step)
                raw[..., rows] = booster.predict(X[rows], horizons, threads)
        return raw if both else raw[0]

    def learn(
        self,
        rows: Samples,
        schema: Schema,
        settings: Settings,
        threads: Threads,
        before: np.ndarray | None,
    ) -> None:
        """Learn `rows`. Fill `before` with both raw outputs from just before each."""
        if isinstance(settings.loss, str):  # It cannot fail, so it needs no backup.
            self._configure(settings, schema)
            with InterruptGuard() as guard:
                return self._learn(rows, threads, before, guard.hold, guard.let_through)
        weighted, earlier = rows.take(rows.weighted()), copy.copy(self)
        earlier.pending, earlier.drift = list(self.pending), self.drift.copy()
        earlier.hard_rows = copy.copy(self.hard_rows)
        earlier._leaves, earlier.late_classes = [], copy.copy(self.late_classes)
        forests: dict[Booster, State] = {}

        def back_up() -> None:
            if not forests:
                forests.update(self._back_up(weighted, threads))

        try:  # A user's loss may hang, so it is open to Ctrl-C, which undoes the chunk.
            self._configure(settings, schema)
            self._learn(rows, threads, before, back_up, lambda: None)
            if self.n_pending:  # A bad row must not wait, to fail every later chunk.
                self._try_loss(weighted.take(slice(-self.n_pending, None)), threads)
        except BaseException:
            vars(self).update(vars(earlier))
            for booster, state in forests.items():
                booster.forest = Forest.from_state(state)
            self._retype_bins()
            self._share_memory()
            raise

    def _back_up(self, rows: Samples, threads: Threads) -> dict[Booster, State]:
        """Return the forests as they are before `rows`.

        Copying large histograms would cost far more than learning the rows, so the loss
        is tried on those first instead. Should it still fail once the trees have moved,
        they come back as they were, but gather their statistics anew.
        """
        n_bytes = sum(booster.forest.pool.nbytes for booster in self._boosters)
        is_small = n_bytes < 4000 * max(rows.size, 1000)
        if not is_small:
            self._try_loss(rows, threads)
        return {b: b.forest.state(histograms=is_small) for b in self._boosters}

    def _try_loss(self, rows: Samples, threads: Threads) -> None:
        """Let a user's loss fail on `rows` while that changes nothing."""
        for block in rows.blocks(self.settings.largest_block):
            self.booster.evaluate(block, self.settings.objective, threads)

    def _configure(self, settings: Settings, schema: Schema) -> None:
        """Take on the settings and the schema that come with a chunk."""
        old, self.settings = self.settings, settings
        if settings is not old and settings != old:
            self._draft = None
            if not settings.drift:
                self.drift = Drift()
            self._share_memory()
        known, self.schema = self.schema, schema
        if known.blank and known.categorical != schema.categorical:
            self._retype_bins()

    def _share_memory(self) -> None:
        for booster in (boosters := self._boosters):
            booster.configure(self.settings, self.settings.tree_params(len(boosters)))

    def _clear_pending(self) -> None:
        self.pending, self._leaves, self.n_pending, self._draft = [], [], 0, None

    def _retype_bins(self) -> None:
        self._draft = None
        if self.champion is not None:
            bins = self.champion.forest.bins.retyped(self.schema.categorical)
            for booster in self._boosters:
                booster.forest.bins = bins

    def _room(self, *, drafts: bool = False) -> int:
        """Return the rows that may still arrive before the trees change."""
        settings = self.settings
        if self.champion is None:
            size = min(_WARM_UP, 2 * settings.largest_block)
            size = min(size, _draft_sizes(self.n_pending)[1]) if drafts else size
        elif self.late_classes and self.late_classes.rows:
            size = settings.block_size(self.late_classes.rows[0].size)
        elif challenger := self.drift.challenger:
            # Two forests learn each block, so blocks are twice as long to cost as much.
            size = 2 * settings.block_size(challenger.forest.clock)
            size = min(size, settings.largest_block)
        else:
            size = settings.block_size(self.champion.forest.clock)
        return max(size - self.n_pending, 1)

    def _learn(
        self,
        rows: Samples,
        threads: Threads,
        before: np.ndarray | None,
        prepare: Callable[[], None],
        pause: Callable[[], None],
    ) -> None:
        """Call `prepare` before the trees change, and `pause` where they are sound."""
        # Rows without weight get their response, and leave no other trace.
        weighted, first, n_done = rows.weighted(), 0, 0
        while first < rows.size:
            n = min(self._room(drafts=before is not None), len(weighted) - n_done)
            if self.late_classes and self.late_classes.lacking is not None:
                codes = rows.y[weighted[n_done : n_done + n]].ravel()
                n = self.late_classes.until_arrival(codes)
            stop = int(weighted[n_done + n - 1]) + 1 if n else rows.size
            part = rows if stop - first == rows.size else rows.take(slice(first, stop))
            kept = weighted[n_done : n_done + n] - first if n < part.size else None
            out = None if before is None else before[..., first:stop]
            if self.champion and (self.settings.drift or out is not None):
                part, kept = self._respond(self.champion, part, kept, threads, out)
            elif out is not None and self.pending:
                out[:] = self.predict(part.X, threads)
            first += part.size
            part = part if kept is None else part.take(kept)
            n_done += part.size
            if part.size:
                self._receive(part, threads, prepare)
            pause()

    def _respond(
        self,
        champion: Booster,
        rows: Samples,
        kept: np.ndarray | None,
        threads: Threads,
        out: np.ndarray | None,
    ) -> tuple[Samples, np.ndarray | None]:
        """Show `rows` to the detector and the offsets, and write the outputs to `out`.

        Return the rows up to an alarm, if there is one, and the positions of those
        that are `kept` for their weight; None stands for all.
        """
        loss, drift = self.settings.objective, self.drift
        _, leaves, raw = champion.raw_predict(rows.X, threads)
        clipped = self.fence.clip(rows) if self.fence else rows
        at = slice(None) if kept is None else kept
        has_weight = kept is None or len(kept) > 0
        if drift.detector.is_settled and has_weight:
            n = drift.detector.scan(champion.errors_of(clipped, raw, loss, at))
            if drift.detector.is_alarmed:
                at, stop = (at, n) if kept is None else (kept[:n], kept[n - 1] + 1)
                rows, kept = rows.take(slice(stop)), None if kept is None else kept[:n]
                leaves, raw = leaves[:, :stop].copy(), raw[:, :stop].copy()
                clipped = clipped.take(slice(stop))
        before = champion.follow(clipped, self.settings, leaves, raw)
        if out is not None:
            out[..., : rows.size] = before
        if has_weight:
            self._leaves.append(leaves[:, at])
            if drift.challenger:
                drift.errors.append(champion.errors_of(clipped, before[1], loss, at))
        return rows, kept

    def _receive(
        self, rows: Samples, threads: Threads, prepare: Callable[[], None]
    ) -> None:
        """Let `rows` wait, or learn the block that they fill or an event cuts short."""
        has_arrived = self.late_classes and self.late_classes.note(rows)
        if rows.size < self._room() and not (
            has_arrived or self.drift.detector.is_alarmed
        ):
            self.pending.append(rows.copied())
            self.n_pending += rows.size
            return
        block = concatenate([*self.pending, rows])
        settings, leaves = self.settings, None
        fence = self.fence and self.fence.after(block)
        block = fence.clip(block) if fence else block
        champion = self.champion or self._warm_up(block, threads)
        if sum(part.shape[1] for part in self._leaves) == block.size:
            leaves = np.ascontiguousarray(np.concatenate(self._leaves, axis=1))
        prepare()
        self._clear_pending()
        is_learned, self.champion, self.fence = self.champion is None, champion, fence
        if not is_learned:
            leaves = None if self._refresh_bins(champion.forest, block) else leaves
            seen = champion.learn(block, settings.objective, threads, leaves)
            bins = champion.forest.bins
            self._rebin(self.hard_rows.sharpened(bins, seen.X, seen.g, seen.weight))
            if settings.drift and (
                winner := self.drift.watch(champion, block, seen, settings, threads)
            ):
                self.adopt(winner)
        if self.late_classes:
            self.late_classes.end_block(block, self.champion, settings, threads)

    def _warm_up(self, rows: Samples, threads: Threads) -> Booster:
        """Make the bins from the first rows, then learn those rows too."""
        settings = self.settings
        bins = settings.bins(rows.X, self.schema.categorical)
        return Booster.grow(settings, rows, bins, settings.tree_params(), threads)

    def _refresh_bins(self, forest: Forest, block: Samples) -> bool:
        """Check the bins now and then, or for new categories; tell if they changed."""
        bins, X = forest.bins, block.X
        self.until_bin_check -= block.size
        is_due = self.until_bin_check <= 0
        if block.size < MIN_BLOCK or not (is_due or bins.lack_categories(X)):
            return False
        has_changed = self._rebin(bins.refreshed(X))
        if is_due:  # Rebinning rewrites every histogram: the more there are, the rarer.
            delay = has_changed * forest.pool.nbytes // 1000
            self.until_bin_check = 8 * block.size + delay
        return has_changed

    def _rebin(self, bins: Bins) -> bool:
        if has_changed := bins is not self.booster.forest.bins:
            for booster in self._boosters:
                booster.forest.rebin(bins)
        return has_changed

    def state(self) -> State:
        """Return plain data for `from_state`."""
        return {
            "settings": save_fields(self.settings),
            "schema": to_plain(self.schema),
            "champion": self.champion and self.champion.state(),
            "drift": self.drift.state(),
            "hard_rows": self.hard_rows.state(),
            "fence": self.fence and save_fields(self.fence),
            "late_classes": self.late_classes and self.late_classes.state(),
            "pending": save_samples(self.pending),
            "until_bin_check": self.until_bin_check,
        }

    @classmethod
    def from_state(cls, state: State) -> "Stream":
        settings = load_fields(Settings, state["settings"])
        self = cls(settings, from_plain(Schema, state["schema"]))
        self.drift = Drift.from_state(state["drift"], settings)
        self.until_bin_check = state["until_bin_check"]
        if state["champion"]:
            self.champion = Booster.from_state(state["champion"], settings)
        self.hard_rows = HardRows.from_state(state["hard_rows"])
        if state["fence"] is not None:
            self.fence = Fence.from_state(state["fence"], settings.n_outputs)
        if state["late_classes"] is not None:
            self.late_classes = LateClasses.from_state(state["late_classes"], settings)
        self.pending = load_samples(state["pending"], settings.n_features)
        self.n_pending = sum(rows.size for rows in self.pending)
        if not (self.champion or self.pending):
            raise KeyError("champion")
        return self
