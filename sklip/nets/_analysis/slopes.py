"""Bounds from a move of the user's columns, through the codes and bags of a net."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sklip._base.arrays import to_dense
from sklip.lipschitz._layers import (
    as_double,
    dense_norm,
    dual_norm,
    frozen_copy,
    random_directions,
)
from sklip.nets._analysis.affine import as_weight, diagonal
from sklip.nets._analysis.propagation import ADVICE, row_norms
from sklip.nets._core import BaggedMLP, FittedNet

_N_REWEIGHTINGS = 20
# Leaving out the fixed inputs tightens a bound, but takes a dense matrix.
_MOST_PICKED = 500


class LinearPart(nn.Module):
    """Multiplies by a matrix in float64. A sparse diagonal one stays a vector.

    Outputs beyond the matrix's rows, such as an encoder's flags, are 0.
    """

    def __init__(
        self, matrix: Any, output_shape: tuple[int, ...], device: torch.device
    ) -> None:
        super().__init__()
        (self.n_outputs, self.n_features), self.shape = matrix.shape, output_shape
        weight = as_weight(matrix, ADVICE)
        self.is_identity = weight.ndim == 1 and bool((weight == 1).all())
        self.n_zeros = math.prod(output_shape) - self.n_outputs
        # Not a buffer: inputs take the type of the net's own parameters.
        self.weight = torch.tensor(weight, dtype=torch.float64, device=device)

    def preimage(self, changes: Tensor) -> Tensor:
        """Return the moves that come nearest to these changes of its `n_outputs`."""
        if self.weight.ndim == 1:
            return (changes / self.weight).nan_to_num(0.0, 0.0, 0.0)
        return changes @ torch.linalg.pinv(self.weight).T

    def column_norms(self) -> Tensor:
        """Return how far one unit of each feature moves the output."""
        return self.weight.abs() if self.weight.ndim == 1 else self.weight.norm(dim=0)

    def forward(self, move: Tensor) -> Tensor:
        wide, weight = move.double(), self.weight
        image = wide * weight if weight.ndim == 1 else F.linear(wide, weight)
        if self.n_zeros:  # Even an empty pad would cut a dense chain in a bound.
            image = F.pad(image, (0, self.n_zeros))
        return image.to(move.dtype).reshape(-1, *self.shape)


def bound_moves(
    net: FittedNet, slopes: Any, norm: float, bound: Callable[..., Any]
) -> Any:
    """Return a bound on the net, for moves d that change its inputs by ``slopes @ d``.

    `bound(module, input_shape, norm)` bounds a module without codes or bags. The bound
    also holds if each input changes less, as it does behind the encoder's soft clip.
    """
    module, shape = net.module, net.input_shape
    bags: list[Any] = [module]
    codes = None
    if isinstance(module, BaggedMLP):
        bags, codes = _take_apart(net)
    stretch = 1.0
    if net.encoder:
        # Inputs bend one by one, so a matrix that mixes them is bounded on its own.
        sizes = row_norms(slopes, dual_norm(norm))
        sizes = np.pad(sizes, (0, shape[0] - len(sizes)))  # Flags do not move.
        inputs = np.flatnonzero(sizes)
        if ((slopes != 0).sum(axis=0) > 1).any():
            mixing = diagonal(1 / sizes[inputs]) @ slopes[inputs]
            stretch = float(dense_norm(torch.from_numpy(to_dense(mixing)), norm))
        is_few = 0 < len(inputs) <= _MOST_PICKED
        slopes = diagonal(sizes)[:, inputs] if is_few else diagonal(sizes)
    total = 0.0
    for i, bag in enumerate(bags):
        if codes:
            slopes = _first_layer(codes, i, bag[0], sizes, norm)
            bag, shape = bag[1:], slopes.shape[:1]
        front = LinearPart(slopes, shape, net.device)
        if front.is_identity:
            total += bound(bag, shape, norm)
        else:
            total += bound(nn.Sequential(front, bag), (front.n_features,), norm)
    return stretch * total / len(bags)


def _take_apart(net: FittedNet) -> tuple[list[nn.Sequential], Any]:
    """Return the bags and the codes, or refuse if they do not make up the module."""
    module: Any = frozen_copy(net.module)
    bags, codes = [module.bag(i) for i in range(module.n_bags)], module.codes
    x = random_directions(8, *net.input_shape).to(net.device, torch.float64)
    with torch.no_grad(), net.precision():
        # Like the bound, `forward` passes over a layer's hooks.
        coded = (codes.forward(x) if codes else x).expand(len(bags), -1, -1)
        pairs = zip(bags, coded, strict=True)
        outputs = [bag[1:](bag[0].forward(inputs)) for bag, inputs in pairs]
        if not torch.allclose(module(x), torch.stack(outputs).mean(dim=0)):
            raise ValueError(
                "A hook changes the outputs of module_, and a bound through codes or "
                "bags cannot follow it. Remove the hook."
            )
    return bags, codes


def _first_layer(
    codes: Any, bag: int, dense: Any, sizes: np.ndarray, norm: float
) -> np.ndarray:
    """Return a matrix M that stands for the codes and the `dense` layer after them.

    If input j changes by at most ``sizes[j] * |d[j]|``, that layer's output changes by
    ``M @ v``, for some v that is no longer than d.
    """
    W, scales = as_double(dense.weight).numpy(), as_double(codes.scales()[bag]).numpy()
    n = codes.n_numbers
    direct, coded = np.split(W, [len(scales)], axis=1)
    direct = direct * scales * sizes
    moving = np.flatnonzero(sizes[:n])
    rises = as_double(codes.knot_values()[bag]).diff(dim=1)
    slopes = (rises / as_double(codes.knots).diff()[..., None]).numpy()
    coded = coded.reshape(len(W), n, slopes.shape[2]).swapaxes(0, 1)
    coded = coded * sizes[:n, None, None]
    # Each input moves the layer within the few directions Q.
    Q, R = np.linalg.qr(np.dstack([direct.T[:n], coded])[moving])
    # A row for outside the knots and for each bin: 1, and then the codes' slopes.
    pieces = np.pad(slopes[moving], [(0, 0), (1, 0), (1, 0)])
    pieces[..., 0] = 1
    axes = Q @ _enclosing_axes(pieces @ R.swapaxes(1, 2), norm).swapaxes(1, 2)
    # The column of zeros keeps M from being empty.
    return np.hstack([*axes, direct[:, n:][:, sizes[n:] > 0], np.zeros((len(W), 1))])


def _enclosing_axes(vectors: np.ndarray, norm: float) -> np.ndarray:
    """Return short rows E such that each vector is ``v @ E``, with ``|v| <= 1``.

    Then so is any mean of the vectors. The first axis runs over separate sets.
    """
    if norm == 1:  # Here no rows are tighter than the vectors themselves.
        return vectors
    weights = np.ones((*vectors.shape[:2], 1))
    # Any weights give valid rows. Raising those of outlying vectors shortens them.
    for _ in range(_N_REWEIGHTINGS):
        roots = np.sqrt(weights)
        U, S, V = np.linalg.svd(roots * vectors, full_matrices=False)
        coordinates = U * np.sqrt(S[:, None]) / roots
        lengths = np.linalg.norm(coordinates, norm, axis=2, keepdims=True)
        longest = lengths.max(axis=1, keepdims=True)
        weights = (weights * (lengths / (longest + 1e-300)) ** 2).clip(1e-4)
    return longest * np.sqrt(S[..., None]) * V
