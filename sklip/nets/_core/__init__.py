"""What every net estimator is built from: its base, training loop and batches."""

from sklip.nets._core.base import BaseNet, Blueprint
from sklip.nets._core.batches import Batch, Rows, send
from sklip.nets._core.callbacks import KeepBest, LearningRate, Progress, copy_callbacks
from sklip.nets._core.losses import TargetKind, WeightedLoss
from sklip.nets._core.net import Net, Step, non_finite_error, to_arrays
from sklip.nets._core.runtime import DoublePrecision
from sklip.nets._core.targets import BaseNetClassifier, BaseNetRegressor
from sklip.nets._core.temperature import fit_temperature
from sklip.nets._core.user_callbacks import watching_held_out_rows

__all__ = [
    "BaseNet",
    "BaseNetClassifier",
    "BaseNetRegressor",
    "Batch",
    "Blueprint",
    "DoublePrecision",
    "KeepBest",
    "LearningRate",
    "Net",
    "Progress",
    "Rows",
    "Step",
    "TargetKind",
    "WeightedLoss",
    "copy_callbacks",
    "fit_temperature",
    "non_finite_error",
    "send",
    "to_arrays",
    "watching_held_out_rows",
]
