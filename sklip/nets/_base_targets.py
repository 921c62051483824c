"""The base's two kinds of target: classes or labels, and real values."""

from sklip.nets._base import BaseNetClassifier, BaseNetRegressor

__all__ = ["BaseNetClassifier", "BaseNetRegressor"]
