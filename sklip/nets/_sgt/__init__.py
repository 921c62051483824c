"""Nets whose first layer is stochastic gradient trees."""

from sklip.nets._sgt.estimators import SGTNetwork, SGTNetworkRegressor
from sklip.nets._sgt.layer import SGTLayer

__all__ = ["SGTLayer", "SGTNetwork", "SGTNetworkRegressor"]
