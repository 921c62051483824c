"""Who may import whom. doc/architecture.rst gives the same rules in words."""

import ast
import importlib
from pathlib import Path

import pytest

import sklip

ROOT = Path(sklip.__file__).parent
NET = {"nets._core", "nets._architectures", "torch", "skorch"}
LIPSCHITZ = {"lipschitz", "lipschitz._layers", "lipschitz._bounds", "torch"}
# What each package may import besides `_base`, `_input` and itself.
MAY_IMPORT = {
    "_base": {"_migrations"},  # only to load an old model
    "_input": set(),
    "_migrations": set(),
    "_sgt": set(),
    "trees._core": {"_sgt"},
    "trees": {"trees._core", "_sgt"},
    "streams": {"trees", "trees._core", "_sgt"},
    "multilabel": set(),
    "pacbayes._solver": set(),
    "pacbayes": {"pacbayes._solver"},
    "lipschitz._layers": {"torch"},
    "lipschitz._bounds": {"lipschitz._layers", "torch"},
    "lipschitz": LIPSCHITZ,
    "nets._architectures": {"torch"},
    "nets._core": {"nets._architectures", "lipschitz._layers", "torch", "skorch"},
    "nets._analysis": {"nets._core", *LIPSCHITZ},
    "nets._constrained": {"nets._analysis", *NET, *LIPSCHITZ},
    "nets._certified": {"nets._analysis", "lipschitz._layers", *NET},
    "nets._sgt": {"_sgt", "lipschitz._layers", *NET},
    "nets._svm_update": {"pacbayes._solver", "lipschitz._layers", *NET},
    "_onnx": {"_sgt", "trees", "nets._analysis", "nets._core", "torch"},
    "evaluation": {"_migrations"},  # only to load an old result
    "datasets": set(),
    "pipeline": set(),
}
MAY_IMPORT["nets"] = {*NET, *(name for name in MAY_IMPORT if name.startswith("nets."))}
MAY_IMPORT["nets"].add("_migrations")  # only for the classes that an old pickle names


def package_of(module):
    owners = [name for name in MAY_IMPORT if f"{module}.".startswith(f"{name}.")]
    return max(owners, key=len)


def imports_in(source):
    """Yield each imported module, with the name taken from it, if any."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield from ((module, alias.name) for alias in node.names)


def is_allowed(home, module, name):
    top, _, inner = module.partition(".")
    if top in ("sklearn", "torch", "skorch"):
        if any(part.startswith("_") for part in (*inner.split("."), name or "")):
            return False
        return top == "sklearn" or top in MAY_IMPORT[home]
    if top != "sklip":
        return bool(top) and (top == "__future__" or not top.startswith("_"))
    if not inner:
        return False
    package = package_of(inner)
    if package == home:
        return True
    if package in ("_base", "_input", "_sgt"):
        is_open = package == "_base" or (package == "_input" and home != "_base")
        return (is_open or package in MAY_IMPORT[home]) and not name.startswith("_")
    declared = getattr(importlib.import_module(module), "__all__", [name])
    return package in MAY_IMPORT[home] and inner == package and name in declared


def test_the_package_keeps_the_rules():
    broken = []
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        home = package_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for module, name in imports_in(path.read_text("utf-8")):
            if not is_allowed(home, module, name):
                broken.append(f"{path.relative_to(ROOT)}: {module} {name}")
    assert sorted(broken) == []


@pytest.mark.parametrize(
    ("home", "line"),
    [
        ("multilabel", "from sklip._sgt.forest import Forest"),
        ("_sgt", "from sklip.trees import SGTClassifier"),
        ("_base", "from sklip._input.tables import read_table"),
        ("trees", "from sklip._migrations import migrate"),
        ("nets._sgt", "from sklip.trees import SGTClassifier"),
        ("nets._core", "from sklip import nets"),
        ("nets._core", "from .._sgt import SGTLayer"),
        ("trees", "import torch"),
        ("trees", "import _signal"),
        ("trees", "from sklearn.utils.validation import _check_sample_weight"),
    ],
)
def test_a_broken_rule_is_noticed(home, line):
    assert not is_allowed(home, *next(imports_in(line)))
