"""Every public name is documented, and every example in the docs runs."""

import doctest
import importlib
import inspect
from pathlib import Path

import pytest
from matplotlib import pyplot
from numpydoc.docscrape import NumpyDocString

from tests.discovery import MODULES

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("doc/*.rst"), *ROOT.glob("doc/guides/*.rst")])
PUBLIC = {
    name: module
    for module in reversed(MODULES)
    for name in importlib.import_module(module).__all__
}
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def run_examples(text, name):
    test = doctest.DocTestParser().get_doctest(text, {"__name__": "doc"}, name, None, 0)
    return doctest.DocTestRunner(optionflags=FLAGS, verbose=False).run(test)


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_docstring(name):
    obj = getattr(importlib.import_module(PUBLIC[name]), name)
    text = inspect.cleandoc(obj.__doc__)
    sections = NumpyDocString(text)
    documented = {
        word.lstrip("*")
        for entry in sections["Parameters"] + sections["Attributes"]
        for word in entry.name.split(", ")
    }
    if not (
        inspect.isclass(obj) and (issubclass(obj, dict) or hasattr(obj, "_is_protocol"))
    ):
        parameters = inspect.signature(obj).parameters
        assert {p for p in parameters if not p.startswith("_")} <= documented
    result = run_examples(text, name)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if ">>>" in p.read_text("utf-8")],
    ids=lambda page: page.stem,
)
def test_manual_page(page):
    assert run_examples(page.read_text("utf-8"), page.name).failed == 0


def test_the_api_page_lists_exactly_the_public_names():
    lines = (ROOT / "doc/api.rst").read_text("utf-8").splitlines()
    listed = {line.strip() for line in lines if line.strip().isidentifier()}
    assert listed - {"Estimators", "Export"} == set(PUBLIC)


def test_the_readme_example_runs():
    code = (ROOT / "README.md").read_text("utf-8").split("```python")[1].split("```")[0]
    names = {}
    exec(code, names)
    assert names["model"].score(names["X"], names["y"]) > 0.85
