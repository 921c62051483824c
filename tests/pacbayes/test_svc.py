import threading
import time

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris, make_circles
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel, sigmoid_kernel
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler

from sklip import PACBayesSVC, pacbayes
from sklip.pacbayes._training import Trainer
from tests.pacbayes.reference import (
    box_qp,
    gaussian_kl,
    gibbs_risk,
    joint_gibbs_risk,
    many_gaussians,
    theorem,
    two_gaussians,
    unit,
)
from tests.saved.files import FOLDER, load

EXACT = {"tol": 1e-7, "max_iter": 100_000, "random_state": 0}


def split(model, n):
    return np.setdiff1d(np.arange(n), model.certified_rows_), model.certified_rows_


def hinge_svm(features, y, C, centre=0.0, covariance=None):
    """Minimise (w - centre)' inv(covariance) (w - centre) / 2 + C hinge, with SciPy."""
    covariance = np.eye(features.shape[1]) if covariance is None else covariance
    signed = y[:, None] * features
    targets = 1 - (signed * centre).sum(axis=1)
    alpha = box_qp(signed @ covariance @ signed.T, targets, C)
    return centre + covariance @ signed.T @ alpha


@pytest.mark.parametrize("prior", ["origin", "fixed", "eta"])
@pytest.mark.parametrize("bias", [0, 2])
def test_weights_and_bound_match_an_explicit_construction(prior, bias):
    X, y = two_gaussians(120, 0)
    X = X * [1, 10, 0.1] + [0.5, 3, 0]
    options = {"C": 0.5, "posterior_C": 0.2, "tau": 4, "bias": bias, **EXACT}
    model = PACBayesSVC(kernel="linear", prior=prior, **options).fit(X, y)
    first, rest = split(model, 120)
    scaler = StandardScaler().fit(X[first])
    features = unit(np.c_[scaler.transform(X), np.full(120, np.sqrt(bias))])
    w0 = hinge_svm(features[first], y[first], 0.5)
    u = unit(w0)
    if prior == "origin":
        w, priors = hinge_svm(features, y, 0.5), [(0, 1)]
    elif prior == "fixed":
        centre = model.best_params_["prior_distance"] * w0
        w = hinge_svm(features[rest], y[rest], 0.2, centre)
        priors = [(eta, 1) for eta in np.linspace(1, 100, 10)]
    else:
        covariance = np.eye(4) + 15 * np.outer(u, u)
        w, priors = hinge_svm(features[rest], y[rest], 0.2, 0.0, covariance), [(0, 4)]

    np.testing.assert_allclose(
        unit(model.coef_[0] * scaler.scale_), unit(w[:3]), atol=1e-4
    )
    assert np.array_equal(model.predict(X), np.sign(features @ w))
    mu = model.certificates_[0].mu
    kl = min(gaussian_kl(mu * unit(w), eta * u, u, tau) for eta, tau in priors)
    risk = gibbs_risk(y[rest] * (features[rest] @ unit(w)), mu)
    expected = theorem(risk, kl, len(rest), 0.01 / len(priors))
    assert model.gibbs_bound_ == pytest.approx(expected, abs=1e-4)
    assert model.risk_bound_ == min(1, 2 * model.gibbs_bound_)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("bound", ["origin", "expectation", "tau_prior", "stability"])
def test_kernel_bounds_match_the_dense_matrix(kernel, bound):
    X, y = two_gaussians(150, 1)
    options = {"gamma": 0.2, "C": 0.05, "bias": 0.5, "scale": False, **EXACT}
    model = PACBayesSVC(kernel=kernel, prior="origin", bound=bound, **options).fit(X, y)
    K = (rbf_kernel if kernel == "rbf" else polynomial_kernel)(X, gamma=0.2) + 0.5
    lengths = np.sqrt(K.diagonal())
    H = K * np.outer(y / lengths, y / lengths)
    first, rest = split(model, 150)
    alpha = box_qp(H, np.ones(150), 0.05)
    norm = np.sqrt(alpha @ H @ alpha)
    if bound == "origin":
        expected = pacbayes.origin_bound(H @ alpha / norm)
    elif bound == "expectation":
        expected = pacbayes.expectation_bound(H @ alpha / norm, np.sqrt(H.mean()))
    elif bound == "stability":
        expected = pacbayes.stability_bound(H @ alpha, 0.05)
    else:
        H0 = H[np.ix_(first, first)]
        alpha0 = box_qp(H0, np.ones(len(first)), 0.05)
        cosine = alpha0 @ H[first] @ alpha / norm / np.sqrt(alpha0 @ H0 @ alpha0)
        expected = pacbayes.tau_prior_bound((H @ alpha / norm)[rest], cosine)
    assert model.gibbs_bound_ == pytest.approx(expected.gibbs_bound, abs=2e-4)
    outputs = y * (H @ alpha) * lengths / lengths.mean()
    np.testing.assert_allclose(model.decision_function(X), outputs, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "n_paid"),
    [
        ({"prior": "eta"}, 12),
        ({"prior": "fixed"}, 12),
        ({"prior": "origin", "bound": "prior"}, 12),
        ({"prior": "origin", "bound": "stability"}, 12),
        ({"prior": "origin"}, 6),
        ({"prior": "origin", "bound": "expectation"}, 6),
    ],
)
def test_every_choice_that_moves_the_prior_is_paid_for(method, n_paid):
    X, y = two_gaussians(150, 2)
    grid = {"kernel": ["rbf", "linear"], "gamma": [0.1, 0.4], "C": [0.02, 0.2]}
    model = PACBayesSVC(bias=[0, 1], **grid, **method, **EXACT).fit(X, y)
    best = {k: v for k, v in model.best_params_.items() if k != "prior_distance"}
    alone = PACBayesSVC(delta=0.01 / n_paid, **best, **method, **EXACT).fit(X, y)
    assert model.gibbs_bound_ == pytest.approx(alone.gibbs_bound_, abs=1e-4)
    bounds = model.results_["gibbs_bound"]
    assert model.gibbs_bound_ == bounds.min()
    assert model.best_params_ == model.results_["params"][bounds.argmin()]


@pytest.mark.parametrize("prior", ["eta", "fixed", "origin"])
@pytest.mark.parametrize("scale", [True, False])
def test_certified_rows_shape_neither_the_space_nor_the_prior(
    prior, scale, monkeypatch
):
    evaluate, seen = Trainer.evaluate, []

    def spy(self, machines, at):
        seen.append(machines[0].coef)
        evaluate(self, machines, at)

    monkeypatch.setattr(Trainer, "evaluate", spy)
    X, y = two_gaussians(200, 3)
    options = {"gamma": "scale", "prior": prior, "scale": scale, "random_state": 0}
    before = PACBayesSVC(**options).fit(X, y)
    n_seen, rows = len(seen), before.certified_rows_
    X[rows], y[rows] = 7 * X[rows] + 3, 1
    after = PACBayesSVC(**options).fit(X, y)
    assert len(rows) == (180 if prior == "origin" else 100)
    assert np.array_equal(after.certified_rows_, rows)
    assert after.best_params_["gamma"] == before.best_params_["gamma"]
    assert np.array_equal(after.mean_, before.mean_)
    assert np.array_equal(after.scale_, before.scale_)
    assert np.array_equal(seen[0], seen[n_seen]) == (prior != "origin")


def test_every_row_is_certified_when_nothing_is_learned():
    model = PACBayesSVC(prior="origin", gamma=[0.1, "auto"], scale=False)
    assert model.fit(*two_gaussians(50, 0)).certificates_[0].n_samples == 50


@pytest.mark.parametrize(("size", "n_certified"), [(0.2, 40), (7, 43)])
def test_prior_size(size, n_certified):
    model = PACBayesSVC(prior_size=size).fit(*two_gaussians(50, 0))
    assert len(model.certified_rows_) == model.certificates_[0].n_samples == n_certified


@pytest.mark.parametrize(
    ("prior", "bound"),
    [("eta", "auto"), ("fixed", "auto"), ("eta", "tau_prior"), ("origin", "origin")],
)
def test_the_joint_bound_matches_an_explicit_construction(prior, bound):
    X, y = many_gaussians(150, 0)
    options = {"C": 0.5, "posterior_C": 0.2, "tau": 4, "bias": 1, "scale": False}
    model = PACBayesSVC(kernel="linear", prior=prior, bound=bound, **options, **EXACT)
    first, rest = split(model.fit(X, y), 150)
    features = unit(np.c_[X, np.ones(150)])
    w = unit(np.c_[model.coef_, model.intercept_].ravel())
    assert np.array_equal(model.predict(X), (features @ w.reshape(3, 4).T).argmax(1))
    u, priors = w, [(0, 1)]
    if prior != "origin":
        signs = 2 * np.eye(3)[y[first]].T - 1
        u = unit(np.hstack([hinge_svm(features[first], one, 0.5) for one in signs]))
        etas = np.sqrt(3) * 5 * 2 ** np.arange(7)
        priors = [(0, 4)] if bound == "tau_prior" else [(eta, 1) for eta in etas]
    mu = model.certificate_.mu
    kl = min(gaussian_kl(mu * w, eta * u, u, tau) for eta, tau in priors)
    risk = joint_gibbs_risk(mu * features[rest] @ w.reshape(3, 4).T, y[rest])
    expected = theorem(risk, kl, len(rest), 0.01 / len(priors))
    assert model.gibbs_bound_ == pytest.approx(expected, abs=1e-4)
    assert model.risk_bound_ == 2 * model.gibbs_bound_ < 1


def test_each_class_keeps_a_certificate_of_its_own():
    X, y = many_gaussians(300, 0)
    options = {"gamma": 0.2, "C": 1, "bias": 1, "prior": "origin", **EXACT}
    model = PACBayesSVC(**options).fit(X, np.array(["a", "b", "c"])[y])
    parts = [PACBayesSVC(delta=0.01 / 3, **options).fit(X, y == k) for k in range(3)]
    expected = [part.gibbs_bound_ for part in parts]
    found = [one.gibbs_bound for one in model.certificates_]
    assert found == pytest.approx(expected, abs=1e-6)
    assert model.gibbs_bound_ < 0.7 * sum(expected)
    outputs = np.column_stack([part.decision_function(X) for part in parts])
    np.testing.assert_allclose(model.decision_function(X), outputs, atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_model_of_format_1_keeps_the_sum_of_its_certificates():
    model = load(FOLDER / "format_1", "PACBayesSVC")
    total = sum(one.gibbs_bound for one in model.certificates_)
    assert len(model.certificates_) == 3
    assert model.certificate_[:2] == (model.gibbs_bound_, model.risk_bound_)
    assert (model.gibbs_bound_, model.transformer_) == (min(total, 1), None)


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "linear"}, {"kernel": "poly"}, {"scale": False}], ids=str
)
@pytest.mark.parametrize("n_empty", [0, 60])
def test_a_sparse_column_of_times_keeps_its_digits(options, n_empty):
    near, y = two_gaussians(200, 0, distance=3)
    X = np.c_[near + np.array([1.7e9, 0, 0]), np.zeros((200, n_empty))]
    options = {"gamma": "scale", "C": 1, "tol": 1e-5, "random_state": 0, **options}
    dense = PACBayesSVC(**options).fit(X, y)
    model = PACBayesSVC(**options).fit(rows := sparse.csr_array(X), y)
    assert model.gibbs_bound_ == pytest.approx(dense.gibbs_bound_, abs=1e-4)
    assert model.score(rows, y) > 0.98
    expected = dense.decision_function(X)
    for fitted, given in [(model, rows), (model, X), (dense, rows)]:
        np.testing.assert_allclose(fitted.decision_function(given), expected, atol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("density", [0.05, 0.6])
def test_sparse_rows_give_the_dense_model(kernel, density):
    X = sparse.random_array((150, 40), density=density, format="csr", random_state=0)
    y = X[:, :20].sum(axis=1) > X[:, 20:].sum(axis=1)
    options = {"kernel": kernel, "gamma": "scale", "C": 1, "bias": 1, **EXACT}
    dense = PACBayesSVC(**options).fit(X.toarray(), y)
    model = PACBayesSVC(**options).fit(X, y)
    assert model.gibbs_bound_ == pytest.approx(dense.gibbs_bound_, abs=1e-5)
    expected = dense.decision_function(X.toarray())
    for fitted, rows in [(model, X), (model, X.toarray()), (dense, X)]:
        np.testing.assert_allclose(fitted.decision_function(rows), expected, atol=1e-4)


def test_wide_sparse_rows_are_never_densified():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=4000)
    columns = np.c_[y, rng.integers(2, 1_000_000, (4000, 2))].ravel()
    X = sparse.csr_array((np.ones(12_000), columns, np.arange(0, 12_001, 3)))
    model = PACBayesSVC(kernel="linear", C=1, bias=0, random_state=0).fit(X, y)
    assert model.score(X, y) == 1
    assert model.risk_bound_ < 0.1


def test_precomputed_kernel_gives_the_same_model():
    X, y = make_circles(200, noise=0.1, factor=0.4, random_state=0)
    options = {"C": [0.1, 1], **EXACT}
    model = PACBayesSVC(kernel="precomputed", **options).fit(rbf_kernel(X, gamma=2), y)
    direct = PACBayesSVC(gamma=2, scale=False, **options).fit(X, y)
    assert model.gibbs_bound_ == pytest.approx(direct.gibbs_bound_, abs=1e-5)
    outputs = model.decision_function(rbf_kernel(X[:9] + 0.1, X, gamma=2))
    np.testing.assert_allclose(
        outputs, direct.decision_function(X[:9] + 0.1), atol=1e-4
    )
    unfitted = PACBayesSVC(kernel="precomputed", random_state=0)
    assert cross_val_score(unfitted, rbf_kernel(X, gamma=2), y, cv=2).min() > 0.95


def test_matrices_that_are_not_kernels_are_refused():
    X, y = two_gaussians(40, 0)
    K = rbf_kernel(X)
    indefinite = 2 * np.eye(40) - np.ones((40, 40))  # Passes Cauchy-Schwarz.
    for matrix in (sigmoid_kernel(X), 1 - K, np.triu(K), -K, indefinite):
        with pytest.raises(ValueError, match="positive semidefinite"):
            PACBayesSVC(kernel="precomputed").fit(matrix, y)
    with pytest.raises(ValueError, match="square"):
        PACBayesSVC(kernel="precomputed").fit(K[:, :30], y)


@pytest.mark.filterwarnings("error")
def test_defaults_need_no_scaling_and_ignore_an_earlier_scaler():
    X, y = load_breast_cancer(return_X_y=True)
    model = PACBayesSVC(random_state=0).fit(X[::2], y[::2])
    assert 1 - model.score(X[1::2], y[1::2]) < 0.06
    for Z in (StandardScaler().fit_transform(X), 1e6 * X + 1e9):
        other = PACBayesSVC(random_state=0).fit(Z[::2], y[::2])
        assert other.gibbs_bound_ == pytest.approx(model.gibbs_bound_, abs=1e-3)


def test_rows_sorted_by_class_are_as_good_as_shuffled_ones():
    X, y = two_gaussians(600, 0)
    order = y.argsort()
    mixed = PACBayesSVC(random_state=0).fit(X, y)
    model = PACBayesSVC(random_state=0).fit(X[order], y[order])
    assert model.gibbs_bound_ == pytest.approx(mixed.gibbs_bound_, abs=0.05)
    assert model.score(X, y) == pytest.approx(mixed.score(X, y), abs=0.02)


@pytest.mark.parametrize("is_certified", [True, False])
def test_a_class_of_one_row_on_either_side_of_the_split(is_certified):
    X, y = two_gaussians(300, 0)
    model = PACBayesSVC(random_state=0).fit(X, y)
    rare = np.arange(300) == split(model, 300)[is_certified][0]
    assert 1 - model.fit(X, rare).score(X, rare) < 0.01 < model.risk_bound_ < 0.3


def test_far_off_rows_keep_their_digits_without_scaling():
    X, y = two_gaussians(100, 0)
    near, far = (
        PACBayesSVC(scale=False, random_state=0).fit(Z, y) for Z in (X, X + 1e8)
    )
    assert far.gibbs_bound_ == pytest.approx(near.gibbs_bound_, abs=1e-3)


def test_cache_size_and_jobs_do_not_change_the_model():
    X, y = load_iris(return_X_y=True)
    options = {"C": 1, "bias": 1, "posterior_C": 0.1, "tau": 3, **EXACT}
    expected = PACBayesSVC(**options).fit(X, y).decision_function(X)
    threaded = PACBayesSVC(n_jobs=2, **options).fit(X, y)
    assert np.array_equal(threaded.decision_function(X), expected)
    small = PACBayesSVC(cache_size=0.015, **options).fit(X, y)
    np.testing.assert_allclose(small.decision_function(X), expected, atol=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("prior", ["eta", "fixed", "origin"])
@pytest.mark.parametrize("X", [np.zeros((40, 2)), np.full((40, 2), 0.1), np.eye(2)])
def test_rows_that_say_nothing_prove_nothing(kernel, prior, X):
    model = PACBayesSVC(kernel=kernel, prior=prior, coef0=0, random_state=0)
    model.fit(X, np.arange(len(X)) % 2)
    assert model.risk_bound_ == 1
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "sigmoid"}, "not positive semidefinite"),
        ({"kernel": ["rbf", "precomputed"]}, "kernel"),
        ({"kernel": "poly", "coef0": -1}, "coef0"),
        ({"kernel": "poly", "gamma": 1e200}, "overflows"),
        ({"kernel": "precomputed", "scale": True}, "precomputed"),
        ({"bound": "stability"}, "is for the plain SVM"),
        ({"C": []}, "'C'"),
        ({"C": [1, -1]}, "'C'"),
        ({"gamma": [0.1, "wide"]}, "gamma"),
        ({"prior_size": 20}, "prior_size"),
        ({"tau": 1}, "tau"),
        ({"transformer": "pca"}, "transformer"),
    ],
)
def test_refusals_name_the_cause_and_keep_the_model(options, message):
    X, y = two_gaussians(20, 0)
    model = PACBayesSVC(random_state=0).fit(X, y)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, y)
    assert np.array_equal(model.decision_function(X), before)


def test_a_label_matrix_is_pointed_to_one_vs_rest():
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        PACBayesSVC().fit(np.eye(4), np.eye(4))


def test_an_interrupt_stops_the_other_threads_too(monkeypatch):
    running, stopped = threading.Event(), threading.Event()

    def search(trainer, delta):
        if trainer.kernel.gamma == 1:
            running.wait(30)
            raise KeyboardInterrupt
        running.set()
        for _ in range(3000):
            try:
                trainer.solver.poll()
            except InterruptedError:
                stopped.set()
                raise
            time.sleep(0.01)

    monkeypatch.setattr("sklip.pacbayes._selection._search_kernel", search)
    model = PACBayesSVC(gamma=[1, 2], n_jobs=2)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*two_gaussians(20, 0))
    assert stopped.wait(30)
    assert not hasattr(model, "classes_")
