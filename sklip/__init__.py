"""Lipschitz nets, stream trees, multi-label neighbours and self-certifying SVMs.

Every estimator follows scikit-learn's interface and imports from here. A family is
loaded when one of its names is first used, so only the nets pay for importing torch.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.2.0"

__all__ = [
    "IBLR",
    "BRkNN",
    "CertifiedMLPClassifier",
    "ECCkNN",
    "IncrementalPipeline",
    "JaccardEmbedding",
    "LCCMLPClassifier",
    "LCCMLPClassifierCV",
    "LCCMLPRegressor",
    "LCCNetClassifier",
    "MLkNN",
    "MaxGainMLPClassifier",
    "MaxGainMLPRegressor",
    "MaxGainNetClassifier",
    "PACBayesSVC",
    "SGTClassifier",
    "SGTNetwork",
    "SGTNetworkRegressor",
    "SGTRegressor",
    "SVMUpdateMLPClassifier",
    "StreamStackingClassifier",
    "StreamStackingRegressor",
    "to_onnx",
]

# Any estimator that is not listed here is a net.
_TORCH_FREE = {
    "_onnx": ("to_onnx",),
    "multilabel": ("BRkNN", "ECCkNN", "IBLR", "JaccardEmbedding", "MLkNN"),
    "pacbayes": ("PACBayesSVC",),
    "pipeline": ("IncrementalPipeline",),
    "streams": ("StreamStackingClassifier", "StreamStackingRegressor"),
    "trees": ("SGTClassifier", "SGTRegressor"),
}
_SUBMODULES = (
    "datasets",
    "evaluation",
    "lipschitz",
    "nets",
    *_TORCH_FREE.keys() - {"_onnx"},
)

if TYPE_CHECKING:
    from sklip._onnx import to_onnx
    from sklip.multilabel import IBLR, BRkNN, ECCkNN, JaccardEmbedding, MLkNN
    from sklip.nets import (
        CertifiedMLPClassifier,
        LCCMLPClassifier,
        LCCMLPClassifierCV,
        LCCMLPRegressor,
        LCCNetClassifier,
        MaxGainMLPClassifier,
        MaxGainMLPRegressor,
        MaxGainNetClassifier,
        SGTNetwork,
        SGTNetworkRegressor,
        SVMUpdateMLPClassifier,
    )
    from sklip.pacbayes import PACBayesSVC
    from sklip.pipeline import IncrementalPipeline
    from sklip.streams import StreamStackingClassifier, StreamStackingRegressor
    from sklip.trees import SGTClassifier, SGTRegressor
else:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"sklip.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'sklip' has no attribute {name!r}")
        home = next((m for m, names in _TORCH_FREE.items() if name in names), "nets")
        return getattr(importlib.import_module(f"sklip.{home}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES, "__version__"])
