"""Bringing the saved state of a tree estimator up to date. A forest sees to its own."""

from sklip._common.formats import State
from sklip._common.tables import Schema


def from_format_1(state: State) -> None:
    """Regroup the stream, which was saved as its attributes."""
    if (old := state.get("_stream")) is None:
        return
    given = {key: old[key] for key in ("n_features", "is_sparse", "seed")}
    waiting = [{"X": X, "y": y, "weight": weight} for X, y, weight in old["pending"]]
    state["_stream"] = {
        "settings": old["settings"] | given,
        "schema": Schema.of(state, old["vocabulary"], old["blank"]).state(),
        "champion": _booster(old["champion"]),
        "drift": {
            "detector": old["alarm"],
            "challenger": _booster(old["challenger"]),
            "trial": old["trial"],
            "offsets": old["tracker"],
        },
        "pending": waiting[0] if waiting else None,
        "until_bin_check": old["until_bin_check"],
    }


def _booster(old: State | None) -> State | None:
    return old and old | {"baseline": old["base"], "error_scale": old["unit"]}
