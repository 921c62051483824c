"""Old formats of the net estimators."""

from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np

from sklip._base.saving import State
from sklip._migrations.steps import add_keys, upgrade
from sklip._migrations.tables import schema_of_format_1, schema_of_format_2

_LAYER_KEYS = ("n_estimators", "max_features", "max_bins")

add_keys(1, "AnyModuleClassifier", criterion=None)
add_keys(2, "ConstrainedMLP", encode=False, categorical_features="from_dtype")
add_keys(2, "CertifiedMLPClassifier", encode=False, categorical_features="from_dtype")


def _has_loaded_a_checkpoint(item: Any) -> bool:
    callback = item[-1] if isinstance(item, list | tuple) else item
    return any(base.__name__ == "LoadInitState" for base in type(callback).__mro__)


@upgrade(1, "BaseNet")
def _add_what_format_1_did_not_keep(state: State) -> None:
    if "net_" not in state:
        return
    state["net_"] = state["net_"] | {"trainable": {}}
    state["_screen"] = {"cells": None, "targets": [], "n_rows": 0}
    state["_blueprint"] = state["_blueprint"] | {"random_state": state["random_state"]}
    # No callback's state was saved, but a LoadInitState must not run again.
    items = enumerate(state["callbacks"] or ())
    loaded = [position for position, item in items if _has_loaded_a_checkpoint(item)]
    state["_callback_states"] = {position: {"did_load_": True} for position in loaded}


@upgrade(1, "ConstrainedMLP")
def _record_the_choices(state: State) -> None:
    if "net_" in state:
        name = "max_gain" if "max_gain" in state else "max_norm"
        state.setdefault(f"{name}_", state.get(name))
        options = state["_blueprint"]["options"]
        state.update(batch_norm_=options["batch_norm"], dropout_=options["dropout"])


@upgrade(1, "LCCMLPClassifierCV")
def _scores_were_no_losses(state: State) -> None:
    if "net_" in state:
        state["_scores_are_losses"] = False


@upgrade(1, "SVMUpdateMLPClassifier")
def _name_the_sizes(state: State) -> None:
    if "net_" in state:
        blueprint = state["_blueprint"] = dict(state["_blueprint"])
        blueprint["hidden_layer_sizes"] = blueprint.pop("sizes")


@upgrade(1, "BaseSGTNetwork")
def _make_a_schema(state: State) -> None:
    """Format 1 had a vocabulary and a list of blank columns where the schema is."""
    if "net_" in state:
        vocabulary, blank = state.pop("_vocabulary"), state.pop("_blank")
        state["_schema"] = schema_of_format_1(state, vocabulary, blank)
        del state["_learns_categories"]


def _outlier_detector(screen: State) -> State | None:
    """Take a detector's ends from the recent values that format 2 kept."""
    columns = [one["values"] for one in screen["targets"]]
    if cells := screen["cells"]:
        columns.insert(0, cells["recent"] * (-1) ** np.arange(len(cells["recent"])))
    if min(map(len, columns), default=0) < 24:
        return None
    ends = np.array([np.sort(values)[np.r_[:12, -12:0]] for values in columns])
    return {
        "ends": ends,
        "rows": np.full(ends.shape, screen["n_rows"], np.int64),
        "n_ends": np.full(len(ends), 24, np.int64),
        "ranges": ends[:, [0, -1]].T,
        "n_rows": screen["n_rows"],
    }


def _was_fitted(state: State) -> bool:
    """Tell a fit from a stream, which has one rate, no hold-out and one pass a row."""
    history, size = state["net_"]["history"], state["batch_size"]
    if not isinstance(size, Integral):
        size = 128 if "n_estimators" in state else 32  # The least that a stream took.
    # The SVM update recorded its accepted steps, and the size that the next began with.
    fewest_rows = sum(
        (epoch.get("n_steps", epoch.get("train_batch_count", 1)) - 1)
        * before.get("batch_size", size)
        for before, epoch in pairwise(history)
    )
    return (
        fewest_rows > state["_n_rows_seen"]
        or len({epoch.get("lr") for epoch in history}) > 1
        or any("valid_loss" in epoch for epoch in history)
    )


@upgrade(2, "BaseNet")
def _flatten_the_architecture(state: State) -> None:
    if "net_" not in state:
        return
    flat = dict(state.pop("_blueprint"))
    state["_seeded_by"] = flat.pop("random_state")
    flat |= flat.pop("options", {}) | flat.pop("nested", {})
    flat |= {k: v for k, v in flat.pop("layer", {}).items() if k in _LAYER_KEYS}
    if "module" in flat:
        flat = {"hidden_layer_sizes": None, "criterion": None} | flat
    n_axes = state["classes_"].ndim if "classes_" in state else 0
    kind = ("values", "classes", "labels")[n_axes]
    state["_architecture"] = flat | {"target_kind": kind}
    state["_encoder"] = None
    state["_outliers"] = _outlier_detector(state.pop("_screen"))
    state["_n_rows_fitted"] = state["_n_rows_seen"] if _was_fitted(state) else 0
    if kind == "values":
        state["_rows_astray"] = np.zeros(len(state["target_mean_"]), np.int64)
        state["_target_weight"] = np.full(
            len(state["target_mean_"]), state["_weight_seen"]
        )
        state["_intervals"] = None


@upgrade(2, "LCCMLPClassifierCV")
def _keep_the_grid_and_the_score(state: State) -> None:
    """An int stood for another grid, and "auto" for accuracy unless limits were too."""
    limits = state["max_norms"]
    if state["scoring"] == "auto" and not isinstance(limits, str):
        state["scoring"] = None
    if isinstance(limits, Integral) and "max_norms_" in state:
        state["max_norms"] = state["max_norms_"].tolist()


@upgrade(2, "SVMUpdateMLPClassifier")
def _rename_the_decay_and_add_a_temperature(state: State) -> None:
    if "net_" in state:
        state["temperature_"] = 1.0
    state["decay_per_step"] = state.pop("weight_decay")
    state.update(encode=False, categorical_features="from_dtype")


def in_millions_of_bytes(state: State) -> None:
    """Convert `max_memory_mb`, which was in units of 2**20 bytes."""
    if isinstance(state.get("max_memory_mb"), Real):
        state["max_memory_mb"] = state["max_memory_mb"] * 2**20 / 10**6


@upgrade(2, "BaseSGTNetwork")
def _convert_the_schema_and_the_memory(state: State) -> None:
    in_millions_of_bytes(state)
    if "_schema" in state:
        state["_schema"] = schema_of_format_2(state["_schema"])


@upgrade(2, "BaseSGTNetwork")
def _have_one_bag(state: State) -> None:
    state.update(n_bags=1, n_jobs=None)
    if "net_" in state:
        state["_architecture"] = state["_architecture"] | {"n_bags": 1}
    if "classes_" in state:
        state["temperature_"] = 1.0


@upgrade(2, "ConstrainedMLP")
def _replace_the_search_by_bags(state: State) -> None:
    """A fitted net stays as it is. In a new fit, stopping does what the search did."""
    state.pop("limit_search_", None)
    limits = (state.get(key) for key in ("max_norm", "max_gain", "max_norms"))
    searches = any(isinstance(limit, str) for limit in limits)
    state["n_bags"] = "auto"
    if searches and not state["early_stopping"]:
        state["early_stopping"] = "auto"
    if "net_" in state:
        added = {"n_bags": 1, "n_numbers": None}
        state["_architecture"] = state["_architecture"] | added
