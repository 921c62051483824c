"""Estimators that train a torch module, their architectures and skorch callbacks."""

from sklip.nets._analysis import (
    certified_accuracy,
    certified_accuracy_scorer,
    certified_radius,
    export_module,
    minimum_adversarial_noise,
    plot_certified_accuracy,
    plot_gains,
)
from sklip.nets._architectures import MLP, VGG, ConvNet, WideResNet
from sklip.nets._certified import CertifiedMLPClassifier
from sklip.nets._constrained import (
    LCCMLPClassifier,
    LCCMLPClassifierCV,
    LCCMLPRegressor,
    LCCNetClassifier,
    LipschitzConstraint,
    MaxGain,
    MaxGainMLPClassifier,
    MaxGainMLPRegressor,
    MaxGainNetClassifier,
    plot_limit_search,
)
from sklip.nets._sgt import SGTLayer, SGTNetwork, SGTNetworkRegressor
from sklip.nets._svm_update import SVMUpdateMLPClassifier

__all__ = [
    "MLP",
    "VGG",
    "CertifiedMLPClassifier",
    "ConvNet",
    "LCCMLPClassifier",
    "LCCMLPClassifierCV",
    "LCCMLPRegressor",
    "LCCNetClassifier",
    "LipschitzConstraint",
    "MaxGain",
    "MaxGainMLPClassifier",
    "MaxGainMLPRegressor",
    "MaxGainNetClassifier",
    "SGTLayer",
    "SGTNetwork",
    "SGTNetworkRegressor",
    "SVMUpdateMLPClassifier",
    "WideResNet",
    "certified_accuracy",
    "certified_accuracy_scorer",
    "certified_radius",
    "export_module",
    "minimum_adversarial_noise",
    "plot_certified_accuracy",
    "plot_gains",
    "plot_limit_search",
]
