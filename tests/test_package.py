"""The package's shape: who imports whom, what is public, and where it can run."""

import ast
import importlib
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.base import BaseEstimator

import sklip
from tests.discovery import MODULES

PACKAGE = Path(sklip.__file__).parent
FAMILIES = {"trees", "multilabel", "pacbayes", "lipschitz"}
MAY_ALSO_IMPORT = {"lipschitz": {"torch"}, "nets": {*FAMILIES, "torch", "skorch"}}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def run(code, **env):
    command = [sys.executable, "-c", code]
    result = subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_imports_follow_the_layers_and_avoid_private_api():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        home = path.relative_to(PACKAGE).with_suffix("").parts[0]
        allowed = {home, "_common", *MAY_ALSO_IMPORT.get(home, ())}
        for top, *rest in imports_of(path):
            if top == "sklip":
                assert rest[0] in allowed, path
            if top in ("torch", "skorch"):
                assert top in allowed, path
            if top in ("sklearn", "torch", "skorch"):
                assert not any(part.startswith("_") for part in rest), path


@pytest.mark.parametrize("name", MODULES)
def test_nothing_is_public_by_accident(name):
    module = importlib.import_module(name)
    for attribute in module.__all__:
        obj = getattr(module, attribute)
        if inspect.isclass(obj):
            assert obj.__module__ in MODULES, attribute
            assert (attribute in sklip.__all__) == issubclass(obj, BaseEstimator)
    if hasattr(module, "__path__"):
        files = Path(module.__file__).parent.glob("[!_]*.py")
        assert {f"{name}.{file.stem}" for file in files} <= set(MODULES)


def test_only_the_nets_load_torch():
    code = (
        "import sys, sklip, sklip.datasets, sklip.evaluation\n"
        "from sklip import IncrementalPipeline, MLkNN, PACBayesSVC, SGTClassifier\n"
        "print([m for m in ('torch', 'skorch', 'matplotlib') if m in sys.modules])"
    )
    assert run(code) == "[]"
    with pytest.raises(AttributeError, match="SGTClasifier"):
        _ = sklip.SGTClasifier


def test_runs_with_no_writable_cache_folder():
    # Permissions do not bind root, so refuse the file that Numba probes a folder with.
    code = (
        "import tempfile\n"
        "def refuse(*args, **kwargs): print('refused'); raise PermissionError\n"
        "tempfile.TemporaryFile = refuse\n"
        "import sklip\n"
        "sklip.SGTClassifier, sklip.MLkNN\n"
        "from sklip._common.jit import jit\n"
        "from colorsys import rgb_to_yiq\n"
        "print(jit(rgb_to_yiq)(0.0, 0.0, 1.0)[0])"
    )
    output = run(code).split()
    assert "refused" in output
    assert output[-1] == "0.11"
