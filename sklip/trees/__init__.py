"""Stochastic gradient trees: stream learners for any loss, and tools to read them."""

from sklip._sgt.losses import Loss
from sklip.trees._classifier import SGTClassifier
from sklip.trees._export import export_text, plot_tree
from sklip.trees._lightgbm import to_lightgbm
from sklip.trees._regressor import SGTRegressor

__all__ = [
    "Loss",
    "SGTClassifier",
    "SGTRegressor",
    "export_text",
    "plot_tree",
    "to_lightgbm",
]
