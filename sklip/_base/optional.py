"""The one hint for an optional package that is not installed."""

import importlib


def require(feature: str, *modules: str, packages: str = "") -> None:
    """Import `modules`, or say how to install what `feature` needs."""
    try:
        for name in modules:
            importlib.import_module(name)
    except ImportError as error:
        packages = packages or " ".join(modules).replace("_", "-")
        raise ImportError(f"{feature} needs `pip install {packages}`.") from error
