"""Lipschitz nets, stream trees, multi-label neighbours and self-certifying SVMs.

Every estimator follows scikit-learn's interface and imports from here. A family is
loaded when one of its names is first used, so only the nets pay for importing torch.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

__version__ = "0.1.0"

_FAMILY = {
    "BRkNN": "multilabel",
    "ECCkNN": "multilabel",
    "IBLR": "multilabel",
    "JaccardEmbedding": "multilabel",
    "MLkNN": "multilabel",
    "LCCMLPClassifier": "nets",
    "LCCMLPClassifierCV": "nets",
    "LCCMLPRegressor": "nets",
    "LCCNetClassifier": "nets",
    "MaxGainMLPClassifier": "nets",
    "MaxGainMLPRegressor": "nets",
    "MaxGainNetClassifier": "nets",
    "SGTNetwork": "nets",
    "SGTNetworkRegressor": "nets",
    "SVMUpdateMLPClassifier": "nets",
    "PACBayesSVC": "pacbayes",
    "IncrementalPipeline": "pipeline",
    "SGTClassifier": "trees",
    "SGTRegressor": "trees",
}
_SUBMODULES = {"datasets", "evaluation", "lipschitz", *_FAMILY.values()}

__all__ = sorted(_FAMILY)


def __getattr__(name: str) -> object:
    if name in _FAMILY:
        return getattr(_import_module(f"sklip.{_FAMILY[name]}"), name)
    if name in _SUBMODULES:
        return _import_module(f"sklip.{name}")
    raise AttributeError(f"module 'sklip' has no attribute {name!r}")
