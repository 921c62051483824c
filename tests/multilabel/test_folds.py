import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV, KFold

from sklip import MLkNN
from sklip.multilabel import MultilabelStratifiedKFold
from tests.multilabel.reference import make_data


def held_out_rows(cv, y):
    return [test for _, test in cv.split(np.zeros(y.shape[0]), y)]


@pytest.mark.parametrize("seed", range(8))
def test_folds_partition_the_rows_and_share_out_each_label(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_splits = rng.integers(100, 400), rng.integers(2, 8)
    y = rng.random((n_rows, 30)) < np.geomspace(0.002, 0.3, 30)
    cv = MultilabelStratifiedKFold(n_splits, random_state=seed)
    for train, test in cv.split(y, y):
        assert_array_equal(np.sort(np.r_[train, test]), np.arange(n_rows))
    folds = held_out_rows(cv, y)
    assert_array_equal(np.sort(np.concatenate(folds)), np.arange(n_rows))
    assert np.ptp([len(rows) for rows in folds]) <= 1

    ours, random = (
        np.ptp([y[rows].sum(axis=0) for rows in each], axis=0)
        for each in (folds, held_out_rows(KFold(n_splits), y))
    )
    assert ours[y.sum(axis=0) < 2 * n_splits].max() <= 2
    assert ours.mean() < 0.55 * random.mean()


def test_any_form_of_labels_gives_the_folds_of_its_seed():
    _, y = make_data()
    cv = pickle.loads(pickle.dumps(MultilabelStratifiedKFold()))
    expected = held_out_rows(cv, y)
    for form in y > 0, sparse.csc_matrix(y), pd.DataFrame(y, index=range(60, 0, -1)):
        assert_array_equal(held_out_rows(cv, form), expected)
    other = held_out_rows(MultilabelStratifiedKFold(random_state=1), y)
    assert not np.array_equal(other, expected)


def test_classes_are_stratified_exactly():
    y = np.repeat(["a", "b", "c"], [5, 10, 35])
    for rows in held_out_rows(MultilabelStratifiedKFold(), y):
        assert np.unique(y[rows], return_counts=True)[1].tolist() == [1, 2, 7]


def test_a_grid_search_on_sparse_labels():
    X, y = make_data()
    cv = MultilabelStratifiedKFold(3)
    search = GridSearchCV(MLkNN(), {"n_neighbors": [3]}, scoring="f1_micro", cv=cv)
    assert search.fit(X, sparse.csr_array(y)).best_score_ > 0.4
    assert search.n_splits_ == 3


def test_mistakes_are_named():
    X, y = make_data(4)
    with pytest.raises(ValueError, match="n_splits"):
        MultilabelStratifiedKFold(1)
    with pytest.raises(ValueError, match="n_splits is 5, but X has 4"):
        MultilabelStratifiedKFold().split(X, y)
    with pytest.raises(ValueError, match="requires y"):
        MultilabelStratifiedKFold(2).split(X)
    with pytest.raises(ValueError, match="groups"):
        MultilabelStratifiedKFold(2).split(X, y, [0, 0, 1, 1])
