"""A lower bound on the Lipschitz constant: the steepest slope that a search finds."""

import contextlib
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.linalg import vector_norm

from sklip._base.params import Int, check_param
from sklip._base.saving import public
from sklip._input.inputs import Seed, draw_seed
from sklip.lipschitz._bounds.trace import explaining_shape
from sklip.lipschitz._bounds.upper import check_shape
from sklip.lipschitz._layers import (
    Size,
    check_norm,
    default_modes,
    dual_norm,
    frozen_copy,
    placement,
    steepest_direction,
    without_tf32,
)

_MIN_WALKS, _MAX_WALKS = 8, 384
_N_RANDOM_POINTS = 128
_MAX_EXPLICIT_OUTPUTS = 128
_BATCH_ENTRIES = 2**16


@public("sklip.lipschitz")
@default_modes()
def lipschitz_lower_bound(
    module: nn.Module,
    X: ArrayLike | Tensor | tuple[int, ...],
    norm: float = 2,
    *,
    max_iter: int = 100,
    random_state: Seed = 0,
) -> float:
    """Return the largest Jacobian norm found on the data and by climbing from there.

    The Lipschitz constant lies between this and :func:`lipschitz_bound`, so their
    ratio shows how much the upper bound could gain. It certifies nothing.

    Parameters
    ----------
    module : torch.nn.Module
        A differentiable module from one tensor to one tensor, which treats each row
        on its own. It is taken in evaluation mode, and is not changed.
    X : array-like of shape (n_samples, ...) or tuple of int
        Inputs to start from. Each costs a backward pass per output, so pass a sample
        of a large data set. A tuple is the shape of one input, and starts from
        standard normal draws.
    norm : {1, 2, np.inf}, default=2
        The norm of inputs and outputs.
    max_iter : int, default=100
        Steps in each of two rounds of local search from the steepest rows. With 0,
        only `X` is used.
    random_state : int, generator or None, default=0
        Seeds the search.

    Returns
    -------
    float
        A number that the Lipschitz constant is at least.

    Examples
    --------
    >>> from torch import nn
    >>> from sklip.lipschitz import lipschitz_lower_bound
    >>> round(lipschitz_lower_bound(nn.Sigmoid(), [[-2.0], [3.0]]), 3)
    0.25
    """
    norm, max_iter = check_norm(norm), check_param("max_iter", max_iter, Int(0))
    generator = torch.Generator().manual_seed(draw_seed(random_state))
    points = _starting_points(X, generator)
    module, where = _precise_copy(module, points[:1])
    spread = float(points.std(0).mean()) if len(points) > 1 else 0.0
    spread = spread or float(points.abs().mean()) or 1.0
    # Autograd's slope exactly on a kink, where zeros in the data often lie, can be one
    # that the function has nowhere.
    eps = torch.finfo(where["dtype"]).eps
    jitter = _normal(points.shape, generator, points.dtype)
    points = (points + math.sqrt(eps) * spread * jitter).to(**where)

    with without_tf32(points.device):
        best = _Search(module, norm, generator).run(points, spread, max_iter)
    return best * (1 - 256 * eps)


def differentiable_copy(module: nn.Module) -> nn.Module:
    """Return a frozen copy that allows a backward pass on any device."""
    duplicate = frozen_copy(module)
    for layer in duplicate.modules():
        # cuDNN refuses one in evaluation mode, which differs only in its dropout.
        if isinstance(layer, nn.RNNBase):
            layer.dropout, layer.training = 0.0, True
    return duplicate


def _normal(
    shape: Size, generator: torch.Generator, dtype: Any = torch.float32
) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=dtype, device="cpu")


def _precise_copy(module: nn.Module, x: Tensor) -> tuple[nn.Module, dict[str, Any]]:
    """Return a frozen copy, in float64 if it runs so on `x`, and its `placement`."""
    duplicate = differentiable_copy(module)
    where = {**placement(module), "dtype": torch.float64}
    # Its forward may cast to float32, or its device may have no float64.
    with contextlib.suppress(RuntimeError, TypeError, IndexError):
        if duplicate.double()(x.to(**where).clone()).dtype == torch.float64:
            return duplicate, where
    duplicate, where = differentiable_copy(module), placement(module)
    with explaining_shape(tuple(x.shape[1:])):
        duplicate(x.to(**where).clone())
    return duplicate, where


def _starting_points(
    X: ArrayLike | Tensor | tuple[int, ...], generator: torch.Generator
) -> Tensor:
    if isinstance(X, int) or (isinstance(X, tuple) and np.ndim(X) == 1):
        shape = (_N_RANDOM_POINTS, *check_shape(X))
        return _normal(shape, generator, torch.float64)
    array = X.detach().cpu().double().numpy() if isinstance(X, Tensor) else X
    points = torch.from_numpy(np.array(array, dtype=np.float64))
    if points.ndim < 2 or not points.numel() or not points.isfinite().all():
        raise ValueError(
            "X must hold at least one row of finite numbers, or be a tuple that gives "
            f"the shape of one input. Got an array of shape {tuple(points.shape)}."
        )
    return points


class _Search:
    """Tracks the largest |J' u| seen: a lower bound, for any u of dual norm 1."""

    def __init__(
        self, module: nn.Module, norm: float, generator: torch.Generator
    ) -> None:
        self.module, self.norm, self.generator = module, norm, generator
        self.dual = dual_norm(norm)
        # It stays on the device, since reading it would wait for every step.
        self.best = torch.zeros((), device="cpu")

    def run(self, points: Tensor, spread: float, n_steps: int) -> float:
        """Return the largest slope at `points`, and on walks from the steepest."""
        batches = points.split(max(1, _BATCH_ENTRIES // points[0].numel()))
        found = [self.steepest(batch) for batch in batches]
        slopes, cotangents = map(torch.cat, zip(*found, strict=True))
        affordable = _BATCH_ENTRIES // 4 // points[0].numel()
        n_walks = min(max(affordable, _MIN_WALKS), _MAX_WALKS)
        # The second round starts from the steepest points of the first. Walks from one
        # point differ in their random first chords.
        for n_starts in (n_walks, n_walks // 8) if n_steps else ():
            walks = torch.arange(n_walks, device=points.device)
            top = slopes.argsort(descending=True)[walks % min(n_starts, len(points))]
            points = self.climb(points[top], cotangents[top], spread, n_steps)
            slopes, cotangents = self.steepest(points)
        return float(self.best)

    def steepest(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Jacobian's norm at each row, and the u that attains it."""
        x = x.detach().requires_grad_()
        y = self._outputs(x)
        if y.shape[1] > _MAX_EXPLICIT_OUTPUTS:
            u = _normal(y.shape, self.generator).to(y)
        else:
            basis = torch.eye(y.shape[1], dtype=y.dtype, device=y.device)
            J = torch.stack([_vjp(y, x, row.expand_as(y)) for row in basis], 1)
            if self.norm == 2:
                u = torch.linalg.eigh(J @ J.mT).eigenvectors[..., -1]
            elif self.norm == 1:
                rows = torch.arange(len(J), device=J.device)
                u = J[rows, :, J.abs().sum(1).argmax(1)]
            else:
                u = J.abs().sum(2)
        u = steepest_direction(u, self.dual)
        return self._record(_vjp(y, x, u)), u

    def climb(self, x: Tensor, u: Tensor, spread: float, n_steps: int) -> Tensor:
        """Return the steepest point met on a walk from each row.

        The Jacobian of a ReLU net is piecewise constant, so the walk follows the
        gradient of the slope of a chord, which shortens as it goes.
        """
        shape, x = x.shape[1:], x.flatten(1)
        best_points, best_slopes = x, x.new_zeros(len(x))
        chord = _normal(x.shape, self.generator).to(x)
        momentum = torch.zeros_like(x)
        reach = spread * math.sqrt(x.shape[1])
        for step, length in enumerate(np.geomspace(0.25, 0.004, n_steps) * reach):
            half = steepest_direction(chord, 2) * length
            ends = torch.cat([x + half, x - half]).view(-1, *shape).requires_grad_()
            y = self._outputs(ends)
            gradients = _vjp(y, ends, u.repeat(2, 1))
            both = self._record(gradients).chunk(2)
            for end, slopes in zip(ends.detach().chunk(2), both, strict=True):
                is_steeper = (slopes > best_slopes)[:, None]
                best_points = end.flatten(1).where(is_steeper, best_points)
                best_slopes = best_slopes.maximum(slopes)
            ahead, behind = gradients.chunk(2)
            if step:  # the first chord is random
                u = steepest_direction(torch.sub(*y.detach().chunk(2)), self.dual)
                momentum = 0.7 * momentum + steepest_direction(ahead - behind, 2)
                x = x + 0.3 * length * momentum
            chord = steepest_direction(ahead + behind, self.norm)
        return best_points.view(-1, *shape)

    def _outputs(self, x: Tensor) -> Tensor:
        return self.module(x.clone()).reshape(len(x), -1)

    def _record(self, gradients: Tensor) -> Tensor:
        slopes = vector_norm(gradients, self.dual, dim=1)
        self.best = slopes.max().maximum(self.best)
        return slopes


def _vjp(y: Tensor, x: Tensor, u: Tensor) -> Tensor:
    """Return the vector-Jacobian product J' u for each row, flattened."""
    if not y.requires_grad:
        return torch.zeros_like(x).flatten(1)
    (gradient,) = torch.autograd.grad(y, x, u, retain_graph=True)
    return gradient.flatten(1).nan_to_num(0.0, 0.0, 0.0)
