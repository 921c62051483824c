"""Old formats of the neighbour classifiers and the Jaccard embedding."""

import numpy as np

from sklip._base.plain import damaged
from sklip._base.saving import State
from sklip._input.row_hashes import row_ids
from sklip._migrations.steps import add_keys, upgrade

add_keys(1, "JaccardEmbedding", cross_fit=False, n_centers=None, max_leaf_nodes=None)
add_keys(2, "JaccardEmbedding", categorical_features="from_dtype")
add_keys(2, "MLkNN", "BRkNN", "ECCkNN", "IBLR", algorithm="brute")
add_keys(1, "MLkNN", weights="uniform")
add_keys(1, "MLkNN", "BRkNN", max_samples=None)


@upgrade(1, "MLkNN", "BRkNN")
def _start_the_stream(state: State) -> None:
    """Count the rows. Format 1 kept no held-out votes, and none can be recovered."""
    if "_points" in state:
        n_rows = state["n_samples_seen_"] = state["_points"].shape[0]
        state["_n_first"] = 0 if state["embedding_"] is None else n_rows
        state["_smoothing"] = state["smoothing"]
        state.setdefault("_weights", "uniform")
        state |= dict.fromkeys(("_first_votes", "_distances", "_indices"))


@upgrade(2, "MLkNN", "BRkNN")
def _split_the_lists(state: State) -> None:
    if "_points" in state:
        distances, indices = state.pop("_distances"), state.pop("_indices")
        pairs = () if indices is None else zip(distances, indices, strict=False)
        state["_lists"] = [{"distances": d, "indices": i} for d, i in pairs]
        n_rows, votes = state["_points"].shape[0], state["_first_votes"]
        state["_first_rows"] = np.arange(0 if votes is None else votes.shape[0])
        n_listed = len(indices[0]) if state["_lists"] else 0
        state["_listed"] = np.arange(n_rows - n_listed, n_rows)
        state["_learnt_with"] = (
            state["n_neighbors_"],
            state.pop("_smoothing"),
            len(state["classes_"]),
            "threshold_" in state,
        )


@upgrade(2, "MLkNN", "BRkNN", "ECCkNN", "IBLR")
def _gather_the_search(state: State) -> None:
    state.pop("_n_voters", None)
    if "_points" not in state:
        return
    points = state.pop("_points")
    state["_search"] = {
        "points": points,
        "metric": state.pop("_metric"),
        "params": state.pop("_metric_params"),
        "groups": None,
        "graph": None,
    }
    state["_known_from"] = np.zeros(len(state["classes_"]), np.int64)
    # Format 2 kept nothing of an embedding's input, so no later row repeats it.
    chance = 0.0 if state.get("_n_first") else None
    ids = np.arange(points.shape[0], dtype=np.uint64)
    ids = row_ids(points) if chance is None else ids
    state["_rows"] = {"ids": ids, "groups": None, "chance": chance}
    state["_label_weights"] = None


@upgrade(2, "BRkNN", "ECCkNN")
def _spell_out_the_smoothing(state: State) -> None:
    """Without an embedding, "auto" was a hundredth of the voters."""
    is_fixed = state["smoothing"] == "auto" and state["embedding"] is None
    if is_fixed and "prior_" in state:
        voters = "n_estimators" if "n_estimators" in state else "n_neighbors_"
        state["smoothing"] = state[voters] / 100


@upgrade(2, "JaccardEmbedding")
def _embedding_of_format_2(state: State) -> None:
    if state.get("n_components", "auto") is None:
        state["n_components"] = 32 if state["method"] == "linear" else "auto"
    if "loss_curve_" not in state:
        return
    state["_encoder"] = None
    if (kernel := state.setdefault("_kernel", None)) is not None:
        renamed = {"scaling": kernel["features"], "words": None}
        state["_kernel"] = kernel | renamed | {"centres": {"points": kernel["centres"]}}
    if state["_scaling"] is not None:
        state["_scaling"] = _scaling_of_forests(state["_scaling"])


def _scaling_of_forests(saved: tuple[np.ndarray, ...]) -> State:
    """Spell out the limit and the unit, which were constants of the code."""
    if len(saved) != 2:
        raise damaged("JaccardEmbedding", "its scaling is no offset and factor")
    offset, factor = saved
    with np.errstate(over="ignore", divide="ignore"):
        limit = np.where(factor > 0, 2.0**40 / factor, 0.0)
    return {
        "offset": offset,
        "low": -limit,
        "high": limit,
        "slope": None,
        "factor": factor,
        "unit_rows": False,
        "weight": np.full(len(factor), 2.0**60),
        "is_sparse": False,
    }
