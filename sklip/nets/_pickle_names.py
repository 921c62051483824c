"""The private classes that a pickled `module_` or `net_` names."""

import sys

from sklip.nets._constrained import AugmentingNet, SpectralDecay
from sklip.nets._core import Net, WeightedLoss
from sklip.nets._sgt import TreeNet, TreeNetwork
from sklip.nets._svm_update import Rule, SVMUpdateNet

__all__ = [
    "AugmentingNet",
    "Net",
    "Rule",
    "SVMUpdateNet",
    "SpectralDecay",
    "TreeNet",
    "TreeNetwork",
    "WeightedLoss",
]

_FORMAT_1_MODULES = (
    "_callbacks",
    "_images",
    "_losses",
    "_net",
    "_sgt_training",
    "_svm_update_net",
)


def register_old_paths() -> None:
    """Answer for the modules that held these classes in format 1."""
    for name in _FORMAT_1_MODULES:
        sys.modules[f"sklip.nets.{name}"] = sys.modules[__name__]
