"""The package's shape: what is public, and where it can run."""

import importlib
import inspect
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from sklearn.base import BaseEstimator

import sklip
from sklip._base.estimator import parameter_rules
from tests.discovery import ESTIMATORS, MODULES, NAMES


def run(code, **env):
    command = [sys.executable, "-c", code]
    result = subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("name", MODULES)
def test_nothing_is_public_by_accident(name):
    module = importlib.import_module(name)
    for attribute in module.__all__:
        obj = getattr(module, attribute)
        if inspect.isclass(obj):
            assert obj.__module__ in MODULES, attribute
            assert (attribute in ESTIMATORS) == issubclass(obj, BaseEstimator)
    if hasattr(module, "__path__"):
        files = Path(module.__file__).parent.glob("[!_]*.py")
        assert {f"{name}.{file.stem}" for file in files} <= set(MODULES)


def test_only_the_nets_load_torch():
    code = (
        "import sys, sklip, sklip.datasets, sklip.evaluation\n"
        "from sklip import IncrementalPipeline, MLkNN, PACBayesSVC, SGTClassifier\n"
        "print([*{'torch', 'skorch', 'matplotlib', 'dask'} & {*sys.modules}])"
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
        "from sklip._base.jit import jit\n"
        "from colorsys import rgb_to_yiq\n"
        "print(jit(rgb_to_yiq)(0.0, 0.0, 1.0)[0])"
    )
    output = run(code).split()
    assert "refused" in output
    assert output[-1] == "0.11"


@pytest.mark.parametrize("name", NAMES)
def test_every_parameter_has_a_rule(name):
    cls = getattr(sklip, name)
    assert cls().get_params(deep=False).keys() <= parameter_rules(cls).keys()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_has_few_ancestors(name):
    bases = getattr(sklip, name).__mro__[1:]
    assert sum(base.__module__.startswith("sklip") for base in bases) <= 5


def test_only_an_old_model_loads_the_migrations():
    code = (
        "import pickle, sys, sklip, sklip.datasets, sklip.evaluation\n"
        "for name in set(sklip.__all__) - {'IncrementalPipeline', 'to_onnx'}:\n"
        "    pickle.loads(pickle.dumps(getattr(sklip, name)()))\n"
        "print([name for name in sys.modules if '_migrations' in name])"
    )
    assert run(code) == "[]"


def test_the_oldest_versions_are_the_lower_bounds():
    root = Path(__file__).parents[1]
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    lines = (root / ".ci/oldest.txt").read_text("utf-8").splitlines()
    pinned = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in map(Requirement, project["dependencies"]):
        [lowest] = (
            one.version for one in requirement.specifier if one.operator == ">="
        )
        if requirement.name != "torch":  # The file says why.
            assert Version(pinned[requirement.name]) == Version(lowest), requirement
