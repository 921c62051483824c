"""Nets trained under a limit on each layer: LCC and MaxGain."""

from sklip.nets._constrained.callbacks import (
    LipschitzConstraint,
    MaxGain,
    SpectralDecay,
)
from sklip.nets._constrained.images import AugmentingNet
from sklip.nets._constrained.lcc import (
    LCCMLPClassifier,
    LCCMLPRegressor,
    LCCNetClassifier,
)
from sklip.nets._constrained.lcc_cv import LCCMLPClassifierCV
from sklip.nets._constrained.maxgain import (
    MaxGainMLPClassifier,
    MaxGainMLPRegressor,
    MaxGainNetClassifier,
)

__all__ = [
    "AugmentingNet",
    "LCCMLPClassifier",
    "LCCMLPClassifierCV",
    "LCCMLPRegressor",
    "LCCNetClassifier",
    "LipschitzConstraint",
    "MaxGain",
    "MaxGainMLPClassifier",
    "MaxGainMLPRegressor",
    "MaxGainNetClassifier",
    "SpectralDecay",
]
