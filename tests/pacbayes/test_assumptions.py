import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, preprocessing
from sklearn.base import clone
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklip import PACBayesSVC
from sklip.pacbayes import certify
from sklip.pacbayes._assumptions import broken_premise
from tests.pacbayes.reference import two_gaussians

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X, y = RNG.normal(3, 2, size=(300, 8)), RNG.integers(2, size=300)
BITS = RNG.integers(2, size=(300, 60)).astype(float)
FORMS = [np.asarray, np.float32, sparse.csr_array]


def check(X, y=y):
    if cause := broken_premise(X, y, has_groups=False, is_kernel=False)[0]:
        raise ValueError(cause)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("step", "mark"),
    [
        (preprocessing.StandardScaler(), "standardised"),
        (preprocessing.StandardScaler(with_mean=False), "standardised"),
        (preprocessing.StandardScaler(with_std=False), "centred"),
        (preprocessing.MinMaxScaler(), "range"),
        (preprocessing.MinMaxScaler((-1, 1)), "range"),
        (preprocessing.MaxAbsScaler(), "range"),
        (preprocessing.RobustScaler(), "quartiles"),
        (PCA(3), "decorrelated"),
        (TruncatedSVD(3, algorithm="arpack", random_state=0), "decorrelated"),
        (LinearDiscriminantAnalysis(), "centred"),
    ],
    ids=str,
)
def test_a_step_shows_on_its_own_rows_and_on_no_others(step, mark, form):
    codes = np.arange(300)[:, None] % [2, 5]
    with pytest.raises(ValueError, match=mark):
        check(form(np.c_[step.fit_transform(X, y), codes]))
    check(form(step.transform(np.random.default_rng(1).normal(3, 2, size=X.shape))))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("table", [X[:, :2], BITS], ids=["continuous", "binary"])
@pytest.mark.parametrize(
    "rows",
    [
        np.arange(25).repeat(40),
        RNG.integers(300, size=300),
        np.r_[:300, RNG.integers(20, size=200)],
    ],
    ids=["repeated", "bootstrapped", "oversampled"],
)
def test_copied_rows_show(table, rows, form):
    with pytest.raises(ValueError, match="copies of other rows"):
        check(form(table[rows]), y[rows])


def ordinary_data():
    for name in ("iris", "wine", "digits", "breast_cancer"):
        yield getattr(datasets, f"load_{name}")(return_X_y=True)
    digits, labels = datasets.load_digits(return_X_y=True)
    yield digits / 16, labels
    yield preprocessing.normalize(digits), labels
    yield datasets.make_circles(300, random_state=0)
    grid = np.dstack(np.meshgrid(*[np.linspace(-1, 1, 30)] * 2)).reshape(-1, 2)
    yield grid, grid[:, 0] > 0
    yield X * (RNG.random((300, 1)) < 0.5), y  # Half of the rows are empty.
    yield X[np.r_[:280, :20]], y[np.r_[:280, :20]]
    for width in (1, 3, 6, 9):
        yield BITS[:, :width], BITS[:, 0]
        yield RNG.integers(256, size=(300, width)) / 255, y
        yield RNG.normal(size=(300, width)).round(1), y
    yield X[RNG.integers(30, size=300)], y  # Few kinds of row, with noisy classes.


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_data_raises_no_alarm(form):
    for rows, labels in ordinary_data():
        check(form(rows), labels)


@pytest.mark.parametrize("bound", ["origin", "expectation", "holdout"])
def test_certify_refuses(bound):
    svc = SVC(gamma=0.1).fit(X[100:], y[100:])
    with pytest.raises(ValueError, match="copies"):
        certify(svc, X[:30].repeat(9, axis=0), y[:30].repeat(9), bound=bound)
    with pytest.raises(ValueError, match="standardised"):
        certify(svc, preprocessing.scale(X[:100]), y[:100], bound=bound)


BOUNDS = ["risk_bound_", "gibbs_bound_", "certificate_", "certificates_", "results_"]


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        (LinearDiscriminantAnalysis().fit_transform(X, y), y, "centred.*transformer"),
        (X[:50].repeat(6, axis=0), y[:50].repeat(6), "250 of the 300.*groups"),
    ],
    ids=["fitted columns", "copies"],
)
def test_a_model_without_a_bound_is_otherwise_whole(rows, labels, cause):
    model = PACBayesSVC(C=1, random_state=0).fit(X, y).fit(rows, labels)
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))
    for name in BOUNDS:
        for one in model, loaded:
            assert not hasattr(one, name)
            with pytest.raises(ValueError, match=cause):
                getattr(one, name)
        with pytest.raises(ValueError, match="not fitted"):
            getattr(clone(model), name)
    assert "PACBayesSVC" in model._repr_html_()
    assert model.fit(X, y).risk_bound_ == 1


def test_a_search_over_a_scaled_pipeline_still_predicts():
    steps = make_pipeline(preprocessing.StandardScaler(), PACBayesSVC(random_state=0))
    search = GridSearchCV(steps, {"pacbayessvc__C": [1, 10]}, cv=2, error_score="raise")
    assert search.fit(X, X[:, 0] > 3).best_score_ > 0.85


@pytest.mark.parametrize("prior_size", [None, 900])
def test_copies_do_not_select_the_model_that_memorises(prior_size):
    rows, labels = two_gaussians(300, 0)
    model = PACBayesSVC(gamma=[0.05, 20], prior_size=prior_size, random_state=0)
    model.fit(rows.repeat(6, axis=0), labels.repeat(6))
    assert model.best_params_["gamma"] == 0.05
