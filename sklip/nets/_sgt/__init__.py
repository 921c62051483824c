"""Nets whose first layer is stochastic gradient trees."""

from sklip.nets._sgt.estimators import SGTNetwork, SGTNetworkRegressor
from sklip.nets._sgt.layer import SGTLayer
from sklip.nets._sgt.network import TreeNetwork
from sklip.nets._sgt.trainer import TreeNet, TreeSettings

__all__ = [
    "SGTLayer",
    "SGTNetwork",
    "SGTNetworkRegressor",
    "TreeNet",
    "TreeNetwork",
    "TreeSettings",
]
