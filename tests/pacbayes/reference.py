"""Slow, plain versions of the formulas, for the fast code to be checked against."""

import numpy as np
from scipy import sparse
from scipy.optimize import brentq, minimize
from scipy.special import ndtr, rel_entr
from scipy.stats import norm
from sklearn.metrics.pairwise import linear_kernel, polynomial_kernel, rbf_kernel

from sklip.pacbayes._kernels import Gaussian, Linear, Polynomial

MARGINS = np.random.default_rng(0).normal(0.12, 0.08, 800)
DELTA, N = 0.05, 7
OPTIONS = {"delta": DELTA, "n_candidates": N}
KERNELS = {
    "linear": (Linear(), linear_kernel),
    "rbf": (Gaussian(0.3), lambda a, b: rbf_kernel(a, b, gamma=0.3)),
    "poly": (Polynomial(0.2, 3, 1.0), lambda a, b: polynomial_kernel(a, b, gamma=0.2)),
}
LAYOUTS = [np.asarray, sparse.csr_array]


def kl_inverse(q, budget):
    def excess(p):
        return rel_entr(q, p) + rel_entr(1 - q, 1 - p) - budget

    top = 1 - 1e-15
    return 1.0 if excess(top) < 0 else brentq(excess, max(q, 1e-300), top, xtol=1e-14)


def theorem(risk, kl, n, delta):
    return kl_inverse(risk, (kl + np.log(2 * np.sqrt(n) / delta)) / n)


def gibbs_risk(margins, mu):
    return norm.cdf(-mu * np.asarray(margins)).mean()


def joint_gibbs_risk(scores, y):
    """The error of the argmax when each score gets unit noise, by Gauss-Hermite."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    leads = scores[np.arange(len(y)), y, None] - scores
    leads[np.arange(len(y)), y] = np.inf
    right = ndtr(nodes[:, None, None] + leads).prod(axis=2)
    return 1 - (weights @ right).mean() / weights.sum()


def gaussian_kl(mean, prior_mean, direction, tau):
    """KL from N(mean, I) to a Gaussian with deviation tau along a unit direction."""
    covariance = np.eye(len(mean)) + (tau**2 - 1) * np.outer(direction, direction)
    precision, shift = np.linalg.inv(covariance), mean - prior_mean
    log_det = np.linalg.slogdet(covariance)[1]
    return (np.trace(precision) + shift @ precision @ shift - len(mean) + log_det) / 2


def box_qp(H, targets, upper):
    """Maximise targets'a - a'Ha / 2 over a box, with SciPy."""
    alpha = np.zeros(len(targets))
    for _ in range(3):  # On a singular H, L-BFGS-B can stall until it is restarted.
        alpha = minimize(
            lambda a: (a @ H @ a / 2 - targets @ a, H @ a - targets),
            alpha,
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, top) for top in np.broadcast_to(upper, len(targets))],
            options={"ftol": 1e-16, "gtol": 1e-10, "maxiter": 20_000, "maxfun": 50_000},
        ).x
    return alpha


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def two_gaussians(n, seed, n_features=3, distance=1.5):
    """Rows whose classes, -1 and 1, are unit Gaussians `distance` from the origin."""
    rng = np.random.default_rng(seed)
    y = rng.choice([-1, 1], n)
    X = rng.normal(size=(n, n_features))
    X[:, 0] += distance * y
    return X, y


def many_gaussians(n, seed, n_classes=3, distance=3.0):
    """Rows whose classes are unit Gaussians `distance` along one axis each."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n)
    return rng.normal(size=(n, n_classes)) + distance * np.eye(n_classes)[y], y


def linear_risk(coef, intercept=0.0, distance=1.5):
    """The exact error rate of a hyperplane on `two_gaussians`."""
    margins = distance * coef[0] + np.array([intercept, -intercept])
    return norm.cdf(-margins / np.linalg.norm(coef)).mean()


def scaled_rows(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 1, (n, 5)) * (rng.random((n, 5)) < 0.6)
    return X, np.linspace(0, 1, 5), np.linspace(1, 2, 5)
