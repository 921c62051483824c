"""Reading a fitted scikit-learn SVM as weight vectors in a feature space."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.svm import LinearSVC

from sklip._base.arrays import to_dense
from sklip._input.tables import read_numbers
from sklip.pacbayes._kernels import (
    Features,
    Gaussian,
    Kernel,
    Linear,
    Precomputed,
    check_kernel_matrix,
    gaussian_origin,
    make_kernel,
)


@dataclass(frozen=True)
class FittedSVM:
    """Weight vectors and rows, in the space that has sqrt(bias) as a last feature."""

    kernel: Kernel
    rows: Features
    bias: float
    outputs: np.ndarray  # Of shape (n_problems, n_rows).
    norms: np.ndarray  # Of the weight vectors.
    lengths: np.ndarray  # Of the feature vectors, with 1 in place of 0.


def read_svm(svc: Any, X: Any, bias: float) -> FittedSVM:
    """Return the geometry of `svc` on the rows `X`, or say why it has none."""
    outputs = np.atleast_2d(svc.decision_function(X).T).astype(np.float64)
    # The model has just checked the columns, so the reader's record of them is dropped.
    X = read_numbers(SimpleNamespace(), X, reset=True, dtype=np.float64)
    if isinstance(svc, LinearSVC):
        kernel: Kernel = Linear()
        rows = Features.from_scaled(X, np.zeros(X.shape[1]), np.ones(X.shape[1]))
        squares = (to_dense(svc.coef_).astype(float) ** 2).sum(axis=1)
        bias = bias if svc.fit_intercept else 0.0
    else:
        kernel, rows, support = _kernel_space(svc, X)
        coef = to_dense(svc.dual_coef_).T
        _check_agreement(svc, kernel, rows[:100], support, outputs[0, :100])
        squares = (coef * kernel.dot(support, support, coef)).sum(axis=0)
    if bias:
        squares = squares + svc.intercept_**2 / bias
    lengths = kernel.lengths(rows, bias)
    norms = np.sqrt(np.maximum(squares, 0))
    return FittedSVM(kernel, rows, bias, outputs, norms, lengths)


def _kernel_space(svc: Any, X: Any) -> tuple[Kernel, Features, Features]:
    """Return the kernel of an SVC, the rows of `X` and the support vectors."""
    if callable(svc.kernel):
        raise ValueError(
            "A callable kernel cannot be checked to be positive semidefinite. Fit with "
            "kernel='precomputed' instead."
        )
    if svc.kernel == "sigmoid" or (svc.kernel == "poly" and svc.coef0 < 0):
        name = "sigmoid kernel" if svc.kernel == "sigmoid" else "kernel with coef0 < 0"
        raise ValueError(
            f"The {name} is not positive semidefinite, so it has no feature space and "
            "the bounds do not hold."
        )
    if svc.kernel == "precomputed":
        check_kernel_matrix(X)
        table = Precomputed(X)
        return table, table.rows(np.arange(len(X))), table.rows(svc.support_)
    kernel = make_kernel({**svc.get_params(), "gamma": _gamma(svc, X)})
    scaling = gaussian_origin(X, 0) * (svc.kernel == "rbf"), np.ones(X.shape[1])
    support = Features.from_scaled(svc.support_vectors_, *scaling)
    return kernel, Features.from_scaled(X, *scaling), support


def _gamma(svc: Any, X: Any) -> float:
    """Return the gamma that scikit-learn documents for training rows `X`."""
    if not isinstance(svc.gamma, str):
        return svc.gamma
    if svc.gamma == "auto":
        return 1 / X.shape[1]
    variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
    return 1 / (X.shape[1] * variance) if variance else 1.0


def _check_agreement(
    svc: Any, kernel: Kernel, rows: Features, support: Features, outputs: np.ndarray
) -> None:
    """Refuse a kernel that does not reproduce the model's own outputs."""
    block, coef = kernel.block(rows, support), to_dense(svc.dual_coef_)[0]
    error = np.abs(block @ coef + svc.intercept_ - outputs)
    tol = 1e-9
    if isinstance(kernel, Gaussian):
        # Distances come from inner products, so far-apart rows round more coarsely.
        tol += min(1e-14 * kernel.gamma * support.squares.max(), 1e-4)
    if np.all(error <= tol * (1 + np.abs(block) @ np.abs(coef))):
        return
    reason = (
        "With gamma='scale', X must be exactly the training set; for other rows, use "
        "bound='holdout' or fit with a numeric gamma."
        if svc.gamma == "scale"
        else "They were changed after fitting, or X is too widely spread for its gamma."
    )
    raise ValueError(
        f"The model's kernel cannot be recovered from its parameters. {reason}"
    )
