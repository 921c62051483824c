"""Stream learners that stack trees, linear models and neighbours, and their plot."""

from sklip.streams._classifier import StreamStackingClassifier
from sklip.streams._plot import plot_expert_weights
from sklip.streams._regressor import StreamStackingRegressor

__all__ = ["StreamStackingClassifier", "StreamStackingRegressor", "plot_expert_weights"]
