"""What every net is built from: the estimator's base, its trainer's base, and data."""

from sklip.nets._core.base import BaseNet
from sklip.nets._core.batches import ArrayDataset, Batch, is_sole_example, to_device
from sklip.nets._core.classifier import NetClassifierMixin
from sklip.nets._core.datasets import DatasetRows, is_dataset, read_dataset, read_inputs
from sklip.nets._core.devices import to_host
from sklip.nets._core.fitted import FittedNet
from sklip.nets._core.losses import UserLoss, WeightedLoss, fit_temperature
from sklip.nets._core.net import DivergedError, Net, non_finite_error
from sklip.nets._core.regressor import NetRegressorMixin
from sklip.nets._core.settings import KeepBest, Patience, Settings, parameter

__all__ = [
    "ArrayDataset",
    "BaseNet",
    "Batch",
    "DatasetRows",
    "DivergedError",
    "FittedNet",
    "KeepBest",
    "Net",
    "NetClassifierMixin",
    "NetRegressorMixin",
    "Patience",
    "Settings",
    "UserLoss",
    "WeightedLoss",
    "fit_temperature",
    "is_dataset",
    "is_sole_example",
    "non_finite_error",
    "parameter",
    "read_dataset",
    "read_inputs",
    "to_device",
    "to_host",
]
