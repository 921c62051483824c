"""Bounds and certificates, which an estimator takes as methods by assigning them."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from torch import nn

from sklip._base.locks import reads
from sklip._base.overrides import check_not_overridden
from sklip._base.params import check_param
from sklip.lipschitz import lipschitz_bound
from sklip.lipschitz._layers import check_norm
from sklip.nets._analysis.affine import diagonal
from sklip.nets._analysis.certificates import certified_radius
from sklip.nets._analysis.columns import Features
from sklip.nets._analysis.slopes import LinearPart, bound_moves
from sklip.nets._core import FittedNet, torch_defaults


@torch_defaults()
def _bound(net: FittedNet, norm: float | None, last: Any = None) -> float:
    """Return the bound of the net's outputs, after the matrix `last` if given."""

    def bound(module: nn.Module, shape: tuple[int, ...], norm: float) -> float:
        if last is not None:
            module = nn.Sequential(module, LinearPart(last, last.shape[:1], net.device))
        return lipschitz_bound(module, shape, norm)

    scale = net.encoder.scale if net.encoder else np.ones(math.prod(net.input_shape))
    norm = check_norm(net.norm if norm is None else norm)
    return bound_moves(net, diagonal(1 / scale), norm, bound)


@reads
def regressor_bound(self: Any, norm: float | None = None) -> float:
    """Return an upper bound on the Lipschitz constant of `predict`.

    Predictions, in the units of `y`, move by at most this many times as much as the
    numbers of a row, with times in seconds. Categories and gaps stay fixed.

    Parameters
    ----------
    norm : {1, 2, np.inf}, default=None
        The norm of both input and output. None takes the norm of training.

    Returns
    -------
    bound : float
        See :func:`sklip.lipschitz.lipschitz_bound`.
    """
    net = self._fitted()
    check_not_overridden(self)
    return _bound(net, norm, sparse.diags_array(net.target_scale))


@reads
def classifier_bound(
    self: Any, norm: float | None = None, *, output: str = "logits"
) -> float:
    """Return an upper bound on the fitted net's Lipschitz constant.

    The `output` moves by at most this many times as much as the numbers of a row, with
    times in seconds. Categories and gaps stay fixed.

    Parameters
    ----------
    norm : {1, 2, np.inf}, default=None
        The norm of both input and output. None takes the norm of training.
    output : {"logits", "decision_function"}, default="logits"
        What to bound: the outputs of `module_`, or :meth:`decision_function`. They
        differ for two classes, where the second is the difference of two logits
        and can be twice as steep. Only its bound turns a margin into a radius.

    Returns
    -------
    bound : float
        See :func:`sklip.lipschitz.lipschitz_bound`.
    """
    net = self._fitted()
    if check_param("output", output, "logits", "decision_function") == "logits":
        return _bound(net, norm)
    check_not_overridden(self)
    is_binary = net.classes.shape == (2,)
    return _bound(net, norm, np.array([[-1.0, 1.0]]) if is_binary else None)


def classifier_radius(
    self: Any,
    X: ArrayLike,
    norm: float | None = None,
    *,
    features: Features = None,
    scales: Any = None,
) -> NDArray[np.float64]:
    """Return, for each row, a distance within which its prediction cannot change.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows to certify.
    norm : {1, 2, np.inf}, default=None
        The norm of the perturbation. None takes the norm of training.
    features, scales
        As for :func:`sklip.nets.certified_radius`.

    Returns
    -------
    radius : ndarray of shape (n_samples,)
        See :func:`sklip.nets.certified_radius`, which also takes a pipeline.
    """
    norm = self._fitted().norm if norm is None else norm
    return certified_radius(self, X, norm, features=features, scales=scales)
