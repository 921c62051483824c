"""The names under which a pickled `module_` or `net_` refers to private classes."""

import sys
from collections.abc import Callable

from sklip._base.saving import Named, public

# Format 1 had these classes in modules that are gone.
_OLD_MODULES = "_callbacks _images _losses _net _sgt_training _svm_update_net"
for _old in _OLD_MODULES.split():
    sys.modules[f"sklip.nets.{_old}"] = sys.modules[__name__]


def stable_name(*old_names: str) -> Callable[[Named], Named]:
    """Make a class pickle as a member of this module, so that its file can move."""

    def register(cls: Named) -> Named:
        globals().update(dict.fromkeys((cls.__name__, *old_names), cls))
        return public(__name__)(cls)

    return register
