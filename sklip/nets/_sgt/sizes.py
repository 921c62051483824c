"""The settings of an SGT network that follow the size of its data."""

import math
from typing import Any, NamedTuple

import numpy as np

from sklip._common.params import check_int, check_real
from sklip.nets._architectures import check_sizes
from sklip.nets._core import TargetKind

# Trees that gather about this many rows in a fit have found most of their splits.
_ROWS_TO_GATHER = 60_000
_LONGEST_STRIDE = 3


class Sizes(NamedTuple):
    """The parameters that may be "auto"."""

    max_epochs: int
    batch_size: int
    max_leaf_nodes: int
    dropout: float
    weight_decay: float


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def given_sizes(estimator: Any) -> dict[str, Any]:
    """Return those `Sizes` of `estimator` that are not "auto", checked."""
    checks = {
        "max_epochs": lambda name, value: check_int(name, value, 1),
        "batch_size": lambda name, value: check_int(name, value, 1),
        "max_leaf_nodes": lambda name, value: check_int(name, value, 2),
        "dropout": lambda name, value: check_real(name, value, 0, 1, closed="left"),
        "weight_decay": lambda name, value: check_real(name, value, 0, closed="left"),
    }
    values = {name: getattr(estimator, name) for name in Sizes._fields}
    return {
        name: checks[name](name, value)
        for name, value in values.items()
        if not _is_auto(value)
    }


def auto_sizes(n_rows: int, n_outputs: int, kind: TargetKind, streaming: bool) -> Sizes:
    """Return the "auto" settings: few rows get small trees and heavy penalties."""
    root = math.sqrt(n_rows)
    # Many classes take longer to learn, and each row says more.
    pairs = min(n_outputs / 2, 16) if kind == "classes" else 1
    batch_size = min(max(2.5 * root, 128), 1024, math.ceil(n_rows / 4))
    # Dropout adds to a squared error the variance that it makes, so values get less.
    ends = ([2.5, 4.3], [0.4, 0.05]) if kind == "values" else ([3, 4.3], [0.5, 0.15])
    return Sizes(
        max_epochs=round(min(max(1200 / root, 6), 25) * math.sqrt(pairs)),
        batch_size=128 if streaming else round(batch_size),
        max_leaf_nodes=round(min(max(root / 3, 8), 256)),
        dropout=float(np.interp(math.log10(n_rows), *ends)),
        weight_decay=min(2, 4000 / n_rows) / pairs**1.5,
    )


def head_sizes(sizes: Any, n_outputs: int) -> tuple[int, ...]:
    """Return the checked widths of the hidden layers."""
    if _is_auto(sizes):
        return (64, 64) if n_outputs <= 4 else (128, 128)
    return check_sizes("hidden_layer_sizes", sizes)


def gathering_stride(n_rows_to_see: int) -> int:
    """Return how many batches pass for each one that goes into the histograms."""
    return min(max(round(n_rows_to_see / _ROWS_TO_GATHER), 1), _LONGEST_STRIDE)
