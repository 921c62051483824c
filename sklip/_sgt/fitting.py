"""`fit`: bags of trees that stop by their out-of-bag loss, joined into one booster."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from sklip._base.decision import fit_temperature
from sklip._input.bags import SHRINKAGE, deal_bags
from sklip._input.folds import hold_out
from sklip._input.intervals import Intervals
from sklip._input.outliers import usual_ranges
from sklip._input.tables import Table
from sklip._sgt.booster import Booster
from sklip._sgt.epochs import Epochs, sample_of
from sklip._sgt.forest.joining import mean_of
from sklip._sgt.forest.params import UNLIMITED
from sklip._sgt.forest.records import WEIGHT
from sklip._sgt.forest.threads import SERIAL, Threads
from sklip._sgt.interactions import Pair, missed_pairs, split_for_pairs
from sklip._sgt.losses import REFERENCE, BuiltinLoss, predictions
from sklip._sgt.partitions import Partitions
from sklip._sgt.replay import Replay
from sklip._sgt.samples import Samples
from sklip._sgt.settings import NODE_BYTES
from sklip._sgt.stream import Stream

#: Each bag's training rows and held-out rows.
Splits = list[tuple[np.ndarray, np.ndarray]]

# Trees that leave this share of the error may have missed a pure interaction.
_STUCK, _PROBE_ROWS = 0.75, 20_000
# The bags are scored once each has seen so many rows, and then as the passes grow.
_FIRST_ROWS, _GROWTH = 8000, 1.5
# The mean of the bags still improves once each alone overfits. So they go on while the
# loss is within a share of its best, and of what the best has gained over a constant.
_SLACK_OF_LOSS, _SLACK_OF_GAIN = 0.01, 0.05
_LEAST_GAIN = 0.005  # over two stages


class HeldOut(NamedTuple):
    """For each of the `splits`, the raw outputs on its held-out rows."""

    splits: Splits
    raw: list[np.ndarray]

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([held for _, held in self.splits])


class Trained(NamedTuple):
    """The mean of the bags, their passes, and the share of the error that they left."""

    booster: Booster
    n_epochs: int
    left: float
    held_out: HeldOut


def _count_epochs(n_rows: int, n_bags: int) -> int:
    """Return the passes for "auto", which for bags are the most."""
    if n_bags > 1:
        return max(min(max(27, 40_000 // n_rows), 400, 500_000 // n_rows), 4)
    return max(min(max(20, 40_000 // n_rows), 200, 2_000_000 // n_rows), 3)


@dataclass
class Fitting:
    """One call of `fit`, in place of a new `stream`'s warm-up.

    It learns distinct `rows`, or a `table` that they sample.
    """

    stream: Stream
    rows: Samples
    groups: np.ndarray | None
    max_epochs: int | None
    threads: Threads
    bar: tqdm
    table: Partitions | None = None

    def __post_init__(self) -> None:
        rows, stream, table = self.rows, self.stream, self.table
        self.settings = settings = stream.settings
        if stream.outliers:
            stream.outliers = stream.outliers.after(rows.y)[0]
            ranges = table.clip_targets() if table else usual_ranges(rows.y)
            self.rows = rows._replace(y=rows.y.clip(*ranges))
        n_rows = (table or rows).size
        self.last_epoch = self.max_epochs or _count_epochs(n_rows, settings.n_bags)
        self.rng = np.random.default_rng(settings.seed)
        X = rows.X[sample_of(np.arange(rows.size), settings, self.rng)]
        self.bins = settings.bins(X, stream.schema.categorical, repeated=True)
        self.pairs: list[Pair] = []

    def run(self, n_held_out: int) -> HeldOut:
        """Train the model, and return the out-of-bag outputs.

        Without bags, more trees are grown to score `n_held_out` rows, if possible.
        """
        rows, n_bags, every = self.rows, self.settings.n_bags, np.arange(self.rows.size)
        y = rows.y.ravel() if rows.y.size == rows.size else rows.y
        splits = deal_bags(rows.size, max(n_bags, 4), self.rng, y, self.groups)
        own = splits[:n_bags] if n_bags > 1 else [(every, every[:0])]
        trained, discount = self._train(own, discount_repeats=True), True
        if n_bags > 1 and (pairs := self._missed_pairs(trained.booster)):
            self.pairs = pairs
            trained = self._train(own, discount_repeats=True)
        if trained.left > _STUCK and self._repeats_help(trained.booster):
            trained, discount = self._train(own, discount_repeats=False), False
        self._settle(trained.booster)
        held_out = trained.held_out
        if n_bags == 1 and n_held_out and len(splits[0][1]):
            splits = splits[: math.ceil(n_held_out / len(splits[0][1]))]
            held_out = self._train(splits, discount).held_out
        self.bar.total = self.bar.n  # The bags may have stopped early.
        self._hand_over(trained)
        return held_out

    def _hand_over(self, trained: Trained) -> None:
        """Let the stream go on from the `trained` trees."""
        rows, stream, settings = self.rows, self.stream, self.settings
        stream.adopt(trained.booster)
        stream.drop_statistics()
        stream.n_epochs = trained.n_epochs
        if stream.late_classes:
            stream.late_classes.end_block(rows, trained.booster, settings, SERIAL)
        # The replay waits for about as many rows as a bag has learned.
        if limit := min(7 * rows.size // 8, settings.largest_replay):
            stream.replay = Replay(limit)

    def _train(self, splits: Splits, discount_repeats: bool) -> Trained:
        """Train a bag for each split. They take turns, so as to stop together."""
        settings, max_leaves = self.settings, UNLIMITED
        if settings.n_bags > 1:  # All of their nodes must fit into one forest.
            n_trees = settings.n_members * settings.n_outputs
            max_leaves = int(min(settings.tree_bytes / (4 * NODE_BYTES * n_trees), 1e9))
        bags = [
            Epochs(
                settings.of_bag(k),
                self.bins,
                self.rows,
                at,
                n_rows=self.table.size - len(out) if self.table else len(at),
                discount_repeats=discount_repeats,
                max_leaves=max(max_leaves, 2),
            )
            for k, (at, out) in enumerate(splits)
        ]
        for bag in bags if self.pairs else ():
            split_for_pairs(bag.booster.forest, self.pairs)
            bag.booster.forest.drop_histograms()
        self.bar.reset(self.last_epoch * sum(bag.n_rows for bag in bags))
        held = self.rows.take(HeldOut(splits, []).rows)
        if settings.n_bags == 1 or not held.size:
            return self._advance(bags, splits, 0, self.last_epoch)
        kept = self._advance(bags, splits, 0, 0)
        losses, n_epochs = [self._score(kept, held)[0]], 0
        while n_epochs < self.last_epoch:
            stop = max(_GROWTH * n_epochs, _FIRST_ROWS / self.rows.size, 2)
            latest = self._advance(bags, splits, n_epochs, math.ceil(stop))
            loss, temperature = self._score(latest, held)
            n_epochs, best = latest.n_epochs, min(*losses, loss)
            slack = min(_SLACK_OF_LOSS * best, _SLACK_OF_GAIN * (losses[0] - best))
            is_worse = loss > best + slack and len(losses) > 1
            if not is_worse:
                kept = _tempered(latest, temperature)
            is_level = len(losses) > 2 and abs(loss - losses[-2]) <= _LEAST_GAIN * loss
            # Trees that trust repeated rows find an interaction late, and all at once.
            if discount_repeats and (is_worse or is_level):
                break
            losses.append(loss)
        return kept

    def _advance(
        self, bags: list[Epochs], splits: Splits, n_done: int, n_epochs: int
    ) -> Trained:
        """Take the bags to `n_epochs`: side by side, or one with all threads."""
        n_epochs = min(n_epochs, self.last_epoch)
        inner = self.threads if len(bags) == 1 else SERIAL

        def advance(first: int, stop: int) -> None:
            for bag in bags[first:stop]:
                bag.run(self.rows, n_epochs - n_done, inner, self.bar)

        if self.table and n_epochs:
            held = [at for _, at in splits]
            bags[:] = self.table.run(bags, held, n_epochs - n_done, self.threads.n_jobs)
            self.bar.update((n_epochs - n_done) * sum(bag.n_rows for bag in bags))
        else:
            self.threads.map(advance, len(bags), UNLIMITED)
        boosters = [bag.booster for bag in bags]
        raw = [
            one.predict(self.rows.X[at], [1], self.threads)[0]
            for one, (_, at) in zip(boosters, splits, strict=True)
        ]
        mean = replace(
            boosters[0],
            forest=mean_of([one.forest for one in boosters]),
            baseline=np.mean([one.baseline for one in boosters], axis=0),
        )
        left = float(np.mean([bag.left for bag in bags]))
        return Trained(mean, n_epochs, left, HeldOut(splits, raw))

    def _score(self, trained: Trained, held: Samples) -> tuple[float, float]:
        """Return the out-of-bag loss at the best temperature, and that."""
        loss, booster, temperature = self.settings.objective, trained.booster, 1.0
        raw, constants = np.hstack(trained.held_out.raw), booster.baseline[:, None]
        if isinstance(loss, BuiltinLoss) and loss.has_logits:
            pad = [(0, int(loss.kind == REFERENCE)), (0, 0)]
            logits, offsets = np.pad(raw - constants, pad).T, np.pad(constants, pad).T
            temperature = fit_temperature(logits, held.y, held.weight, offsets)
            raw = constants + (raw - constants) / temperature
        units = booster.error_scale[:, None]
        if isinstance(loss, BuiltinLoss) and loss.has_log_link:
            units = units ** (2 - loss.shape)  # as the deviance grows with the target
        losses = loss.value(held.targets(len(raw)), raw) / units
        return float((losses * held.weight.T).mean()), temperature

    def _settle(self, booster: Booster) -> None:
        """Weigh the nodes, and make the predictions add up to the targets.

        The passes have counted each row many times, and in trees that still grew.
        """
        forest, table = booster.forest, self.table
        own, loss = self.settings.objective, None
        if isinstance(own, BuiltinLoss) and (own.has_logits or own.predicts_mean):
            loss = own
        tally = partial(_tally, booster, loss, self.settings.largest_block)
        found = table.total(tally) if table else tally(self.rows, self.threads)
        stats, n_rows = forest.stats, (table or self.rows).size
        stats["weight"], sums = found[: len(stats)], found[len(stats) :].reshape(3, -1)
        stats["past_weight"] = stats["weight"] - stats["sums"][:, WEIGHT]
        # Blocks lengthen with the clock, and a stream must not wait long for the first.
        for name in "since", "past_since":
            stats[name] += n_rows - forest.clock
        forest.clock = n_rows
        if loss:
            predicted, y = sums[:2] / np.maximum(sums[2], 1e-300)
            booster.baseline = booster.baseline + loss.shift(predicted, y, forest.clock)

    def _missed_pairs(self, trained: Booster) -> list[Pair]:
        size = self.settings.largest_block
        rows = self.rows.take(slice(None, None, math.ceil(self.rows.size / size)))
        block = trained.evaluate(rows, self.settings.objective, self.threads)
        return missed_pairs(self.bins, block)

    def _repeats_help(self, trained: Booster) -> bool:
        """Tell whether trees that trust repeated rows do better on held-out ones.

        With an interaction such as XOR no first split is significant by itself.
        """
        rows, loss = self.rows, self.settings.objective
        order = self.rng.permutation(rows.size)[:_PROBE_ROWS]
        groups = None if self.groups is None else self.groups[order]
        if rows.size < 20 or (groups is not None and not np.ptp(groups)):
            return False
        kept, out = hold_out(len(order), 0.25, self.rng, None, groups)
        in_memory, held = copy.copy(self), rows.take(order[out])
        in_memory.table = None
        probe = in_memory._train([(order[kept], order[:0])], False).booster
        before, after = (
            booster.errors(booster.evaluate(held, loss, self.threads), loss)
            for booster in (trained, probe)
        )
        saving = before - after
        return bool(saving.sum() > 1.5 * math.sqrt(np.square(saving).sum()))


def fitted_intervals(
    stream: Stream,
    held: Samples,
    raw: np.ndarray,
    predict: Callable[[Table], np.ndarray],
) -> Intervals | None:
    """Return the intervals from the rows that `fit` held out, and their outputs.

    `predict` is the whole model's. Both give shape (n_rows, n_outputs).
    """
    averaged = stream.values(predict(held.X)) if stream.settings.n_bags > 1 else None
    return Intervals.fit(held.X, stream.values(raw), *held[1:], averaged)


def _tally(
    booster: Booster,
    loss: BuiltinLoss | None,
    block_size: int,
    rows: Samples,
    threads: Threads = SERIAL,
) -> np.ndarray:
    """Return each leaf's weight, then the sums of predictions, targets and weights."""
    weights = np.zeros(len(booster.forest.stats))
    sums = np.zeros((3, len(booster.baseline)))
    for block in rows.blocks(block_size):
        _, leaves, raw = booster.raw_predict(block.X, threads)
        weight = block.weight.T
        np.add.at(weights, leaves.ravel(), np.resize(weight, leaves.size))
        if loss:
            terms = predictions(loss.kind, raw), block.targets(len(raw)), 1.0
            for total, term in zip(sums, terms, strict=True):
                total += np.nansum(weight * term, axis=1)
    return np.append(weights, sums)


def _tempered(trained: Trained, temperature: float) -> Trained:
    """Calibrate the trees, and the held-out outputs. The constants stay."""
    booster = trained.booster
    booster.forest.nodes["value"] /= temperature**SHRINKAGE
    for raw in trained.held_out.raw:
        raw += (raw - booster.baseline[:, None]) * (1 / temperature - 1)
    return trained
