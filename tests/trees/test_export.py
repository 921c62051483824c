import pickle
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from sklip import SGTClassifier, SGTRegressor
from sklip._sgt.forest.records import CHANGE
from sklip.trees import export_text, plot_tree
from tests.trees import streams

NAME = 'prix $ "é" $\nnet'


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    town = rng.choice(["$a$", "b", "ç"], 900)
    X = pd.DataFrame({NAME: 1e6 + rng.integers(4, size=900), "town": town})
    y = 10.0 * (X[NAME] > 1e6 + 1) + 4 * (town == "$a$")
    return SGTRegressor(n_estimators=1, max_depth=2, random_state=0).fit(X, y)


def test_text_uses_the_users_names_units_and_categories(shop):
    text = export_text(shop, precision=3)
    assert f"|-- {NAME} <= 1000001.5" in text
    assert re.search(r"\|   \|-- town in \{\$a\$\}: 14 \(leaf \d\)", text)
    assert "town" not in export_text(shop, max_depth=1)


def test_a_plot_shows_names_as_typed(shop):
    ax = Figure().subplots()
    assert plot_tree(shop, ax=ax) is ax
    ax.figure.draw_without_rendering()
    texts = [text.get_text().replace(r"\$", "$") for text in ax.texts]
    assert {NAME, "town", "in {$a$}", "14"} <= set(texts)


@pytest.mark.parametrize(
    ("values", "threshold"),
    [
        (pd.to_datetime(["2013-01-01", "2013-01-03"]), "2013-01-02 00:00:0\\d"),
        (["2013-01-01T02:00+01:00", "2013-01-01T03:00Z"], "2013-01-01 02:00:00 UTC"),
        (pd.to_timedelta(["1D", "2D"]), "1 day 12:00:0\\d"),
        (pd.to_timedelta(["1ms", "2ms"]), r"00:00:00\.0015\d*"),
    ],
)
def test_times_are_shown_as_times(values, threshold):
    X = pd.DataFrame({"when": list(values) * 100})
    model = SGTRegressor(n_estimators=1, random_state=0).fit(X, [0, 1] * 100)
    assert re.search(f"when <= {threshold}( or missing)?:", export_text(model))
    texts = [text.get_text() for text in plot_tree(model, ax=Figure().subplots()).texts]
    assert any(re.match(f"> {threshold}", text) for text in texts)


def test_printed_leaf_values_add_up_to_the_logits():
    X, y = streams.classes(3000, n_classes=3)
    model = SGTClassifier(n_estimators=2, random_state=0).partial_fit(X, y, [0, 1, 2])
    text = export_text(model, precision=12, max_lines=None)
    leaves = re.findall(r": (\S+) \(leaf (\d+)\)", text)
    value = {int(leaf): float(number) for number, leaf in leaves}
    total = np.vectorize(value.get)(model.apply(X)).reshape(-1, 2, 3).sum(axis=1)
    total += np.array(re.findall(r"added to ([^\s:]+)", text), dtype=float)
    assert_allclose(total, model.decision_function(X), atol=1e-9)


def test_the_default_model_gets_a_short_text_and_a_plot_of_its_largest_tree():
    X, y = streams.values(500)
    model = SGTRegressor(random_state=0, max_epochs=2).fit(X, 1000 + y)
    text = export_text(model)
    (n_left,) = re.findall(r"and (\d+) more trees", text.splitlines()[-1])
    assert len(re.findall("^tree", text, re.MULTILINE)) + int(n_left) == 240
    assert 100 < len(text.splitlines()) < 150
    assert "member 0, added to 1003" in text
    sizes = [export_text(model, tree=t).count("(leaf") for t in range(240)]
    title = plot_tree(model, ax=Figure().subplots()).get_title()
    assert title.startswith(f"tree {np.argmax(sizes)}:")


def test_a_tree_thousands_of_levels_deep_needs_no_recursion():
    X = np.arange(3001.0)[:, None]
    model = SGTRegressor(n_estimators=1, max_epochs=1).fit(X, np.zeros(len(X)))
    forest, test = model._stream.champion.forest, np.zeros(1, CHANGE)
    for level in range(3000):
        test["node"], test["threshold"] = forest.n_nodes - 1, level + 0.5
        forest.split_roots(test, np.array([[0.0, 1.0]]), np.array([50]))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), X[:, 0])
    assert export_text(model).endswith(": 3000 (leaf 6000)")


def test_bad_arguments_are_named(shop):
    with pytest.raises(NotFittedError):
        export_text(SGTClassifier())
    with pytest.raises(ValueError, match="1 names, for 2 features"):
        export_text(shop, feature_names=["one"])
    with pytest.raises(ValueError, match="'tree' parameter"):
        plot_tree(shop, tree=1)
    with pytest.raises(TypeError, match="got DataFrame"):
        export_text(pd.DataFrame())
