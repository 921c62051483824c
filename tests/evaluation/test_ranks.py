import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.datasets import load_iris, load_wine
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB

from sklip.evaluation import compare, compare_ranks


@pytest.mark.parametrize("seed", range(3))
def test_friedman_matches_scipy_with_ties(seed):
    scores = np.random.default_rng(seed).integers(5, size=(14, 4))
    result = compare_ranks(pd.DataFrame(scores))
    expected = stats.friedmanchisquare(*scores.T)
    assert (result.statistic, result.p_value) == pytest.approx(tuple(expected))
    # Demšar (2006) works through 4 classifiers on 14 data sets.
    assert result.critical_difference == pytest.approx(1.25, abs=0.005)
    gaps = abs(result.mean_ranks[:, None] - result.mean_ranks)
    assert (
        (gaps > result.critical_difference) == (result.pairwise_p_values < 0.05)
    ).all()


def test_takes_results_of_compare():
    models = {"guess": DummyClassifier(), "bayes": GaussianNB()}
    tables = [
        compare(models, *load(return_X_y=True), cv=2, n_repeats=1)
        for load in (load_iris, load_wine)
    ]
    assert compare_ranks(tables).names == ["bayes", "guess"]


def test_diagram_joins_only_those_that_do_not_differ():
    # Mean ranks 1, 2, 3, 4 with a critical difference of 1.48.
    names = ["$a$", "b", "c", "d"]
    result = compare_ranks({name: [-i] * 10 for i, name in enumerate(names)})
    ax = result.plot(Figure().subplots())
    bars = [list(line.get_xdata()) for line in ax.lines if len(line.get_xdata()) == 2]
    assert bars == [[1, 2], [2, 3], [3, 4]]
    assert ax.texts[0].get_text() == r"\$a\$ (1.00)"


def test_all_tied_and_bad_input():
    assert compare_ranks({"a": [1, 1], "b": [1, 1]}).p_value == 1
    with pytest.raises(ValueError, match="every data set"):
        compare_ranks({"a": [1, 2], "b": [1]})
    with pytest.raises(ValueError, match="NaN"):
        compare_ranks({"a": [1, 2], "b": [1, np.nan]})
