"""What every net is built from: the estimator's base, its trainer's base, and data."""

from sklip.nets._core.base import BaseNet
from sklip.nets._core.batches import ArrayDataset, Batch, to_device
from sklip.nets._core.fitted import FittedNet
from sklip.nets._core.losses import WeightedLoss, fit_temperature
from sklip.nets._core.net import Net, non_finite_error
from sklip.nets._core.settings import KeepBest, Patience, Settings, parameter
from sklip.nets._core.targets import NetClassifierMixin, NetRegressorMixin

__all__ = [
    "ArrayDataset",
    "BaseNet",
    "Batch",
    "FittedNet",
    "KeepBest",
    "Net",
    "NetClassifierMixin",
    "NetRegressorMixin",
    "Patience",
    "Settings",
    "WeightedLoss",
    "fit_temperature",
    "non_finite_error",
    "parameter",
    "to_device",
]
