"""The public names and signatures of each release.

Run ``python -m tests.saved.signatures`` when a format is closed.
"""

import importlib
import inspect
import json

from sklip._base.saving import FORMAT_VERSION
from tests.discovery import MODULES
from tests.saved.files import FOLDER


def parameters(function):
    """Return each parameter as text: its name, its kind and the repr of its default."""
    return [
        f"{p.name} {p.kind.name} {'' if p.default is p.empty else repr(p.default)}"
        for p in inspect.signature(function).parameters.values()
    ]


def own_members(cls):
    """Yield the public names that a class of sklip defines for `cls`."""
    for base in cls.__mro__:
        if base.__module__.startswith("sklip"):
            yield from (name for name in vars(base) if not name.startswith("_"))


def public_signatures():
    """Return the parameters of each public callable, and None for other members."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            obj, path = getattr(module, name), f"{module.__name__}:{name}"
            is_ours = inspect.isfunction(obj) or inspect.isclass(obj)
            is_dict = inspect.isclass(obj) and issubclass(obj, dict)
            found[path] = parameters(obj) if is_ours and not is_dict else None
            for member in own_members(obj) if inspect.isclass(obj) else ():
                value = inspect.getattr_static(obj, member)
                is_method = inspect.isfunction(value)
                found[f"{path}.{member}"] = parameters(value) if is_method else None
    return found


if __name__ == "__main__":
    lines = (json.dumps(item) for item in sorted(public_signatures().items()))
    with (FOLDER / f"format_{FORMAT_VERSION}" / "signatures.jsonl").open("x") as file:
        file.writelines(f"{line}\n" for line in lines)
