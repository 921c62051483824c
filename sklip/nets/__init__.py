"""Estimators that train a torch module, their architectures and skorch callbacks."""

from importlib import import_module
from typing import Any

_HOME = {
    "LCCMLPClassifier": "_lcc",
    "LCCMLPRegressor": "_lcc",
    "LCCNetClassifier": "_lcc",
    "LCCMLPClassifierCV": "_lcc_cv",
    "MaxGainMLPClassifier": "_maxgain",
    "MaxGainMLPRegressor": "_maxgain",
    "MaxGainNetClassifier": "_maxgain",
    "LipschitzConstraint": "_callbacks",
    "MaxGain": "_callbacks",
    "MLP": "_architectures",
    "ConvNet": "_architectures",
    "VGG": "_architectures",
    "WideResNet": "_architectures",
    "SGTLayer": "_sgt_layer",
    "SGTNetwork": "_sgt_network",
    "SGTNetworkRegressor": "_sgt_network",
    "SVMUpdateMLPClassifier": "_svm_update",
    "certified_radius": "_certificates",
    "minimum_adversarial_noise": "_adversarial",
    "plot_certified_accuracy": "_plots",
    "plot_gains": "_plots",
}

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name in _HOME:
        return getattr(import_module(f"sklip.nets.{_HOME[name]}"), name)
    raise AttributeError(f"module 'sklip.nets' has no attribute {name!r}")
