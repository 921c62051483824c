"""With groups as the independent draws, the bounds hold for new groups."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn import config_context
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

from sklip import PACBayesSVC
from sklip.pacbayes import certify
from tests.pacbayes.reference import two_gaussians

pytestmark = pytest.mark.filterwarnings("error")
PLAIN_BOUNDS = ["origin", "expectation", "tau_expectation"]
METHODS = [{"prior": "eta"}, {"prior": "fixed"}] + [
    {"prior": "origin", "bound": bound} for bound in ["prior", *PLAIN_BOUNDS]
]
FLIPPED = 0.15


def uneven_groups(n_groups, seed):
    """Large groups are easy, and a few groups of one row have the opposite class."""
    rng = np.random.default_rng(seed)
    signs, is_flipped = rng.choice([-1, 1], n_groups), rng.random(n_groups) < FLIPPED
    centres = rng.normal(size=(n_groups, 2)) + np.outer(signs, [3, 0])
    groups = np.arange(n_groups).repeat(np.where(is_flipped, 1, 8))
    X = centres[groups] + 0.1 * rng.normal(size=(len(groups), 2))
    return X, np.where(is_flipped, -signs, signs)[groups], groups


def true_error(model):
    """Return the exact mean error within a new group of `uneven_groups`."""
    w, b = model.coef_[0], model.intercept_[0]
    deviation = np.linalg.norm(w) * np.hypot(1, 0.1)
    error = norm.cdf(-(3 * w[0] + np.array([b, -b])) / deviation).mean()
    return (1 - FLIPPED) * error + FLIPPED * (1 - error)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_bounds_cover_the_error_on_new_groups_of_any_size(method):
    options = {"kernel": "linear", "C": 1, "bias": 1, "delta": 0.1, **method}
    for seed in range(8):
        X, y, groups = uneven_groups(400, seed)
        model = PACBayesSVC(random_state=seed, **options).fit(X, y, groups=groups)
        # The noise of the randomised classifier only adds errors here.
        assert true_error(model) < model.gibbs_bound_ < 0.4
        is_certified = np.isin(groups, groups[model.certified_rows_])
        assert is_certified.sum() == len(model.certified_rows_)
        assert model.certificate_.n_samples == len(set(groups[is_certified]))
    assert model.fit(X, y).gibbs_bound_ < true_error(model)  # Rows are not groups.


def test_the_holdout_bound_fails_at_most_delta_of_the_time():
    model = LinearSVC().fit(*uneven_groups(100, 1000)[:2])
    bounds = []
    for seed in range(200):
        X, y, groups = uneven_groups(100, seed)
        found = certify(model, X, y, groups=groups, bound="holdout", delta=0.1)
        bounds.append(found.risk_bound)
    assert np.mean(np.array(bounds) < true_error(model)) <= 0.1
    assert np.mean(bounds) < true_error(model) + 0.1


@pytest.mark.parametrize("bound", PLAIN_BOUNDS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_group_of_copies_counts_as_its_one_row(bound, n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = X[:, :n_classes].argmax(axis=1)
    svc, rows = LinearSVC().fit(X, y), rng.permutation(np.r_[:300, [*range(50)] * 7])
    found = certify(svc, X[rows], y[rows], groups=rows, bound=bound)
    assert found == pytest.approx(certify(svc, X, y, bound=bound))
    options = {"prior": "origin", "kernel": "linear", "scale": False, "tol": 1e-6}
    model = PACBayesSVC(bound=bound, C=0.1, max_iter=10_000, random_state=0, **options)
    found = model.fit(X[rows], y[rows], groups=rows).certificate_
    assert found == pytest.approx(model.fit(X, y).certificate_, rel=1e-3)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_copies_of_coin_flips_prove_nothing(noise):
    rng, groups = np.random.default_rng(0), np.arange(150).repeat(6)
    X = rng.normal(size=(150, 10))[groups] + noise * rng.normal(size=(900, 10))
    y, names = rng.integers(2, size=150)[groups], [f"patient {g}" for g in groups]
    assert PACBayesSVC(random_state=0).fit(X, y, groups=names).gibbs_bound_ > 0.5
    assert certify(SVC(gamma=1).fit(X, y), X, y, groups=names).gibbs_bound > 0.5


def test_groups_too_few_to_prove_anything_still_select_a_good_model():
    X, y = load_digits(return_X_y=True)
    model = PACBayesSVC(gamma=[1e-6, 0.02, 10], C=10, random_state=0)
    model.fit(X[:600], y[:600], groups=np.arange(600) % 4)
    assert model.risk_bound_ == 1
    assert model.best_params_["gamma"] == 0.02
    assert model.score(X[:600], y[:600]) == 1  # It has learnt the certified rows too.


def test_groups_are_routed():
    X, y, groups = uneven_groups(60, 0)
    with config_context(enable_metadata_routing=True):
        model = PACBayesSVC(C=1, random_state=0).set_fit_request(groups=True)
        make_pipeline(model).fit(X, y, groups=groups)
    assert model.certificate_.n_samples == 30


def test_what_groups_cannot_have_is_refused():
    X, y, groups = uneven_groups(30, 0)
    with pytest.raises(ValueError, match="'stability' does not hold for groups"):
        PACBayesSVC(prior="origin", bound="stability").fit(X, y, groups=groups)
    svc = LinearSVC().fit(X, y)
    for bound in "stability", "bousquet_elisseeff":
        with pytest.raises(ValueError, match=f"'{bound}' does not hold for groups"):
            certify(svc, X, y, groups=groups, bound=bound)
    with pytest.raises(ValueError, match="at least 2 groups"):
        PACBayesSVC().fit(X, y, groups=0 * groups)
    with pytest.raises(ValueError, match="groups has shape"):
        certify(svc, X, y, groups=groups[1:])


def test_certificates_show_the_error_of_guessing_the_majority():
    X, y = two_gaussians(200, 0)[0], np.repeat(list("abc"), [120, 60, 20])
    model = PACBayesSVC(C=1, random_state=0).fit(X, y)
    rates = [np.mean(y[model.certified_rows_] == name) for name in "abc"]
    assert model.certificate_.majority_error == pytest.approx(1 - max(rates))
    found = [one.majority_error for one in model.certificates_]
    assert found == pytest.approx([min(rate, 1 - rate) for rate in rates])
    guess = DummyClassifier().fit(X, y)
    assert certify(guess, X, y, bound="holdout").majority_error == pytest.approx(0.4)
    found = certify(guess, X, y, groups=y, bound="holdout")
    assert found.majority_error == pytest.approx(2 / 3)
