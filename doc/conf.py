"""Sphinx configuration. The build needs no network."""

import sys
from pathlib import Path

import sklip

sys.path.append(str(Path(__file__).parent / "_ext"))

project = "sklip"
release = sklip.__version__
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "charts",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates", "benchmarks/tables"]
default_role = "literal"

autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"(^|[/\\])(?!plot_)[^/\\]*\.py$",
    "capture_repr": (),  # Show what a script prints, and not its last value.
    "download_all_examples": False,
    "within_subsection_order": "FileNameSortKey",
}

html_theme = "pydata_sphinx_theme"
html_title = "sklip"
html_show_copyright = False
html_show_sourcelink = False
html_static_path, html_css_files = ["_static"], ["tables.css"]
# The benchmarks' tables need the whole width.
_wide = [
    f"benchmarks/{page.stem}" for page in Path(__file__).parent.glob("benchmarks/*.rst")
]
html_theme_options = {
    "secondary_sidebar_items": {"**": ["page-toc"]} | {page: [] for page in _wide}
}
html_sidebars = {"index": [], "architecture": []}


def _plain_text_for_scikit_learn_links(app, env, node, content):
    """Inherited docstrings link into scikit-learn's manual, which is not at hand."""
    return content if "docstring of sklearn" in (node.source or "") else None


def setup(app):
    app.connect("missing-reference", _plain_text_for_scikit_learn_links)
