"""Bringing the saved state of a tree estimator up to date. A forest sees to its own."""

from numbers import Integral

import numpy as np

from sklip._base.saving import State, damaged
from sklip._migrations.tables import schema_of_format_1
from sklip._sgt.forest import N_OFFSETS, N_RATES
from sklip._sgt.offsets import GROUP, NEXT_ROW

_HEAD_START = 0.98  # of no offsets at all, in format 1


def from_format_1(state: State) -> None:
    """Regroup the stream, which was saved as its attributes."""
    if (old := state.get("_stream")) is None:
        return
    given = {key: old[key] for key in ("n_features", "is_sparse", "seed")}
    seed = state["random_state"]
    given |= {
        "horizon": 1,
        "random_state": seed if isinstance(seed, Integral) else None,
    }
    waiting = [{"X": X, "y": y, "weight": weight} for X, y, weight in old["pending"]]
    state["_stream"] = {
        "settings": old["settings"] | given,
        "schema": schema_of_format_1(state, old["vocabulary"], old["blank"]),
        "champion": _booster(old["champion"], old["tracker"]),
        "drift": {
            "detector": old["alarm"] | {"n_suspects": 0},
            "challenger": _booster(old["challenger"], None),
            "trial": old["trial"],
            "suspects": None,
            "errors": [],
        },
        "hard_rows": None,
        "fence": None,
        "late_classes": None,
        "pending": waiting[0] if waiting else None,
        "until_bin_check": old["until_bin_check"],
    }


def _booster(old: State | None, tracker: State | None) -> State | None:
    if old is None:
        return None
    offsets = None if tracker is None else _offsets(tracker)
    return old | {
        "baseline": old["base"],
        "error_scale": old["unit"],
        "offsets": offsets,
    }


def _offsets(old: State) -> State:
    """Trust the one rate that predictions used, if any: that of the least error."""
    shared, scores = old["shared"], old["scores"]
    if (shared.shape[1], scores.shape[1]) != (N_RATES, N_RATES + 2):
        raise damaged("Offsets", "it lacks a learning rate")
    groups, errors = np.zeros(len(scores), GROUP), scores[:, :N_RATES]
    is_used = errors.min(axis=1) < _HEAD_START * scores[:, N_RATES]
    groups["trust"][is_used, NEXT_ROW, errors[is_used].argmin(axis=1)] = 1
    groups["largest_weight"] = scores[:, -1]
    shared = np.pad(shared, [(0, 0), (0, N_OFFSETS - N_RATES)])
    return {"shared": shared, "groups": groups}
