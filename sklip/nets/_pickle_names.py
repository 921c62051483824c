"""The names under which a pickled `module_` or `net_` refers to private classes.

They pickle as members of this module, so their own files may move. A class that is
renamed keeps its old name here.
"""

import sys

from sklip._common.formats import public
from sklip.nets._constrained import ConstrainedNet, ConstrainedSettings, SpectralDecay
from sklip.nets._core import WeightedLoss
from sklip.nets._sgt import TreeNet, TreeNetwork, TreeSettings
from sklip.nets._svm_update import SVMUpdateNet, SVMUpdateSettings

_CLASSES = (
    *(ConstrainedNet, ConstrainedSettings, SpectralDecay, WeightedLoss),
    *(TreeNet, TreeNetwork, TreeSettings, SVMUpdateNet, SVMUpdateSettings),
)

# Format 1 had these names, in these modules.
Net = AugmentingNet = ConstrainedNet
Rule = SVMUpdateSettings
_OLD_MODULES = "_callbacks _images _losses _net _sgt_training _svm_update_net"


def register() -> None:
    """Give the classes their names, and answer for the modules that are gone."""
    for cls in _CLASSES:
        public(__name__)(cls)
    for name in _OLD_MODULES.split():
        sys.modules[f"sklip.nets.{name}"] = sys.modules[__name__]
