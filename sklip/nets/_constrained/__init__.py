"""Nets trained under a limit on each layer: LCC and MaxGain."""

from sklip.nets._constrained.any_module import LCCNetClassifier, MaxGainNetClassifier
from sklip.nets._constrained.callbacks import LipschitzConstraint, MaxGain
from sklip.nets._constrained.lcc_cv import LCCMLPClassifierCV
from sklip.nets._constrained.mlp import (
    LCCMLPClassifier,
    LCCMLPRegressor,
    MaxGainMLPClassifier,
    MaxGainMLPRegressor,
)
from sklip.nets._constrained.plots import plot_limit_search

__all__ = [
    "LCCMLPClassifier",
    "LCCMLPClassifierCV",
    "LCCMLPRegressor",
    "LCCNetClassifier",
    "LipschitzConstraint",
    "MaxGain",
    "MaxGainMLPClassifier",
    "MaxGainMLPRegressor",
    "MaxGainNetClassifier",
    "plot_limit_search",
]
