import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_iris, make_multilabel_classification
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GroupKFold, ShuffleSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from sklip.evaluation import compare, corrected_ttest

X, y = load_iris(return_X_y=True)
PAIR = {"nb": GaussianNB(), "knn": KNeighborsClassifier(40)}


def test_correction_scales_the_paired_statistic():
    a, b = np.random.default_rng(0).random((2, 10))
    expected = stats.ttest_rel(a, b).statistic / np.sqrt(1 + 10 * 25 / 75)
    statistic, p_value = corrected_ttest(a, b, 75, 25)
    assert statistic == pytest.approx(expected)
    assert p_value == pytest.approx(2 * stats.t.cdf(-abs(expected), 9))
    assert corrected_ttest(a, a, 75, 25) == (0, 1)
    with pytest.raises(ValueError, match="shapes"):
        corrected_ttest(a, b[:5], 75, 25)


def test_scores_and_test_match_cross_val_score():
    cv = ShuffleSplit(6, test_size=0.2, random_state=0)
    table = pd.DataFrame(compare(PAIR, X, y, cv=cv)).set_index("estimator")
    nb, knn = (cross_val_score(model, X, y, cv=cv) for model in PAIR.values())
    assert_array_equal(table["scores"]["knn"], knn)
    assert_allclose(table["mean"], [nb.mean(), knn.mean()])
    assert_allclose(table["p_value"], [np.nan, corrected_ttest(knn, nb, 4, 1)[1]])


def test_paired_test_needs_disjoint_folds():
    table = compare(PAIR, X, y, test="paired", random_state=0)
    expected = stats.ttest_rel(table["scores"][1], table["scores"][0])
    assert table["statistic"][1] == pytest.approx(expected.statistic)
    with pytest.raises(ValueError, match="disjoint"):
        compare(PAIR, X, y, test="paired", n_repeats=2)


def test_folds_are_shared_and_stratified_even_without_a_seed():
    table = compare([GaussianNB(), GaussianNB(), DummyClassifier()], X, y, cv=None)
    assert table["estimator"] == ["GaussianNB-1", "GaussianNB-2", "DummyClassifier"]
    assert table["p_value"][1] == 1
    assert_allclose(table["scores"][2], np.full(15, 1 / 3))
    assert str(table).splitlines()[3].split()[:2] == ["DummyClassifier", "0.3333"]


def test_several_metrics_on_label_sets_with_groups():
    X, y = make_multilabel_classification(allow_unlabeled=False, random_state=0)
    options = {"cv": GroupKFold(3), "groups": np.arange(100) % 7}
    table = compare([PAIR["knn"]], X, y, scoring=["accuracy", "f1_micro"], **options)
    assert table["metric"] == ["accuracy", "f1_micro"]
    expected = cross_val_score(PAIR["knn"], X, y, scoring="f1_micro", **options)
    assert_array_equal(table["scores"][1], expected)


@pytest.mark.parametrize(
    ("estimators", "options", "message"),
    [
        ([], {}, "estimators"),
        (PAIR, {"cv": 1}, "'cv'"),
        (PAIR, {"groups": y}, "GroupKFold"),
        (PAIR, {"cv": ShuffleSplit(), "n_repeats": 2}, "n_repeats"),
        (PAIR, {"cv": ShuffleSplit(1)}, "2 or more splits"),
        ([KNeighborsClassifier(0)], {}, "n_neighbors"),
    ],
)
def test_bad_input(estimators, options, message):
    with pytest.raises(ValueError, match=message):
        compare(estimators, X, y, **options)
