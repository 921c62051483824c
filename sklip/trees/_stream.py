"""The driver of a stream: it cuts chunks into blocks, and keeps the bins fresh."""

import copy

import numpy as np

from sklip._common.formats import Axes, State, check_axes, load_fields, save_fields
from sklip._common.tables import Schema, Table
from sklip._forest import SERIAL, Forest, Threads
from sklip.trees._booster import Booster
from sklip.trees._drift import Drift
from sklip.trees._interrupts import InterruptGuard
from sklip.trees._samples import Samples, concatenate
from sklip.trees._settings import Settings

_WARM_UP = 1000
_PREDICTION_CELLS = 2**19  # pairs of a row and a tree that are routed at once
_PENDING_AXES: Axes = {"X": ("rows", "features"), "y": ("rows",), "weight": ("rows",)}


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
        self.settings, self.schema, self.drift = settings, schema, Drift(settings)
        self.champion: Booster | None = None
        self.pending: list[Samples] = []
        self.n_pending = self.until_bin_check = 0
        self._draft: tuple[int, Booster] | None = None

    @property
    def booster(self) -> Booster:
        """The trees that predict."""
        if self.champion is not None:
            return self.champion
        size, draft = _draft_sizes(self.n_pending)[0], self._draft
        if draft is None or draft[0] != size:
            rows = concatenate(self.pending).take(slice(size))
            draft = self._draft = size, self._warm_up(rows, SERIAL)
            draft[1].forest.drop_histograms()
        return draft[1]

    @property
    def nbytes(self) -> int:
        waiting = sum(rows.nbytes for rows in self.pending)
        return waiting + sum(booster.forest.nbytes for booster in self._boosters)

    @property
    def _boosters(self) -> list[Booster]:
        return [b for b in (self.champion, self.drift.challenger) if b is not None]

    def adopt(self, booster: Booster) -> None:
        """Make `booster` the champion, and watch it for drift afresh."""
        self.champion, self.drift = booster, Drift(self.settings)
        self._share_memory()

    def drop_statistics(self) -> None:
        """Keep only what predictions need."""
        self.champion, self.drift.challenger = self.booster, None
        self.pending, self.n_pending, self._draft = [], 0, None
        self._share_memory()
        self.champion.forest.drop_histograms()

    def predict(self, X: Table, threads: Threads) -> np.ndarray:
        """Return raw outputs of shape (n_outputs, n_rows)."""
        booster, parts = self.booster, []
        step = max(_PREDICTION_CELLS // booster.forest.n_trees, 128)
        for first in range(0, X.shape[0], step):
            part = X if X.shape[0] <= step else X[first : first + step]
            _, leaves, raw = booster.raw_predict(part, threads)
            if self.drift.offsets is not None:
                self.drift.offsets.add(booster.forest, leaves, raw)
            parts.append(raw)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def learn(
        self,
        rows: Samples,
        schema: Schema,
        settings: Settings,
        threads: Threads,
        before: np.ndarray | None,
    ) -> None:
        """Learn `rows`, and fill `before` with the raw outputs just before each."""
        if isinstance(settings.loss, str):  # It cannot fail, so it needs no backup.
            self._configure(settings, schema)
            return self._learn(rows, threads, before)
        weighted, earlier, forests = rows.take(rows.weighted()), copy.copy(self), {}
        earlier.pending, earlier.drift = list(self.pending), self.drift.copy()
        try:
            self._configure(settings, schema)
            if rows.size >= self._room():
                forests = self._back_up(weighted, threads)
            self._learn(rows, threads, before)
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
            self.drift.configure(settings)
            self._share_memory()
        known, self.schema = self.schema, schema
        if known.blank and known.categorical != schema.categorical:
            self._retype_bins()

    def _share_memory(self) -> None:
        for booster in (boosters := self._boosters):
            booster.forest.set_params(self.settings.tree_params(len(boosters)))

    def _retype_bins(self) -> None:
        self._draft = None
        if self.champion is not None:
            bins = self.champion.forest.bins.retyped(self.schema.categorical)
            for booster in self._boosters:
                booster.forest.bins = bins

    def _room(self, *, drafts: bool = False) -> int:
        """Return the rows that may still arrive before the trees change."""
        if self.champion is None:
            size = min(_WARM_UP, 2 * self.settings.largest_block)
            size = min(size, _draft_sizes(self.n_pending)[1]) if drafts else size
        else:
            youngest = self.drift.challenger or self.champion
            size = self.settings.block_size(youngest.forest.clock)
        return max(size - self.n_pending, 1)

    def _learn(
        self, rows: Samples, threads: Threads, before: np.ndarray | None
    ) -> None:
        # Rows without weight get their response, and leave no other trace.
        weighted, first, n_done = rows.weighted(), 0, 0
        with InterruptGuard() as guard:
            while first < rows.size:
                n = min(self._room(drafts=before is not None), len(weighted) - n_done)
                stop = int(weighted[n_done + n - 1]) + 1 if n else rows.size
                is_all = stop - first == rows.size
                part = rows if is_all else rows.take(slice(first, stop))
                out = None if before is None else before[:, first:stop]
                self._respond(part, threads, out)
                if n < part.size:
                    part = part.take(weighted[n_done : n_done + n] - first)
                if n:
                    self._receive(part, threads, guard)
                if guard.is_pressed:
                    guard.release()
                first, n_done = stop, n_done + n

    def _respond(self, rows: Samples, threads: Threads, out: np.ndarray | None) -> None:
        """Let the offsets learn `rows`, and write the raw outputs from before each."""
        if self.champion is not None and self.drift.offsets is not None:
            _, leaves, raw = self.champion.raw_predict(rows.X, threads)
            y, weight = self.settings.objective.targets(rows.y), rows.weight.T.copy()
            self.drift.offsets.add(self.champion.forest, leaves, raw, y, weight)
            if out is not None:
                out[:] = raw
        elif out is not None and (self.champion or self.pending):
            out[:] = self.predict(rows.X, threads)

    def _receive(self, rows: Samples, threads: Threads, guard: InterruptGuard) -> None:
        """Let `rows` wait, or learn the block that they fill."""
        if rows.size < self._room():
            self.pending.append(rows.copied())
            self.n_pending += rows.size
            return
        block, settings = concatenate([*self.pending, rows]), self.settings
        champion = self.champion or self._warm_up(block, threads)
        # A user's loss may hang, so it stays open to Ctrl-C, which undoes the chunk.
        if isinstance(settings.loss, str):
            guard.hold()
        self.pending, self.n_pending, self._draft = [], 0, None
        if self.champion is None:
            self.champion = champion
            return
        self._refresh_bins(champion.forest, block)
        seen = champion.learn(block, settings.objective, threads)
        if winner := self.drift.watch(champion, block, seen, threads):
            self.adopt(winner)

    def _warm_up(self, rows: Samples, threads: Threads) -> Booster:
        """Make the bins from the first rows, then learn those rows too."""
        settings = self.settings
        bins = settings.bins(rows.X, self.schema.categorical)
        booster = Booster.start(settings, rows, bins, settings.tree_params())
        while (done := booster.forest.clock) < rows.size:
            block = rows.take(slice(done, done + settings.block_size(done)))
            booster.learn(block, settings.objective, threads)
        return booster

    def _refresh_bins(self, forest: Forest, block: Samples) -> None:
        self.until_bin_check -= block.size
        if self.until_bin_check > 0:
            return
        self.until_bin_check = 8 * block.size
        if (bins := forest.bins.refreshed(block.X)) is not forest.bins:
            for booster in self._boosters:
                booster.forest.rebin(bins)
            # Rebinning rewrites every histogram, so the more there are, the rarer.
            self.until_bin_check += forest.pool.nbytes // 1000

    def state(self) -> State:
        """Return plain data for `from_state`."""
        return {
            "settings": save_fields(self.settings),
            "schema": self.schema.state(),
            "champion": self.champion and self.champion.state(),
            "drift": self.drift.state(),
            "pending": concatenate(self.pending)._asdict() if self.pending else None,
            "until_bin_check": self.until_bin_check,
        }

    @classmethod
    def from_state(cls, state: State) -> "Stream":
        settings = load_fields(Settings, state["settings"])
        self = cls(settings, Schema.from_state(state["schema"]))
        self.drift.load(state["drift"])
        self.until_bin_check = state["until_bin_check"]
        if state["champion"]:
            self.champion = Booster.from_state(state["champion"], settings)
        if (waiting := state["pending"] or {}) or not self.champion:
            rows = Samples(waiting["X"], waiting["y"], waiting["weight"]).copied()
            check_axes(rows, _PENDING_AXES, features=settings.n_features)
            self.pending, self.n_pending = [rows], rows.size
        return self
