import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, preprocessing
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sklip import PACBayesSVC
from sklip.pacbayes import certify
from sklip.pacbayes._assumptions import broken_premises

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X, y = RNG.normal(3, 2, size=(300, 8)), RNG.integers(2, size=300)
BITS = RNG.integers(2, size=(300, 60)).astype(float)
FORMS = [np.asarray, np.float32, sparse.csr_array]


def check(X, y=y):
    for cause in broken_premises(X, y, "", is_kernel=False):
        warnings.warn(cause, stacklevel=2)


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
    with pytest.warns(UserWarning, match=mark):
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
    with pytest.warns(UserWarning, match="copies of other rows"):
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
def test_certify_warns_at_the_users_line(bound):
    svc = SVC(gamma=0.1).fit(X[100:], y[100:])
    with pytest.warns(UserWarning, match="copies") as caught:
        certify(svc, X[:30].repeat(9, axis=0), y[:30].repeat(9), bound=bound)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="standardised"):
        certify(svc, preprocessing.scale(X[:100]), y[:100], bound=bound)


def test_the_estimator_warns_of_a_learned_step_in_its_pipeline():
    with pytest.warns(UserWarning, match="as transformer"):
        make_pipeline(LinearDiscriminantAnalysis(), PACBayesSVC(C=1)).fit(X, y)
    with pytest.warns(UserWarning, match="copies") as caught:
        PACBayesSVC(C=1).fit(X[:10].repeat(20, axis=0), y[:10].repeat(20))
    assert caught[0].filename == __file__
