"""Giving trained trees further classes or labels, while the rest stay as they are."""

from dataclasses import replace

import numpy as np

from sklip._sgt.booster import Booster
from sklip._sgt.forest.records import PERIOD
from sklip._sgt.offsets import Offsets
from sklip._sgt.settings import Settings

# A new class starts this far below the mean logit, about as one absent from a warm-up.
_NEW_LOGIT = -7.0


def with_classes(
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
    grown = {"baseline": logits, "error_scale": np.ones(len(logits))}
    grown["noise"] = np.full(len(logits), np.nan)
    return replace(booster, forest=forest, offsets=offsets, **grown)
