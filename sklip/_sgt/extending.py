"""Giving a stream further classes, labels or columns, while it keeps what it knows."""

import copy
from dataclasses import replace

import numpy as np

from sklip._input.schema import Schema
from sklip._sgt.booster import Booster
from sklip._sgt.forest.records import PERIOD
from sklip._sgt.late_classes import for_labels
from sklip._sgt.offsets import Offsets
from sklip._sgt.samples import Samples, joined
from sklip._sgt.settings import Settings
from sklip._sgt.stream import Stream

# A new class starts this far below the mean logit, about as one absent from a warm-up.
_NEW_LOGIT = -7.0


def with_classes(old: Stream, places: np.ndarray, n_classes: int) -> Stream:
    """Return a copy in which the classes or labels have `places` among more."""
    old.check_sound()
    task = "classes" if old.settings.n_classes else "labels"
    settings = replace(old.settings, task=task, n_columns=n_classes)
    settings.check_size()
    new = Stream.start(settings, old.schema)
    new.champion, new.drift.challenger = (
        one and _with_outputs(one, old.settings, settings, places)
        for one in (old.champion, old.drift.challenger)
    )
    # The detector starts afresh, since errors have a new scale.
    new.drift.trial = copy.copy(old.drift.trial)
    new.pending = [rows.with_classes(places, n_classes) for rows in old.pending]
    new.n_pending, new.until_bin_check = old.n_pending, old.until_bin_check
    new.hard_rows, new.n_epochs = copy.copy(old.hard_rows), old.n_epochs
    new.n_rows, new.drift_points = old.n_rows, old.drift_points
    if old.replay:
        rows = [one.with_classes(places, n_classes) for one in old.replay.rows]
        new.replay = replace(old.replay, rows=rows)
    if old.champion and task == "labels":
        new.late_classes = for_labels(old.late_classes, places, settings)
    elif old.champion and old.late_classes:
        new.late_classes = old.late_classes.with_classes(places, n_classes)
    new.share_memory()
    return new


def widened(old: Stream, settings: Settings, schema: Schema) -> Stream:
    """Return a copy with the further columns of `schema`, missing so far."""
    old.check_sound()
    width, late, replay = schema.n_features, old.late_classes, old.replay

    def padded(parts: list[Samples]) -> list[Samples]:
        return [rows.widened(width) for rows in joined(parts)]

    new = replace(old, settings=settings, schema=schema, drift=old.drift.copy())
    new.pending, new.drift.suspects = padded(old.pending), padded(old.drift.suspects)
    new.late_classes = late and replace(late, rows=padded(late.rows))
    new.replay = replay and replace(replay, rows=padded(replay.rows))
    new.hard_rows, new.until_bin_check = copy.copy(old.hard_rows), 0
    if old.intervals:
        new.intervals = old.intervals.widened(old.schema.n_features, width)
    if old.champion:
        bins = old.champion.forest.bins.widened(width).retyped(schema.categorical)
        new.champion = old.champion.widened(bins)
        new.drift.challenger = (one := old.drift.challenger) and one.widened(bins)
    new.share_memory()
    return new


def _with_outputs(
    booster: Booster, old: Settings, new: Settings, places: np.ndarray
) -> Booster:
    """Return a copy of `booster`, whose classes are at `places` among those of `new`.

    A class without a tree has a logit of zero. That is the first of two classes, and
    the last of more under "reference". A new label starts at the others' mean logit.
    """
    owners = places[1:] if old.n_classes == 2 else places[: old.n_outputs]
    # The last class may have no tree, so the first of two takes the opposite one.
    sign = -1 if owners[-1] >= new.n_outputs else 1
    owners = places[:1] if sign < 0 else owners
    logits = np.zeros(new.n_columns)
    logits[owners] = sign * booster.baseline
    start = logits[places].mean() + _NEW_LOGIT * (new.task == "classes")
    logits[np.setdiff1d(range(len(logits)), places)] = start
    if new.n_outputs < len(logits):
        logits = logits[:-1] - logits[-1]
    forest = booster.forest.with_more_trees(owners, new.n_outputs)
    if sign < 0:
        forest.negate()
    offsets = booster.offsets and Offsets.start(new)
    if offsets and booster.offsets:
        offsets.groups[owners if new.task == "labels" else ...] = booster.offsets.groups
        offsets.shared[owners] = booster.offsets.shared
        offsets.shared[:, :PERIOD] *= sign
    scale, noise = np.ones(len(logits)), np.full(len(logits), np.nan)
    return Booster(forest, logits, scale, noise, offsets)
