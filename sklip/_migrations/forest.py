"""Old formats of a forest, and of the layer of trees that holds one."""

import numpy as np
from numpy.lib.recfunctions import require_fields

from sklip._base.plain import damaged
from sklip._base.saving import State
from sklip._migrations.steps import UNVERSIONED, upgrade

#: A node's learning rates, and its offsets since format 2.
N_RATES, N_OFFSETS = 3, 7

# Before format 3 a pickled layer had a version only in its state, under "_trees".
UNVERSIONED.add("SGTLayer")


def forest_of_format_1(old: State) -> State:
    """Return a forest of format 2. The weights of its nodes were not recorded."""
    stats, renamed = old["stats"], {"past_gg": "heat", "past_since": "heat_since"}
    if lost := {"offsets", *renamed.values()} - set(stats.dtype.names):
        raise KeyError(min(lost))
    kept = [(name, stats.dtype[name]) for name in stats.dtype.names]
    added = [("weight", "f8"), ("past_gg", "f8"), ("past_since", "i8")]
    new = require_fields(stats, kept + added)
    new["weight"] = np.nan
    for name, old_name in renamed.items():
        new[name] = stats[old_name]
    offsets = np.pad(stats["offsets"], [(0, 0), (0, N_OFFSETS - N_RATES)])
    offsets = offsets if offsets.any() else offsets[:, :0]
    return old | {"stats": new, "offsets": offsets, "params": old["rule"]}


def forest_of_format_2(old: State) -> State:
    """Let all rows that a leaf has had count towards its running mean."""
    stats = old["stats"]
    kept = [(name, stats.dtype[name]) for name in stats.dtype.names]
    new = require_fields(stats, [*kept, ("past_weight", "f8")])
    if lost := {"weight", "sums"} - set(stats.dtype.names):
        raise KeyError(min(lost))
    new["past_weight"] = np.fmax(stats["weight"] - stats["sums"][:, 0], 0)
    return old | {"stats": new}


def hard_rows_of_format_2(old: State | None) -> State:
    """Part the pairs of a feature and a value. Format 1 had none."""
    n_rows, pairs = (0, np.zeros(0)) if old is None else (old["n_rows"], old["pairs"])
    if len(pairs) % 2:
        raise damaged("HardRows", "a value is missing")
    return {"n_rows": n_rows, "features": pairs[::2], "values": pairs[1::2]}


@upgrade(1, "SGTLayer")
def _layer_from_format_1(state: State) -> None:
    if trees := state.get("trees"):
        forest = forest_of_format_1(trees["forest"])
        state["trees"] = trees | {"forest": forest, "hard_rows": None}


@upgrade(2, "SGTLayer")
def _layer_from_format_2(state: State) -> None:
    """Upgrade either the attributes of a pickled layer, or its extra state."""
    if "max_memory_mb" in state:
        state["max_memory_mb"] *= 2**20 / 1e6
    if trees := state.get("trees"):
        hard_rows = hard_rows_of_format_2(trees["hard_rows"])
        forest = forest_of_format_2(trees["forest"])
        state["trees"] = trees | {"hard_rows": hard_rows, "forest": forest}
