"""Bounds for a whole chain of dense layers, far tighter than a product of norms.

The chain is A_k s(... s(A_1 x)). An activation with slopes in [low, high] has the
Jacobian c I + r S, with centre c, radius r and a diagonal S between -1 and 1.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.linalg import eigvalsh, vector_norm

from sklip.lipschitz._bounds.graph import Activation, Dense, Op, Scale
from sklip.lipschitz._layers import dense_norm, dual_norm

# Covers the rounding of products and of inverses with a condition number up to 1e4.
_ROUND_UP = 1 + 1e-7
_LEAST_SLACK = 1e-4

_MAX_WIDTH = 3000
_MAX_EVALUATIONS = 80
_TUNING_OPERATIONS = 2e9
_SHARPNESS = 50

# A thread limit is the whole process's: overlapping ones would be restored wrongly.
_BLAS_LOCK = threading.Lock()


@dataclass
class Chain:
    """Matrices, with the (low, high) slopes of the activation between each two."""

    matrices: list[Tensor]
    slopes: list[tuple[float, float]]

    @classmethod
    def from_ops(cls, ops: list[Op]) -> "Chain":
        """Multiply out the affine operations from one activation to the next."""
        chain = cls([], [])
        affine = torch.ones((), dtype=torch.float64)  # a number, a diagonal or a matrix
        for op in ops:
            if isinstance(op, Dense):
                dense = affine.ndim == 2
                affine = op.matrix @ affine if dense else op.matrix * affine
            elif isinstance(op, Scale):
                diagonal = op.diagonal.flatten()
                affine = affine * (diagonal[:, None] if affine.ndim == 2 else diagonal)
            elif isinstance(op, Activation):
                if affine.ndim < 2:
                    width = len(chain.matrices[-1])
                    affine = torch.diag(affine.expand(width))
                chain.matrices.append(affine)
                chain.slopes.append((min(op.low, 0), op.high))
                affine = torch.ones((), dtype=torch.float64)
        chain.matrices.append(affine)
        return chain

    def bound(self, norm: float) -> float:
        """Return the smallest of the bounds on the chain."""
        last = self.matrices[-1]
        product = self._hidden_product(norm) * float(dense_norm(last, norm))
        if not self.slopes or not 0 < product < math.inf:
            return product
        bounds = [float(dense_norm(self._splitting()(last), norm))]
        ellipsoid = self._ellipsoid(norm, last, lambda K: _soft_extent(K, norm))
        if ellipsoid is not None:
            bounds.append(math.sqrt(_extent(last @ ellipsoid @ last.T, norm)))
        return min(product, min(bounds) * _ROUND_UP)

    def row_bounds(self, norm: float, typical: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a function from rows to the bounds of the chains that end in each.

        The bounds hold for any rows, and are tuned for those of `typical`, unless 0.
        """
        dual = dual_norm(norm)
        product, splitting = self._hidden_product(norm), self._splitting()
        tunable = self.slopes and 0 < product < math.inf and typical.any()
        ellipsoid = self._ellipsoid(norm, typical, _mean_extent) if tunable else None

        def bounds(rows: Tensor) -> Tensor:
            result = torch.minimum(
                vector_norm(rows, dual, dim=1) * product,
                vector_norm(splitting(rows), dual, dim=1),
            )
            if ellipsoid is not None:
                result = result.minimum((rows @ ellipsoid * rows).sum(1).sqrt())
            return result * _ROUND_UP

        return bounds

    def _hidden_product(self, norm: float) -> float:
        layers = zip(self.matrices, self.slopes, strict=False)
        return math.prod(
            float(dense_norm(matrix, norm)) * max(-low, high)
            for matrix, (low, high) in layers
        )

    def _splitting(self) -> Callable[[Tensor], Tensor]:
        """Return a function from a last matrix to an entrywise bound on the Jacobian.

        Expanding the product of the c I + r S gives a term for each way to cut the
        chain (Combettes and Pesquet 2020). The terms are grouped by their last cut.
        """
        prefixes: list[Tensor] = []

        def entrywise(piece: Tensor) -> Tensor:
            total = torch.zeros((), dtype=torch.float64)
            for i in reversed(range(len(prefixes))):
                low, high = self.slopes[i]
                total = total + (high - low) / 2 * piece.abs() @ prefixes[i]
                piece = (high + low) / 2 * piece @ self.matrices[i]
            return total + piece.abs()

        for matrix in self.matrices[:-1]:
            prefixes.append(entrywise(matrix))
        return entrywise

    def _ellipsoid(
        self, norm: float, last: Tensor, loss: Callable[[Tensor], Tensor]
    ) -> Tensor | None:
        """Return K such that a unit change of the input moves the last hidden layer
        by some h with h h' <= K, chosen to make `loss(last K last')` small.

        This is LipSDP (Fazlyab et al. 2019), one layer at a time (Xu and Sivaranjani
        2024). Any multipliers give a valid K, so tuning can stop anywhere.
        """
        hidden = self.matrices[:-1]
        if max(*map(len, hidden), len(last)) > _MAX_WIDTH:
            return None
        n_box_weights = hidden[0].shape[1] if norm == math.inf else 0
        sizes = [n_box_weights, *(len(A) + 1 for A in hidden)]
        cost = sum(len(A) ** 2 * (len(A) + A.shape[1] / 10) for A in (*hidden, last))
        n_evaluations = min(_MAX_EVALUATIONS, int(_TUNING_OPERATIONS / cost))
        best: list[tuple[float, Tensor]] = []

        def evaluate(logs: Tensor) -> Tensor:
            K = self._propagate(logs.split(sizes))
            value = loss(last @ K @ last.T)
            if value.isfinite() and (not best or value.item() < best[0][0]):
                best[:] = [(value.item(), K.detach())]
            return value

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            logs = torch.tensor(point, requires_grad=True)
            value = evaluate(logs)
            return value.item(), torch.autograd.grad(value, logs)[0].numpy()

        start = np.zeros(sum(sizes))
        try:
            if n_evaluations < 3:
                evaluate(torch.from_numpy(start))
            else:
                options = {"maxfun": n_evaluations, "ftol": 1e-5}
                lbfgs = {"method": "L-BFGS-B", "jac": True, "options": options}
                # SciPy's threads spin after each step, on the cores that torch needs.
                with torch.enable_grad(), _BLAS_LOCK, threadpool_limits(1, "blas"):
                    minimize(objective, start, **lbfgs)
        except torch.linalg.LinAlgError:
            pass  # The multipliers left float64's range; the best so far stands.
        return best[0][1] if best else None

    def _propagate(self, logs: tuple[Tensor, ...]) -> Tensor:
        # A box lies in the ellipsoid sum(w x^2) <= 1 for any weights that add up to 1;
        # the unit balls of norms 1 and 2 lie in the sphere.
        first = self.matrices[0]
        K = (first / logs[0].softmax(0) if len(logs[0]) else first) @ first.T
        for i, (low, high) in enumerate(self.slopes):
            if i:
                K = self.matrices[i] @ K @ self.matrices[i].T
            K = _through_activation(K, logs[i + 1], (high + low) / 2, (high - low) / 2)
        return K


def _through_activation(K: Tensor, logs: Tensor, c: float, r: float) -> Tensor:
    """Return an ellipsoid for an activation's output, given one for its input.

    For any positive diagonal D with M = D - r^2 D K D positive definite, it is
    (c/r)^2 inv(M) + (1 - (c/r)^2) inv(D). `logs` sets the shape of D, and its last
    entry how near M is to singular.
    """
    diagonal = K.diagonal()
    root = (logs[:-1] / 2).exp() * (diagonal + 1e-6 * diagonal.mean()) ** -0.25
    shaped = root[:, None] * K * root
    top = _soft_max(eigvalsh(shaped)).exp()
    fill = (1 - _LEAST_SLACK) * (logs[-1] + 1).sigmoid()
    identity = torch.eye(len(K), dtype=K.dtype)
    factor = torch.linalg.cholesky(identity - shaped * (fill / top))
    share = (c / r) ** 2
    inner = share * torch.cholesky_inverse(factor) + (1 - share) * identity
    return inner / (root[:, None] * root) * (r**2 * top / fill)


def _soft_max(values: Tensor) -> Tensor:
    """Return a smooth upper bound on the logarithm of the largest value."""
    return (values.clamp(min=1e-300).log() * _SHARPNESS).logsumexp(0) / _SHARPNESS


def _soft_extent(K: Tensor, norm: float) -> Tensor:
    if norm == 1:
        return K.abs().sum().log()
    return _soft_max(eigvalsh(K) if norm == 2 else K.diagonal())


def _mean_extent(K: Tensor) -> Tensor:
    return K.trace().log()


def _extent(K: Tensor, norm: float) -> float:
    """Return a bound on the squared norm of any h with h h' <= K."""
    if norm == 1:
        return float(K.abs().sum())
    return float((eigvalsh(K) if norm == 2 else K.diagonal()).max())
