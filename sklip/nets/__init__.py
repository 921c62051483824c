"""Estimators that train a torch module, their architectures and skorch callbacks."""

import sys
from types import ModuleType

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


class _FormerModule(ModuleType):
    """Stands for the modules that an old pickle of `net_` or `module_` names."""

    def __getattr__(self, name: str) -> type:
        if not name[:1].isupper():  # Tools probe every module, for `__file__` and such.
            raise AttributeError(name)
        from sklip._migrations import skorch_nets

        return skorch_nets.find_class(name)


_FORMER = "_callbacks _images _losses _net _pickle_names _sgt_training _svm_update_net"
sys.modules |= {f"{__name__}.{one}": _FormerModule(one) for one in _FORMER.split()}
