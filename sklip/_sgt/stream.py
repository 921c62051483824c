"""The driver of a stream: it cuts chunks into blocks, and keeps the bins fresh."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from sklip._base.interrupts import InterruptGuard
from sklip._base.plain import damaged
from sklip._base.warning import warn_user
from sklip._input.intervals import Intervals
from sklip._input.outliers import OutlierDetector, usual_ranges
from sklip._input.schema import Schema
from sklip._input.tables import Table
from sklip._sgt.booster import Booster
from sklip._sgt.drift import Drift
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.sharpening import HardRows
from sklip._sgt.forest.threads import SERIAL, Threads
from sklip._sgt.late_classes import LateClasses
from sklip._sgt.preloading import preload_kernels
from sklip._sgt.replay import Replay
from sklip._sgt.samples import Chunk, Samples, concatenate, joined
from sklip._sgt.settings import MIN_BLOCK, Settings

_WARM_UP = 1000


def _draft_sizes(n_rows: int) -> tuple[int, int]:
    """Return the counts around `n_rows`, four to a doubling, that get a new draft."""
    step = 1 << max(n_rows.bit_length() - 3, 0)
    return n_rows // step * step, (n_rows // step + 1) * step


@dataclass(eq=False)
class Stream:
    """Rows wait in `pending` until they fill a block, which the `champion` learns.

    During the warm-up there is no champion, and every row waits. Predictions then come
    from a draft: trees that are grown on demand from nearly all of those rows.

    The schema is kept here and not on the estimator, whose attributes are put back
    after Ctrl-C, because the trees may then have learned its new categories.
    """

    settings: Settings
    schema: Schema
    late_classes: LateClasses | None
    #: It has seen the waiting rows too, which are clipped when they are learned.
    outliers: OutlierDetector | None = None
    champion: Booster | None = None
    drift: Drift = field(default_factory=Drift)
    hard_rows: HardRows = field(default_factory=HardRows)
    replay: Replay | None = None
    pending: list[Samples] = field(default_factory=list)
    until_bin_check: int = 0
    n_epochs: int = 0  # of `fit`, if the stream began with that
    #: A draft is not saved, so it must grow again as it was. With up to this many rows
    #: waiting, its leaves move only by tests, and keep no running means.
    n_rows_without_means: int = 0
    #: None for classes, and in a stack, which has its own.
    intervals: Intervals | None = None
    #: The rows with weight so far, and their number at each alarm of `drift`.
    n_rows: int = 0
    drift_points: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.n_pending = sum(rows.size for rows in self.pending)
        self._leaves: list[np.ndarray] = []  # of those waiting rows that were routed
        self._draft: tuple[int, Booster, Intervals | None] | None = None
        self.failure = ""  # the name of the exception that left it half changed
        if self.settings.clips_targets and not self.outliers:
            self.outliers = OutlierDetector.start(self.settings.n_outputs)
            for rows in self.pending:
                self.outliers = self.outliers.after(rows.y)[0]

    @classmethod
    def start(cls, settings: Settings, schema: Schema) -> "Stream":
        """Return a stream that has learned nothing."""
        counts = np.zeros(settings.n_classes, dtype=np.int64)
        return cls(settings, schema, LateClasses(counts) if len(counts) else None)

    @property
    def booster(self) -> Booster:
        """The trees that predict."""
        return self.predictor()[0]

    def predictor(self) -> tuple[Booster, Intervals | None]:
        """Return the trees that predict, and their intervals."""
        self.check_sound()
        if self.champion is not None:
            return self.champion, self.intervals
        size, draft = _draft_sizes(self.n_pending)[0], self._draft
        if draft is None or draft[0] != size:
            rows = concatenate(self.pending).take(slice(size))
            if self.outliers:
                rows = rows._replace(y=rows.y.clip(*usual_ranges(rows.y)))
            means = size > self.n_rows_without_means
            draft = self._draft = size, *self._warm_up(rows, SERIAL, means)
            draft[1].forest.drop_histograms()
        return draft[1:]

    @property
    def nbytes(self) -> int:
        waiting = sum(rows.nbytes for rows in self._kept_rows)
        return waiting + sum(booster.forest.nbytes for booster in self._boosters)

    @property
    def _scores_each_row(self) -> bool:
        """Whether intervals are for the next row, and so may count on fresh offsets.

        Otherwise they learn the errors of the trees alone, a block ahead.
        """
        return self.settings.drift and self.settings.horizon == 1

    @property
    def _kept_rows(self) -> list[Samples]:
        replayed = (one.rows for one in (self.late_classes, self.replay) if one)
        return sum(replayed, self.pending + self.drift.suspects)

    @property
    def _boosters(self) -> list[Booster]:
        return [b for b in (self.champion, self.drift.challenger) if b is not None]

    def values(self, raw: np.ndarray) -> np.ndarray:
        """Return a regressor's predictions for raw outputs."""
        return np.exp(raw) if self.settings.has_log_link else raw

    def adopt(self, booster: Booster) -> None:
        """Make `booster` the champion, and watch it for drift afresh."""
        self.champion, self.drift, self.replay = booster, Drift(), None
        self.share_memory()

    def drop_statistics(self) -> None:
        """Keep only what predictions need."""
        (self.champion, intervals), self.drift.challenger = self.predictor(), None
        self.intervals = intervals and replace(intervals, rows=[], n_waiting=0)
        self.drift.suspects, self.drift.errors = [], []
        if self.late_classes:
            self.late_classes.rows = []
        self.replay = self.replay and Replay(self.replay.limit)
        self.hard_rows = HardRows()
        self._clear_pending()
        self.share_memory()
        self.champion.forest.drop_histograms()

    def holds_target(self, size: float) -> bool:
        """Tell whether a recent target was about as large as `size`."""
        return bool(self.outliers and np.abs(self.outliers.ends).max() > size / 2)

    def predict(self, X: Table, threads: Threads) -> np.ndarray:
        """Return raw outputs of shape (n_outputs, n_rows)."""
        return self.booster.predict(X, [self.settings.horizon], threads)[0]

    def partial_fit(
        self, chunk: Chunk, threads: Threads, before: np.ndarray | None
    ) -> None:
        """Do `configure` and `feed`, so that a failure leaves a sound model."""
        rows, schema, settings = chunk
        self.check_sound()
        preload_kernels(settings)
        if settings.task == "regression" and not self.intervals:
            self.intervals, self._draft = Intervals.start(settings.n_outputs), None
        if not isinstance(settings.loss, str):
            self._feed_or_undo(chunk, threads, before)
        elif before is None and self._only_waits(chunk):  # The guard would be slower.
            self._wait(rows, schema)
        else:
            with InterruptGuard(self._note_failure) as guard:
                self.configure(settings, schema)
                self.feed(rows, threads, before, pause=guard.let_through)

    def _feed_or_undo(
        self, chunk: Chunk, threads: Threads, before: np.ndarray | None
    ) -> None:
        """Learn under a user's loss, which may fail, or hang until Ctrl-C."""
        rows, schema, settings = chunk
        weighted, earlier = rows.take(rows.weighted()), copy.copy(self)
        earlier.pending, earlier.drift = list(self.pending), self.drift.copy()
        earlier.hard_rows = copy.copy(self.hard_rows)
        earlier._leaves, earlier.late_classes = [], copy.copy(self.late_classes)
        forests: dict[Booster, Forest] = {}

        def back_up() -> None:
            if not forests:
                forests.update(self._back_up(weighted, threads))

        try:
            self.configure(settings, schema)
            self.feed(rows, threads, before, back_up)
            if self.n_pending:  # A bad row must not wait, to fail every later chunk.
                self._try_loss(weighted.take(slice(-self.n_pending, None)), threads)
        except BaseException:
            vars(self).update(vars(earlier))
            for booster, forest in forests.items():
                booster.forest = forest
            self._retype_bins()
            self.share_memory()
            raise

    def _only_waits(self, chunk: Chunk) -> bool:
        """Tell whether `_wait` is all that `configure` and `feed` would do."""
        rows, schema, settings = chunk
        return (
            settings is self.settings
            and schema.blank == self.schema.blank
            and not settings.drift
            and (not self.late_classes or self.late_classes.lacking is None)
            and rows.size < self._room()
            and np.count_nonzero(rows.weight) == rows.weight.size
        )

    def _wait(self, rows: Samples, schema: Schema) -> None:
        outliers = self.outliers and self.outliers.after(rows.y)[0]
        new, size = [rows.copied()], rows.size
        self.pending += new  # With no call from here on, no signal's handler can run.
        self.n_pending, self.n_rows = self.n_pending + size, self.n_rows + size
        self.outliers, self.schema = outliers, schema

    def _note_failure(self, error: BaseException) -> None:
        if not isinstance(error, Warning):  # `feed` warns only once it is done.
            self.failure = type(error).__name__

    def check_sound(self) -> None:
        """Refuse further use of a model whose learning broke off half-way."""
        if self.failure:
            raise RuntimeError(
                f"This model is unusable, since {self.failure} was raised while it was "
                "changing in partial_fit. Load a saved copy, or fit it again."
            )

    def _back_up(self, rows: Samples, threads: Threads) -> dict[Booster, Forest]:
        """Return the forests as they are before `rows`.

        Copying large histograms would cost far more than learning the rows, so the loss
        is tried on those first instead. Should it still fail once the trees have moved,
        they come back as they were, but gather their statistics anew.
        """
        n_bytes = sum(booster.forest.pool.nbytes for booster in self._boosters)
        is_small = n_bytes < 4000 * max(rows.size, 1000)
        if not is_small:
            self._try_loss(rows, threads)
        return {b: b.forest.copy(histograms=is_small) for b in self._boosters}

    def _try_loss(self, rows: Samples, threads: Threads) -> None:
        """Let a user's loss fail on `rows` while that changes nothing."""
        for block in rows.blocks(self.settings.largest_block):
            self.booster.evaluate(block, self.settings.objective, threads)

    def configure(self, settings: Settings, schema: Schema) -> None:
        """Take on the settings and the schema that come with a chunk."""
        old, self.settings = self.settings, settings
        if settings is not old and settings != old:
            self._draft = None
            if not settings.drift:
                self.drift = Drift()
            self.share_memory()
        known, self.schema = self.schema, schema
        if known.blank and known.categorical != schema.categorical:
            self._retype_bins()

    def share_memory(self) -> None:
        """Let the champion and any challenger grow by the settings, in equal shares."""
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
        elif self.replay and self.replay.due:
            size = MIN_BLOCK
        elif self.late_classes and self.late_classes.rows:
            size = settings.block_size(self.late_classes.rows[0].size)
        elif challenger := self.drift.challenger:
            # Two forests learn each block, so blocks are twice as long to cost as much.
            size = 2 * settings.block_size(challenger.forest.clock)
            size = min(size, settings.largest_block)
        else:
            size = settings.block_size(self.champion.forest.clock)
        return max(size - self.n_pending, 1)

    def feed(
        self,
        rows: Samples,
        threads: Threads,
        before: np.ndarray | None,
        prepare: Callable[[], None] = lambda: None,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        """Learn `rows`, and fill `before` with the raw outputs from just before each.

        Its shape is (2, n_outputs, n_rows): what `predict` would have given, and the
        same with the offsets that are trusted for the next row. `prepare` is called
        before the trees change, and `pause` where they are sound.
        """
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
                part, kept = self._test_rows(self.champion, part, kept, threads, out)
            elif out is not None and self.pending:
                out[:] = self.predict(part.X, threads)
            first += part.size
            part = part if kept is None else part.take(kept)
            n_done += part.size
            if part.size:
                self._receive(part, threads, prepare)
            pause()
        grown = self.champion if self.n_pending < rows.size else None
        if grown and (shortage := grown.forest.shortage(self.settings.tree_bytes)):
            warn_user(shortage)

    def _test_rows(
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
        at, clipped = slice(None) if kept is None else kept, rows
        if self.outliers and self.settings.drift:
            clipped = rows._replace(y=rows.y.astype(np.float64))
            clipped.y[at] = self.outliers.after(rows.y[at])[1]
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
            if self.intervals and self._scores_each_row:
                seen = clipped.take(at)
                self.intervals = self._intervals_after(seen, before[0][:, at])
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
            return self._wait(rows, self.schema)
        block = concatenate([*self.pending, rows])
        settings, leaves = self.settings, None
        if self.outliers:
            self.outliers = self.outliers.after(rows.y)[0]
            block = block._replace(y=self.outliers.clip(block.y))
        if (champion := self.champion) is None:
            champion, self.intervals = self._warm_up(block, threads)
        if sum(part.shape[1] for part in self._leaves) == block.size:
            leaves = np.ascontiguousarray(np.concatenate(self._leaves, axis=1))
        prepare()
        self._clear_pending()
        self.n_rows += rows.size
        if self.drift.detector.is_alarmed:
            self.drift_points = [*self.drift_points, self.n_rows]
            logging.getLogger("sklip").info("Drift after %d rows.", self.n_rows)
        has_warmed_up = self.champion is None  # That has learned the block already.
        self.champion = champion
        if not has_warmed_up:
            leaves = None if self._refresh_bins(champion.forest, block) else leaves
            seen = champion.learn(block, settings.objective, threads, leaves)
            if not self._scores_each_row:
                self.intervals = self._intervals_after(block, seen.raw, is_block=True)
            bins = champion.forest.bins
            self._rebin(self.hard_rows.sharpened(bins, seen.X, seen.g, seen.weight))
            if settings.drift and (
                winner := self.drift.watch(champion, block, seen, settings, threads)
            ):
                self.adopt(winner)
        if self.late_classes:
            self.late_classes.end_block(block, self.champion, settings, threads)
        if self.replay:
            self.replay = self.replay.after(block, self.champion, settings, threads)

    def _intervals_after(
        self, rows: Samples, raw: np.ndarray, *, is_block: bool = False
    ) -> Intervals | None:
        """Return the intervals that have seen the outputs `raw` for new `rows`."""
        if not self.intervals:
            return None
        predicted = self.values(raw.T)
        return self.intervals.after(rows.X, predicted, *rows[1:], is_block=is_block)

    def _warm_up(
        self, rows: Samples, threads: Threads, means: bool = True
    ) -> tuple[Booster, Intervals | None]:
        """Make the bins from the first rows, then learn those rows too."""
        settings = self.settings
        bins = settings.bins(rows.X, self.schema.categorical)
        params, raw = settings.tree_params(), np.empty((settings.n_outputs, rows.size))
        booster = Booster.warm_up(settings, rows, bins, params, threads, means, raw)
        return booster, self._intervals_after(rows, raw)

    def _refresh_bins(self, forest: Forest, block: Samples) -> bool:
        """Check the bins now and then, or for new categories; tell if they changed."""
        bins, X = forest.bins, block.X
        self.until_bin_check -= block.size
        is_due = self.until_bin_check <= 0
        # A rare flag may miss every block that is due, yet hold most of a total.
        is_urgent = self.settings.task == "regression" and bins.lack_values(X)
        if block.size < MIN_BLOCK or not (
            is_due or is_urgent or bins.lack_categories(X)
        ):
            return False
        has_changed = self._rebin(bins.refreshed(X))
        if is_due:  # Rebinning rewrites every histogram: the more there are, the rarer.
            delay = has_changed * forest.pool.nbytes // 1000
            self.until_bin_check = 8 * block.size + delay
        return has_changed

    def _rebin(self, bins: Bins) -> bool:
        return max(booster.forest.rebin(bins) for booster in self._boosters)

    def compacted(self) -> "Stream":
        self.check_sound()
        return replace(self, pending=joined(self.pending))

    def check_loaded(self) -> None:
        settings, late, outliers = self.settings, self.late_classes, self.outliers
        if not (
            (self.champion or self.pending)
            and all(rows.X.shape[1] == settings.n_features for rows in self._kept_rows)
            and all(booster.is_whole(settings) for booster in self._boosters)
            and (not late or len(late.counts) == settings.n_classes)
            and (not outliers or len(outliers.ends) == settings.n_outputs)
        ):
            raise damaged("Stream", "its parts do not agree")
