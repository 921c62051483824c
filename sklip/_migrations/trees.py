"""Old formats of the trees."""

from numbers import Integral

import numpy as np

from sklip._base.plain import damaged
from sklip._base.saving import State
from sklip._migrations.forest import (
    N_OFFSETS,
    N_RATES,
    forest_of_format_1,
    forest_of_format_2,
    hard_rows_of_format_2,
)
from sklip._migrations.steps import add_keys, upgrade
from sklip._migrations.tables import schema_of_format_1, schema_of_format_2

_TREES = ("SGTClassifier", "SGTRegressor")
_HEAD_START = 0.98  # of no offsets at all, in format 1
# The record of a group of outputs in format 2.
_GROUP = np.dtype(
    [
        ("trust", "f8", (2, N_RATES)),
        ("gram", "f8", (2, N_RATES, N_RATES)),
        ("moment", "f8", (2, N_RATES)),
        ("weight", "f8", (2,)),
        ("error", "f8", (2,)),
        ("harm", "f8"),
        ("largest_weight", "f8"),
        ("period", "f8"),
        ("age", "i8"),
    ]
)
_NO_TRIAL = {"former_level": 0.0, "n_rows": 0, "lead": 0.0, "lead_squares": 0.0}

add_keys(1, *_TREES, horizon=1)
add_keys(2, *_TREES, n_bags="auto")
add_keys(2, "SGTRegressor", power=1.5)


@upgrade(1, *_TREES)
def _from_format_1(state: State) -> None:
    """Regroup the stream, which was saved as its attributes."""
    if (old := state.get("_stream")) is None:
        return
    seed = state["random_state"]
    settings = old["settings"] | {
        **{key: old[key] for key in ("n_features", "is_sparse", "seed")},
        "horizon": 1,
        "random_state": seed if isinstance(seed, Integral) else None,
    }
    waiting = [{"X": X, "y": y, "weight": weight} for X, y, weight in old["pending"]]
    state["_stream"] = {
        "settings": settings,
        "schema": schema_of_format_1(state, old["vocabulary"], old["blank"]),
        "champion": _booster_of_format_1(old["champion"], old["tracker"], settings),
        "drift": {
            "detector": old["alarm"] | {"n_suspects": 0},
            "challenger": _booster_of_format_1(old["challenger"], None, settings),
            "trial": old["trial"],
            "suspects": None,
            "errors": [],
        },
        "hard_rows": None,
        "late_classes": None,
        "pending": waiting[0] if waiting else None,
        "until_bin_check": old["until_bin_check"],
    }


def _booster_of_format_1(
    old: State | None, tracker: State | None, settings: State
) -> State | None:
    """Return a booster with offsets, in its nodes too, if `settings` call for it."""
    if old is None:
        return None
    forest, offsets = forest_of_format_1(old["forest"]), None
    if settings["drift"] and settings["loss"] in ("log_loss", "squared_error"):
        n_outputs = len(old["base"])
        n_groups = 1 if settings["task"] == "classes" else n_outputs
        blank = {"shared": np.zeros((n_outputs, N_RATES))}
        blank["scores"] = np.zeros((n_groups, N_RATES + 2))
        offsets = _offsets_of_format_1(blank if tracker is None else tracker)
    if forest["offsets"].shape[1] != (width := N_OFFSETS * bool(offsets)):
        forest["offsets"] = np.zeros((len(forest["stats"]), width))
        forest["next_review"] = min(forest["next_review"], 0)
    new = {"baseline": old["base"], "error_scale": old["unit"], "offsets": offsets}
    return new | {"forest": forest}


def _offsets_of_format_1(old: State) -> State:
    """Trust the one rate that predictions used, if any: that of the least error."""
    shared, scores = old["shared"], old["scores"]
    if (shared.shape[1], scores.shape[1]) != (N_RATES, N_RATES + 2):
        raise damaged("Offsets", "it lacks a learning rate")
    groups, errors = np.zeros(len(scores), _GROUP), scores[:, :N_RATES]
    is_used = errors.min(axis=1) < _HEAD_START * scores[:, N_RATES]
    groups["trust"][is_used, 0, errors[is_used].argmin(axis=1)] = 1
    groups["largest_weight"] = scores[:, -1]
    shared = np.pad(shared, [(0, 0), (0, N_OFFSETS - N_RATES)])
    return {"shared": shared, "groups": groups}


@upgrade(2, *_TREES)
def _from_format_2(state: State) -> None:
    if isinstance(state.get("max_features"), Integral):  # It was always a share.
        state["max_features"] = float(state["max_features"])
    if (old := state.get("_stream")) is None:
        return
    schema, drift = schema_of_format_2(old["schema"]), old["drift"]
    late, pending = old["late_classes"], old["pending"]
    champion, n_waiting = old["champion"], len(pending["y"]) if pending else 0
    state["_stream"] = old | {
        "settings": old["settings"] | {"n_bags": 1, "power": 1.5},
        "schema": schema,
        "outliers": None,
        "replay": None,
        "intervals": None,
        "n_rows_without_means": n_waiting,
        "n_rows": n_waiting + (champion["forest"]["clock"] if champion else 0),
        "drift_points": [],
        "late_classes": late
        and late | {"rows": _listed(late["rows"]), "new_labels": None},
        "champion": _booster_of_format_2(schema, champion),
        "drift": {
            "detector": drift["detector"],
            "trial": drift["trial"] or _NO_TRIAL,
            "challenger": _booster_of_format_2(schema, drift["challenger"]),
            "suspects": _listed(drift["suspects"]),
            "errors": [np.array(drift["errors"], dtype=np.float64)],
        },
        "hard_rows": hard_rows_of_format_2(old["hard_rows"]),
        "pending": _listed(pending),
        "n_epochs": state.pop("n_iter_", 0),
    }


def _listed(rows: State | None) -> list[State]:
    return [] if rows is None else [rows]


def _booster_of_format_2(schema: State, booster: State | None) -> State | None:
    """Return `booster` with categorical bins only where `schema` has categories."""
    if booster is None:
        return None
    forest, bins = forest_of_format_2(booster["forest"]), booster["forest"]["bins"]
    kept = {j: v for j, v in bins["categories"].items() if j in schema["categories"]}
    forest |= {"bins": bins | {"categories": kept}}
    noise = np.full(len(booster["baseline"]), np.nan)
    return booster | {"forest": forest, "noise": noise}
