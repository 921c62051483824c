"""What every net is built from: the estimators' bases, the training loop, and data."""

from sklip.nets._core.bags import BaggedMLP, bag_weights, stack_bags
from sklip.nets._core.base import BaseNet, merge_rows
from sklip.nets._core.batches import ArrayDataset, Batch, row_weights, to_device
from sklip.nets._core.classifier import NetClassifier
from sklip.nets._core.codes import Codes
from sklip.nets._core.datasets import DatasetRows, is_dataset, read_dataset, read_inputs
from sklip.nets._core.devices import default_device, to_host
from sklip.nets._core.fitted import FittedNet
from sklip.nets._core.losses import UserLoss, WeightedLoss, constant_outputs
from sklip.nets._core.net import Net, non_finite_error
from sklip.nets._core.plan import BagStopping, Plan, Stopping, WeightAverage
from sklip.nets._core.regressor import NetRegressor
from sklip.nets._core.runtime import torch_defaults
from sklip.nets._core.settings import DROPOUT, EPOCHS, NOT_NEGATIVE, SIZES, Settings

__all__ = [
    "DROPOUT",
    "EPOCHS",
    "NOT_NEGATIVE",
    "SIZES",
    "ArrayDataset",
    "BagStopping",
    "BaggedMLP",
    "BaseNet",
    "Batch",
    "Codes",
    "DatasetRows",
    "FittedNet",
    "Net",
    "NetClassifier",
    "NetRegressor",
    "Plan",
    "Settings",
    "Stopping",
    "UserLoss",
    "WeightAverage",
    "WeightedLoss",
    "bag_weights",
    "constant_outputs",
    "default_device",
    "is_dataset",
    "merge_rows",
    "non_finite_error",
    "read_dataset",
    "read_inputs",
    "row_weights",
    "stack_bags",
    "to_device",
    "to_host",
    "torch_defaults",
]
