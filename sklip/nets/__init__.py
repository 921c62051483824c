"""Estimators that train a torch module, their architectures and skorch callbacks."""

from sklip.nets._adversarial import minimum_adversarial_noise
from sklip.nets._architectures import MLP, VGG, ConvNet, WideResNet
from sklip.nets._callbacks import LipschitzConstraint, MaxGain
from sklip.nets._certificates import certified_radius
from sklip.nets._lcc import LCCMLPClassifier, LCCMLPRegressor, LCCNetClassifier
from sklip.nets._lcc_cv import LCCMLPClassifierCV
from sklip.nets._maxgain import (
    MaxGainMLPClassifier,
    MaxGainMLPRegressor,
    MaxGainNetClassifier,
)
from sklip.nets._plots import plot_certified_accuracy, plot_gains
from sklip.nets._sgt_layer import SGTLayer
from sklip.nets._sgt_network import SGTNetwork, SGTNetworkRegressor
from sklip.nets._svm_update import SVMUpdateMLPClassifier

__all__ = [
    "MLP",
    "VGG",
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
    "certified_radius",
    "minimum_adversarial_noise",
    "plot_certified_accuracy",
    "plot_gains",
]
