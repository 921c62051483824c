import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA, KernelPCA
from sklearn.ensemble import BaggingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC, NuSVC

from sklip import MLkNN, PACBayesSVC, StreamStackingClassifier
from sklip.pacbayes import certify

RNG = np.random.default_rng(0)
ALL, LABELS = RNG.normal(1, size=(400, 6)), RNG.integers(2, size=400)
TRAIN, TEST = np.arange(200), np.arange(200, 400)
SHUFFLED = RNG.permutation(200)
LEAKS = [SHUFFLED, SHUFFLED[:30], np.r_[TEST, SHUFFLED[:20]], RNG.choice(TRAIN, 60)]


class Wrapper:
    def fit(self, X, y):
        self._parts = {"model": KNeighborsClassifier().fit(X, y)}
        return self

    def predict(self, X):
        return self._parts["model"].predict(X)


def holdout(model, X, y, **options):
    return certify(model, X, y, bound="holdout", **options)


def assert_only_leaks_are_refused(model, rows_at, leaks=LEAKS):
    assert holdout(model, rows_at(TEST), LABELS[TEST]).risk_bound > 0.5
    for rows in leaks:
        with pytest.raises(ValueError, match="training set.*assume_unseen"):
            holdout(model, rows_at(rows), LABELS[rows])


@pytest.mark.parametrize(
    "model",
    [
        SVC(gamma=5),
        NuSVC(),
        SVC(kernel=rbf_kernel),
        RadiusNeighborsClassifier(radius=9),
        Wrapper(),
        KNeighborsClassifier(),
        KNeighborsClassifier(algorithm="brute"),
        KNeighborsClassifier(metric="cosine"),
        MLkNN(n_neighbors=1),
        MLkNN(n_neighbors=1, metric="cosine"),
        StreamStackingClassifier(random_state=0),
        GaussianProcessClassifier(optimizer=None),
        LabelSpreading(gamma=1),
        make_pipeline(KernelPCA(4, kernel="rbf"), LogisticRegression()),
        make_pipeline(Nystroem(n_components=200), LogisticRegression()),
        PACBayesSVC(C=1, transformer=PCA(4), random_state=0),
        make_pipeline(StandardScaler(), "passthrough", make_pipeline(PCA(4), SVC())),
        GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1]}, cv=2),
        OneVsRestClassifier(SVC()),
        OneVsOneClassifier(KNeighborsClassifier()),
        CalibratedClassifierCV(SVC(), cv=2),
        BaggingClassifier(SVC(), n_estimators=3, max_features=4, random_state=0),
        FrozenEstimator(SVC().fit(ALL[TRAIN], LABELS[TRAIN])),
    ],
    ids=lambda model: type(model).__name__,
)
def test_rows_are_found_in_any_model_that_holds_them(model):
    assert_only_leaks_are_refused(model.fit(ALL[TRAIN], LABELS[TRAIN]), ALL.__getitem__)


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(
    "form", [np.float32, np.float16, sparse.csc_array, np.ndarray.tolist, pl.DataFrame]
)
def test_rows_are_found_in_any_form(form):
    model = make_pipeline(StandardScaler(with_mean=False), SVC())
    model.fit(sparse.csr_array(ALL[TRAIN]), LABELS[TRAIN])
    assert_only_leaks_are_refused(model, lambda rows: form(ALL[rows]), LEAKS[:3])


@pytest.mark.parametrize("kernel", [rbf_kernel, linear_kernel])
def test_rows_are_found_in_a_precomputed_kernel(kernel):
    model = SVC(kernel="precomputed").fit(kernel(ALL[TRAIN]), LABELS[TRAIN])
    assert_only_leaks_are_refused(
        model, lambda i: kernel(ALL[i], ALL[TRAIN]), LEAKS[:3]
    )


def test_rows_are_found_behind_an_encoder():
    frame = pd.DataFrame(ALL, columns=list("abcdef")).assign(
        word=np.tile(list("xy"), 200)
    )
    encode = make_column_transformer(
        (OneHotEncoder(), ["word"]), remainder="passthrough"
    )
    model = make_pipeline(encode, SVC()).fit(frame[:200], LABELS[TRAIN])
    assert_only_leaks_are_refused(model, frame.take, LEAKS[:3])


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("first", [[], ["passthrough"]])
def test_rows_of_a_raw_table_are_found_in_a_stack(form, first):
    frame = pd.DataFrame(ALL.round(1), columns=list("abcdef")).assign(
        word=np.tile(list("xyzw"), 100), day=pd.date_range("2024", periods=400)
    )
    frame.loc[::7, "a"] = np.nan
    stack = StreamStackingClassifier(random_state=0).fit(frame[:200], LABELS[TRAIN])
    model = make_pipeline(*first, stack) if first else stack
    assert_only_leaks_are_refused(model, lambda i: form(frame.take(i)), LEAKS[:3])


def test_a_scaler_gives_away_its_own_rows():
    model = make_pipeline(StandardScaler(), LogisticRegression())
    assert_only_leaks_are_refused(
        model.fit(ALL[TRAIN], LABELS[TRAIN]), ALL.__getitem__, LEAKS[:1]
    )


@pytest.mark.parametrize("form", [np.float32, sparse.csr_array])
def test_one_row_is_found_among_neighbours(form):
    model = KNeighborsClassifier().fit(form(ALL[TRAIN]), LABELS[TRAIN])
    assert_only_leaks_are_refused(model, lambda i: form(ALL[i]), [np.r_[TEST, 7]])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("span", [10**5, 10**7])
def test_neighbours_that_are_close_in_time_are_no_match(span, metric):
    rows = np.c_[1.7e9 + np.random.default_rng(0).integers(span, size=400), ALL]
    model = KNeighborsClassifier(metric=metric).fit(rows[TRAIN], LABELS[TRAIN])
    assert_only_leaks_are_refused(model, rows.__getitem__, LEAKS[:3])


def test_rounded_rows_are_found_among_neighbours():
    model = KNeighborsClassifier().fit(ALL[TRAIN], LABELS[TRAIN])
    assert_only_leaks_are_refused(model, lambda i: ALL[i].round(4), LEAKS[:3])


@pytest.mark.parametrize("X", [ALL, ALL[:, :1]], ids=["wide", "one column"])
def test_one_continuous_row_is_enough_unless_the_user_knows_better(X):
    svc = SVC().fit(X[TRAIN], LABELS[TRAIN])
    rows = np.r_[TEST, svc.support_[0]]
    with pytest.raises(ValueError, match="holds 1 of its 201 rows"):
        holdout(svc, X[rows], LABELS[rows])
    assert holdout(svc, X[rows], LABELS[rows], assume_unseen=True).n_samples == 201


def discrete_sets():
    yield load_iris(return_X_y=True)
    yield (load_digits().data[:900, 18:22], load_digits().target[:900])
    for width in (4, 8, 11, 14):
        bits = RNG.integers(2, size=(900, width))
        yield bits, bits[:, 0]
        yield bits, bits[:, 0] ^ (RNG.random(900) < 0.2)
    yield np.round(RNG.normal(size=(900, 2)), 1), RNG.integers(2, size=900)
    yield ALL[RNG.integers(400, size=900)], RNG.integers(2, size=900)


@pytest.mark.parametrize(
    "model",
    [
        SVC(C=100),
        KNeighborsClassifier(),
        KNeighborsClassifier(algorithm="brute"),
        MLkNN(),
    ],
    ids=str,
)
def test_chance_repeats_pass_and_the_training_set_does_not(model):
    for seed, (X, y) in enumerate(discrete_sets()):
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=seed)
        model.fit(X_train, y_train)
        for n in (40, None):
            holdout(model, X_test[:n], y_test[:n])
        with pytest.raises(ValueError, match="training set"):
            holdout(model, X_train, y_train)


def test_a_shuffled_part_of_discrete_rows_is_refused():
    bits = RNG.integers(2, size=(400, 18))
    svc = SVC().fit(bits[TRAIN], LABELS[TRAIN])
    assert_only_leaks_are_refused(svc, bits.__getitem__, LEAKS[:3])
