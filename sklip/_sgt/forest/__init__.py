"""The tree engine: flat arrays that grow from derivatives, with no estimator."""

from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.layer import Growth, LayerForest, Routed, sample_for_bins
from sklip._sgt.forest.params import TreeParams, deal_features
from sklip._sgt.forest.records import (
    HELD,
    MAX_BINS,
    N_OFFSETS,
    N_RATES,
    PERIOD,
    SUBSET,
    THRESHOLD,
)
from sklip._sgt.forest.sharpening import HardRows
from sklip._sgt.forest.threads import SERIAL, Threads

__all__ = [
    "HELD",
    "MAX_BINS",
    "N_OFFSETS",
    "N_RATES",
    "PERIOD",
    "SERIAL",
    "SUBSET",
    "THRESHOLD",
    "Bins",
    "Forest",
    "Growth",
    "HardRows",
    "LayerForest",
    "Routed",
    "Threads",
    "TreeParams",
    "deal_features",
    "sample_for_bins",
]
