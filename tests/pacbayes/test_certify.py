import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC, NuSVC

from sklip import pacbayes
from sklip.pacbayes import certify
from tests.pacbayes.reference import (
    box_qp,
    joint_gibbs_risk,
    linear_risk,
    many_gaussians,
    theorem,
    two_gaussians,
    unit,
)

X, y = two_gaussians(300, 0)


def hinge_svc(**options):
    defaults = {"loss": "hinge", "fit_intercept": False, "C": 0.01, "tol": 1e-10}
    return LinearSVC(random_state=0, **defaults | options)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    "svc",
    [
        SVC(gamma=0.2),
        SVC(gamma="auto", class_weight={1: 3}),
        SVC(kernel="linear"),
        SVC(kernel="poly", gamma=0.3, degree=2, coef0=1),
        NuSVC(gamma=0.2),
    ],
    ids=str,
)
def test_svc_matches_the_dense_kernel(svc, layout):
    svc.fit(layout(X), y)
    options = svc.get_params() | {"gamma": 1 / 3 if svc.gamma == "auto" else svc.gamma}
    K = pairwise_kernels(X, metric=svc.kernel, filter_params=True, **options)
    beta = np.zeros(300)
    beta[svc.support_] = sparse.csr_array(svc.dual_coef_).toarray()[0]
    factors = y / np.sqrt(K.diagonal() + 2)
    norm = np.sqrt(beta @ K @ beta + svc.intercept_[0] ** 2 / 2)
    margins = factors * (K @ beta + svc.intercept_) / norm
    shared = {"delta": 0.05, "n_candidates": 3}
    found = certify(svc, layout(X), y, bias=2, **shared)
    assert found[:6] == pytest.approx(pacbayes.origin_bound(margins, **shared)[:6])
    mean_norm = np.sqrt(factors @ (K + 2) @ factors) / 300
    found = certify(svc, layout(X), y, bound="expectation", bias=2)
    expected = pacbayes.expectation_bound(margins, mean_norm)
    assert found[:6] == pytest.approx(expected[:6])


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_linear_svc_matches_explicit_features(fit_intercept):
    svc = LinearSVC(fit_intercept=fit_intercept).fit(X, np.where(y > 0, "yes", "no"))
    w = unit(np.append(svc.coef_, svc.intercept_))
    margins = y * (unit(np.c_[X, np.full(300, fit_intercept)]) @ w)
    found = certify(svc, X, np.where(y > 0, "yes", "no"))
    assert found[:6] == pytest.approx(pacbayes.origin_bound(margins)[:6])
    assert linear_risk(w[:3], w[3]) < found.risk_bound < 0.5


def test_precomputed_kernel():
    K = rbf_kernel(X, gamma=0.2)
    expected = certify(SVC(gamma=0.2).fit(X, y), X, y).gibbs_bound
    found = certify(SVC(kernel="precomputed").fit(K, y), K, y)
    assert found.gibbs_bound == pytest.approx(expected, abs=1e-4)


def test_gamma_estimated_on_the_rows_is_paid_for():
    fixed = SVC(gamma=1 / (3 * X.var())).fit(X, y)
    expected = certify(fixed, X, y, n_candidates=2**63)
    assert certify(SVC().fit(X, y), X, y) == pytest.approx(expected)
    assert expected.gibbs_bound > certify(fixed, X, y).gibbs_bound + 0.05
    with pytest.raises(ValueError, match="exactly the training set"):
        certify(SVC().fit(X, y), X[:200], y[:200])


def test_unscaled_rows_are_refused_only_once_rounding_matters():
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(200, 12)), rng.integers(2, size=200)
    wide = rows * np.r_[1e5, 1e5, np.ones(10)]
    svc = SVC(gamma=0.1).fit(wide, labels)
    # The rows are so far apart that the kernel matrix is the identity.
    same = SVC(kernel="precomputed").fit(np.eye(200), labels)
    expected = certify(same, np.eye(200), labels).gibbs_bound
    assert certify(svc, wide, labels).gibbs_bound == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ValueError, match="too widely spread"):
        certify(svc.fit(1e3 * wide, labels), 1e3 * wide, labels)
    with pytest.raises(ValueError, match="changed after fitting"):
        certify(svc.fit(rows, labels).set_params(gamma=0.2), rows, labels)


def test_holdout_tells_a_training_kernel_matrix_from_one_of_new_rows():
    svc = SVC(kernel="precomputed").fit(rbf_kernel(X), y)
    with pytest.raises(ValueError, match="training set"):
        certify(svc, rbf_kernel(X), y, bound="holdout")
    fresh, labels = two_gaussians(300, 1)
    assert certify(svc, rbf_kernel(fresh, X), labels, bound="holdout").risk_bound < 0.2


def test_many_classes_are_bounded_jointly():
    rows, classes = many_gaussians(600, 0)
    svc = LinearSVC().fit(rows, classes)
    w = np.c_[svc.coef_, svc.intercept_]
    scores = unit(np.c_[rows, np.ones(600)]) @ w.T / np.linalg.norm(w)
    found = certify(svc, rows, classes, delta=0.03)
    risk = joint_gibbs_risk(found.mu * scores, classes)
    assert found.gibbs_bound == pytest.approx(theorem(risk, found.mu**2 / 2, 600, 0.03))
    assert found.risk_bound == 2 * found.gibbs_bound < 0.5


def test_many_classes_share_the_divergence_of_the_other_priors():
    rows, classes = many_gaussians(600, 0)
    rows, signs = unit(rows), 2 * np.eye(3)[classes] - 1
    svc = hinge_svc().fit(rows, classes)
    found = certify(svc, rows, classes, bound="stability")
    radius = 2 * 0.01 * np.sqrt(3 * 600) * (1 + np.sqrt(np.log(2 / 0.01) / 2))
    assert found.kl == pytest.approx((radius * found.mu) ** 2 / 2, rel=1e-2)

    found = certify(svc, rows, classes, bound="expectation")
    mean = (signs.T @ rows).ravel() / (600 * np.sqrt(3))
    slack = (2 + np.sqrt(2 * np.log(2 / 0.01))) / np.sqrt(600)
    distances = [
        np.linalg.norm(found.mu * unit(svc.coef_.ravel()) - eta * mean) + eta * slack
        for eta in np.geomspace(1, 1000, 10)
    ]
    assert found.kl == pytest.approx(min(distances) ** 2 / 2)


def test_far_off_sparse_rows_keep_their_digits():
    far = sparse.csr_array(X + np.array([1e6, 0, 0]))
    found = certify(SVC(gamma=0.2).fit(far, y), far, y).gibbs_bound
    expected = certify(SVC(gamma=0.2).fit(X, y), X, y).gibbs_bound
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["stability", "bousquet_elisseeff"])
def test_stability_bounds_measure_the_distance_to_the_exact_svm(name):
    rows, labels = two_gaussians(3000, 1, distance=3)
    rows = unit(rows)
    function = getattr(pacbayes, f"{name}_bound")
    svc = hinge_svc(C=0.001).fit(rows, labels)
    expected = function(labels * svc.decision_function(rows), 0.001).gibbs_bound
    assert certify(svc, rows, labels, bound=name).gibbs_bound == pytest.approx(
        expected, abs=1e-4
    )
    assert expected < 0.7


def test_hidden_sample_weights_show_in_the_duality_gap():
    rows = unit(X)
    svc = hinge_svc().fit(rows, y, sample_weight=np.linspace(0, 6, 300))
    signed, w = y[:, None] * rows, svc.coef_[0]
    exact = signed.T @ box_qp(signed @ signed.T, np.ones(300), 0.01)
    primal = [
        v @ v / 2 + 0.01 * np.maximum(1 - signed @ v, 0).sum() for v in (w, exact)
    ]
    expected = pacbayes.stability_bound(
        signed @ w, 0.01, duality_gap=-np.diff(primal)[0]
    )
    assert certify(svc, rows, y, bound="stability")[:6] == pytest.approx(
        expected[:6], rel=1e-4
    )


def test_holdout_takes_any_classifier_but_not_an_svc_on_its_training_rows():
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    fresh, labels = two_gaussians(500, 1)
    errors = int((model.predict(fresh) != labels).sum())
    found = certify(model, fresh, labels, bound="holdout")
    assert found[:6] == pacbayes.holdout_bound(errors, 500)[:6]
    svc = SVC().fit(X, y)
    assert certify(svc, fresh, labels, bound="holdout").risk_bound < 0.15
    with pytest.raises(ValueError, match="training set"):
        certify(svc, X, y, bound="holdout")


@pytest.mark.parametrize(
    ("model", "bound", "message"),
    [
        (SVC(kernel="sigmoid"), "origin", "not positive semidefinite"),
        (SVC(kernel="poly", coef0=-1), "origin", "not positive semidefinite"),
        (SVC(kernel=rbf_kernel), "origin", "callable"),
        (make_pipeline(StandardScaler(), SVC()), "origin", "void the guarantee"),
        (SVC(), "tau_prior", "without the certified rows"),
        (SVC(), "tightest", "'bound' parameter"),
        (SVC(), "stability", "intercept"),
        (hinge_svc(fit_intercept=True), "bousquet_elisseeff", "intercept"),
        (hinge_svc(loss="squared_hinge"), "stability", "hinge loss"),
        (hinge_svc(class_weight="balanced"), "stability", "class weights"),
        (hinge_svc(), "stability", "longer than 1"),
    ],
)
def test_what_no_theorem_covers_is_refused(model, bound, message):
    with pytest.raises(ValueError, match=message):
        certify(model.fit(X, y), X, y, bound=bound)


def test_other_refusals():
    three = np.arange(300) % 3
    with pytest.raises(ValueError, match="one-vs-one"):
        certify(SVC().fit(X, three), X, three)
    with pytest.raises(ValueError, match="not in classes"):
        certify(SVC().fit(X, y), X, three)
    with pytest.raises(TypeError, match="LogisticRegression"):
        certify(LogisticRegression().fit(X, y), X, y)
    with pytest.raises(NotFittedError):
        certify(SVC(), X, y)
