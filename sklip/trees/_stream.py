"""The driver of a stream: it cuts chunks into blocks, mends bins and handles drift."""

import copy
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from sklip._common.tables import Table, Vocabulary, blank_columns
from sklip._forest import SERIAL, Threads
from sklip.trees._booster import Booster, Lesson, Rows, block_size, stack_rows
from sklip.trees._drift import Alarm, Trial
from sklip.trees._interrupts import Uninterrupted
from sklip.trees._settings import Settings
from sklip.trees._tracking import Tracker

_WARM_UP = 1000
_PREDICTION_CELLS = 2**19  # pairs of a row and a tree that are routed at once


def _checkpoint(n_rows: int) -> tuple[int, int]:
    """Return the counts around `n_rows` at which a warming model is built anew."""
    step = 1 << max(n_rows.bit_length() - 3, 0)
    return n_rows // step * step, (n_rows // step + 1) * step


class Stream:
    """Rows wait in `pending` until they fill a block.

    During the warm-up `champion` is None and every row waits. Predictions then come
    from a *draft*: trees grown on demand from the rows up to the last checkpoint.
    """

    def __init__(
        self, settings: Settings, vocabulary: Vocabulary, seed: int, X: Table
    ) -> None:
        self.settings, self.vocabulary, self.seed = settings, vocabulary, seed
        self.blank: list[int] = []  # columns without a value so far, of open kind
        self.n_features, self.is_sparse = X.shape[1], sparse.issparse(X)
        self.champion: Booster | None = None
        self.challenger: Booster | None = None
        self.alarm, self.tracker = Alarm(), settings.tracker()
        self.trial: Trial | None = None
        self.pending: list[Rows] = []
        self.n_pending = self.until_bin_check = 0
        self._draft: tuple[int, Booster] | None = None
        self._plan()

    def _plan(self) -> None:
        kind = sparse.csr_array if self.is_sparse else np.zeros
        like = kind((0, self.n_features))
        self._largest = self.settings.largest_block(like)
        self._tree_bytes = self.settings.tree_bytes(like)

    @property
    def booster(self) -> Booster:
        """The trees that predict."""
        if self.champion is not None:
            return self.champion
        size, draft = _checkpoint(self.n_pending)[0], self._draft
        if draft is None or draft[0] != size:
            rows = stack_rows(self.pending).take(slice(size))
            draft = self._draft = size, self._grow_first(rows, SERIAL)
            draft[1].forest.drop_histograms()
        return draft[1]

    @property
    def nbytes(self) -> int:
        forests = [booster.forest for booster in self._boosters]
        return sum(f.nbytes for f in forests) + sum(r.nbytes for r in self.pending)

    @property
    def _boosters(self) -> list[Booster]:
        return [b for b in (self.champion, self.challenger) if b is not None]

    def shortage(self) -> str | None:
        """Return a message if the memory limit keeps the trees from splitting."""
        return (
            self.champion.forest.shortage(self._tree_bytes) if self.champion else None
        )

    def _configure(self, settings: Settings) -> None:
        """Go on under new settings, which must keep the shape of the trees."""
        old, self.settings = self.settings, settings
        if settings == old:
            return
        self._draft = None
        if not settings.drift:
            self.challenger, self.trial = None, None
        if self.tracker is None or settings.tracker() is None:
            self.tracker = settings.tracker()
        self._plan()
        self._share_memory()

    def adopt(self, booster: Booster) -> None:
        """Make `booster` the trees that predict, and watch it for drift afresh."""
        self.champion, self.challenger, self.trial = booster, None, None
        self.alarm, self.tracker = Alarm(), self.settings.tracker()
        self._share_memory()

    def shed(self) -> None:
        """Keep only what predictions need."""
        self.champion, self.challenger, self.trial = self.booster, None, None
        self.pending, self.n_pending, self._draft = [], 0, None
        self._share_memory()
        self.champion.forest.drop_histograms()

    def predict(self, X: Table, threads: Threads) -> np.ndarray:
        """Return raw outputs of shape (n_outputs, n_rows)."""
        booster, parts = self.booster, []
        step = max(_PREDICTION_CELLS // booster.forest.n_trees, 128)
        for first in range(0, X.shape[0], step):
            part = X if X.shape[0] <= step else X[first : first + step]
            _, leaves, raw = booster.respond(part, threads)
            if self.tracker is not None:
                self.tracker.adjust(booster.forest.stats, leaves, raw)
            parts.append(raw)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def learn(
        self,
        rows: Rows,
        vocabulary: Vocabulary,
        settings: Settings,
        threads: Threads,
        before: np.ndarray | None,
    ) -> None:
        """Learn `rows`, and fill `before` with the raw outputs just before each."""
        if isinstance(settings.loss, str):
            self._prepare(rows.X, vocabulary, settings)
            return self._learn(rows, threads, before)
        counted = rows.take(rows.counted())
        attributes, boosters = self._attributes(), {}
        try:
            self._prepare(rows.X, vocabulary, settings)
            if rows.size >= self._room():
                boosters = self._back_up(counted, threads)
            self._learn(rows, threads, before)
            if self.n_pending:  # A bad row must not wait, to fail every later chunk.
                self._try_loss(counted.take(slice(-self.n_pending, None)), threads)
        except BaseException:
            self._restore(attributes, boosters)
            raise

    def _prepare(self, X: Table, vocabulary: Vocabulary, settings: Settings) -> None:
        """Take on the settings and the categories that come with the rows `X`."""
        if settings is not self.settings:
            self._configure(settings)
        old, self.vocabulary = self.vocabulary, vocabulary
        if self.blank:
            self.blank = blank_columns(X, self.blank)
            if old.keys() != vocabulary.keys():
                self._retype_bins()

    def _retype_bins(self) -> None:
        self._draft = None
        if self.champion is not None:
            bins = self.champion.forest.bins.retyped(list(self.vocabulary))
            for booster in self._boosters:
                booster.forest.bins = bins

    def _try_loss(self, rows: Rows, threads: Threads) -> None:
        """Let a user's loss fail on `rows` while that changes nothing."""
        for first in range(0, rows.size, self._largest):
            block = rows.take(slice(first, first + self._largest))
            self.booster.study(block, self.settings.objective, threads)

    def _room(self, *, drafts: bool = False) -> int:
        """Return the rows that may still arrive before the trees change."""
        if self.champion is None:
            size = min(_WARM_UP, 2 * self._largest)
            size = min(size, _checkpoint(self.n_pending)[1]) if drafts else size
        else:
            youngest = self.challenger or self.champion
            size = block_size(youngest.forest.clock, self._largest)
        return max(size - self.n_pending, 1)

    def _learn(self, rows: Rows, threads: Threads, before: np.ndarray | None) -> None:
        # Rows without weight get their response, and leave no other trace.
        counted = rows.counted()
        first = n_done = 0
        while first < rows.size:
            n = min(self._room(drafts=before is not None), len(counted) - n_done)
            stop = counted[n_done + n - 1] + 1 if n else rows.size
            part = rows if stop - first == rows.size else rows.take(slice(first, stop))
            if self.champion is not None and self.tracker is not None:
                raw = self._track(self.champion, self.tracker, part, threads)
                if before is not None:
                    before[:, first:stop] = raw
            elif before is not None and (self.champion or self.pending):
                before[:, first:stop] = self.predict(part.X, threads)
            if n < part.size:
                part = part.take(counted[n_done : n_done + n] - first)
            if n:
                self._receive(part, threads)
            first, n_done = stop, n_done + n

    def _track(
        self, booster: Booster, tracker: Tracker, rows: Rows, threads: Threads
    ) -> np.ndarray:
        _, leaves, raw = booster.respond(rows.X, threads)
        y = self.settings.objective.targets(rows.y)
        tracker.follow(booster.forest.stats, leaves, raw, y, rows.weight.T.copy())
        return raw

    def _receive(self, rows: Rows, threads: Threads) -> None:
        if rows.size < self._room():
            self.pending.append(rows.copied())
            self.n_pending += rows.size
            return
        block = stack_rows([*self.pending, rows])
        champion = self.champion or self._grow_first(block, threads)
        # A user's loss may hang, so it stays open to Ctrl-C, which undoes the chunk.
        with Uninterrupted() if isinstance(self.settings.loss, str) else nullcontext():
            self.pending, self.n_pending, self._draft = [], 0, None
            if self.champion is None:
                self.champion = champion
            else:
                self._mend_bins(champion, block)
                self._learn_block(champion, block, threads)

    def _grow_first(self, rows: Rows, threads: Threads) -> Booster:
        """Make the bins from the warm-up rows, then learn those rows too."""
        settings, params = self.settings, self.settings.tree_params(self._tree_bytes)
        bins = settings.bins(rows.X, list(self.vocabulary))
        booster = Booster.start(settings, rows, bins, self.seed, params)
        while (done := booster.forest.clock) < rows.size:
            block = rows.take(slice(done, done + block_size(done, self._largest)))
            lesson = booster.study(block, settings.objective, threads)
            booster.learn(lesson, settings.objective, threads)
        return booster

    def _mend_bins(self, champion: Booster, block: Rows) -> None:
        self.until_bin_check -= block.size
        if self.until_bin_check > 0:
            return
        self.until_bin_check = 8 * block.size
        bins = champion.forest.bins.refreshed(block.X)
        if bins is not champion.forest.bins:
            for booster in self._boosters:
                booster.forest.rebin(bins)
            # Rebinning rewrites every histogram, so the more there are, the rarer.
            self.until_bin_check += champion.forest.pool.nbytes // 1000

    def _learn_block(self, champion: Booster, block: Rows, threads: Threads) -> None:
        lesson = champion.study(block, self.settings.objective, threads)
        champion.learn(lesson, self.settings.objective, threads)
        if self.settings.drift:
            self._watch(champion, block, lesson, threads)

    def _watch(
        self, champion: Booster, block: Rows, lesson: Lesson, threads: Threads
    ) -> None:
        """Grow a challenger from each alarm on, and hand over if it proves better."""
        objective = self.settings.objective
        misfit = lesson.misfit(objective)
        if self.challenger is not None and self.trial is not None:
            rival = self.challenger.study(block, objective, threads)
            self.challenger.learn(rival, objective, threads)
            if self.trial.is_won(misfit - rival.misfit(objective)):
                return self.adopt(self.challenger)
            if self.trial.is_over(self.alarm.level):
                self.challenger, self.trial = None, None
                self._share_memory()
        if self.alarm.rings(misfit):
            self.trial, self.alarm = Trial(self.alarm.level), Alarm()
            self.challenger, params = (
                None,
                self.settings.tree_params(self._tree_bytes / 2),
            )
            champion.forest.set_params(params)
            bins = champion.forest.bins
            self.challenger = Booster.start(
                self.settings, block, bins, self.seed, params
            )
            self.challenger.unit = champion.unit

    def _share_memory(self) -> None:
        boosters = self._boosters
        for booster in boosters:
            booster.forest.set_params(
                self.settings.tree_params(self._tree_bytes / len(boosters))
            )

    def _attributes(self) -> dict[str, Any]:
        """Return, for `_restore`, a copy of all but the trees."""
        changed_in_place = "pending", "alarm", "trial"
        return vars(self) | {k: copy.copy(getattr(self, k)) for k in changed_in_place}

    def _back_up(self, rows: Rows, threads: Threads) -> dict[str, Any]:
        """Return, for `_restore`, the trees as they are before `rows`.

        Copying large histograms would cost far more than learning the rows, so the loss
        is tried on those first instead. Should it still fail once the trees have moved,
        they come back as they were, but gather their statistics anew.
        """
        n_bytes = sum(booster.forest.pool.nbytes for booster in self._boosters)
        is_small = n_bytes < 4000 * max(rows.size, 1000)
        if not is_small:
            self._try_loss(rows, threads)
        states = (booster.state(histograms=is_small) for booster in self._boosters)
        return dict(zip(("champion", "challenger"), states, strict=False))

    def _restore(self, attributes: dict[str, Any], boosters: dict[str, Any]) -> None:
        vars(self).update(attributes)
        vars(self).update({k: Booster.from_state(v) for k, v in boosters.items()})
        self._retype_bins()
        self._share_memory()

    def state(self) -> dict[str, Any]:
        """Return plain data for `from_state`."""
        state = {k: v for k, v in vars(self).items() if not k.startswith("_")}
        for name in ("settings", "champion", "challenger", "tracker"):
            state[name] = state[name] and state[name].state()
        for name in ("alarm", "trial"):
            state[name] = state[name] and asdict(state[name])
        state["pending"] = [tuple(stack_rows(self.pending))] if self.pending else []
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Stream":
        self = cls.__new__(cls)
        vars(self).update(state, _draft=None)
        self.settings, self.alarm = (
            Settings(**state["settings"]),
            Alarm(**state["alarm"]),
        )
        self.champion = state["champion"] and Booster.from_state(state["champion"])
        self.challenger = state["challenger"] and Booster.from_state(
            state["challenger"]
        )
        self.tracker = state["tracker"] and Tracker.from_state(state["tracker"])
        self.trial = state["trial"] and Trial(**state["trial"])
        self.pending = [Rows(*parts).copied() for parts in state["pending"]]
        self._plan()
        return self
