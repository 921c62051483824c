"""Measuring and rescaling many layers at once, for an accelerator.

There an operation on one layer takes less time to run than to start. So only the work
that needs a layer's own shape is done layer by layer, and the rest in shared
operations. The results are those of the functions for one layer, up to rounding.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.parameter import is_lazy

from sklip.lipschitz._layers.convolution import FrequencyIteration
from sklip.lipschitz._layers.devices import upload
from sklip.lipschitz._layers.norms import VECTOR_MEMORY

# A convolution with more entries in its patches keeps a device busy by itself.
_MOST_PATCH_ENTRIES = 2**22


@functools.lru_cache(maxsize=64)
def _constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    return upload(torch.tensor(values, dtype=torch.float32, device="cpu"), device)


def shrink_all(weights: list[Tensor], sizes: Tensor, limits: Sequence[float]) -> None:
    """Divide each weight by max(1, size / limit)."""
    excess = (sizes / _constant(tuple(limits), sizes.device)).clamp_min_(1)
    torch._foreach_div_(weights, excess.unbind())


def power_iterations(weights: list[Tensor], vectors: list[Tensor]) -> Tensor:
    """Do `power_iteration` on each matrix. The list of `vectors` gets new members."""
    images = [v @ w.mT @ w for v, w in zip(vectors, weights, strict=True)]
    torch._foreach_add_(images, vectors, alpha=VECTOR_MEMORY)
    lengths = torch._foreach_norm(images)
    torch._foreach_div_(images, lengths)
    vectors[:] = images
    return torch.stack(lengths).sqrt_()


def _batch_norm_scales(layers: Sequence[Any], gammas: Sequence[Tensor]) -> Any:
    variances = [layer.running_var for layer in layers]
    deviations = torch._foreach_add(variances, [layer.eps for layer in layers])
    torch._foreach_sqrt_(deviations)
    return torch._foreach_div(list(gammas), deviations)


def batch_norm_norms(layers: Sequence[Any]) -> Tensor:
    """Return the operator norm of each batch norm."""
    scales = _batch_norm_scales(layers, [layer.weight for layer in layers])
    return torch.stack(torch._foreach_norm(scales, math.inf))


class FrequencyIterations:
    """Several `FrequencyIteration`s, whose vectors become views of one flat tensor.

    A tap reads one phase of the input, so each entry of a layer's patches is one entry
    of its vector times a Fourier factor. All patches are thus one gather, and the way
    back is one scatter. In between, each layer takes two matrix products.
    """

    def __init__(self, iterations: list[FrequencyIteration]) -> None:
        self.iterations = iterations
        self.vector = torch.cat([one.vector.view(-1, 2) for one in iterations])
        count = functools.partial(torch.arange, device=self.vector.device)
        sources, factors, owners, layers, shapes = [], [], [], [], []
        first = n_vectors = 0
        for k, one in enumerate(iterations):
            groups, n_frequencies, n_in, n_phases, _ = one.vector.shape
            entries = count(first, last := first + one.vector.numel() // 2)
            one.vector = self.vector[first:last].view(one.vector.shape)
            phases = one.factors[0].abs().argmax(0)
            # As (groups, in, taps, frequencies), which is a real matrix for each group.
            source = entries.view(one.vector.shape[:-1])[..., phases].movedim(1, -1)
            sources.append(source.flatten())
            factors.append(one.factors.sum(1).T.expand(source.shape).flatten())
            shapes.append((groups, -1, 2 * n_frequencies))
            owners.append(n_vectors + (entries - first) // (n_in * n_phases))
            layers.append(entries.new_full((groups * n_frequencies,), k))
            first, n_vectors = last, n_vectors + groups * n_frequencies
        self.sources, self.factors = torch.cat(sources), torch.cat(factors)
        self.conjugates = self.factors.conj_physical()
        #: The vector that each entry belongs to, and the layer that each vector does.
        self.owners, self.layers = torch.cat(owners), torch.cat(layers)
        self.zeros = self.vector.new_zeros(n_vectors)
        self.patches = torch.empty_like(self.factors)
        parts = torch.view_as_real(self.patches).split([len(one) for one in sources])
        self.matrices = [a.view(shape) for a, shape in zip(parts, shapes, strict=True)]

    @staticmethod
    def suit(iteration: FrequencyIteration) -> bool:
        n_taps = iteration.factors.shape[-1]
        return iteration.vector[..., 0, 0].numel() * n_taps <= _MOST_PATCH_ENTRIES

    def __call__(self, weights: list[Tensor]) -> Tensor:
        """Estimate each layer's bound from below, and advance the vectors."""
        patches = torch.view_as_real(self.patches)
        torch.index_select(self.vector, 0, self.sources, out=patches)
        self.patches.mul_(self.factors)
        for weight, matrix in zip(weights, self.matrices, strict=True):
            kernels = weight.reshape(len(matrix), -1, matrix.shape[1])
            torch.bmm(kernels.mT, kernels.bmm(matrix), out=matrix)
        self.patches.mul_(self.conjugates)
        image = (self.vector * VECTOR_MEMORY).index_add_(0, self.sources, patches)
        squares = image.square().sum(1)
        lengths = self.zeros.index_add(0, self.owners, squares).sqrt_()
        torch.div(image, lengths[self.owners, None], out=self.vector)
        largest = self.zeros[: len(weights)].scatter_reduce(
            0, self.layers, lengths, "amax"
        )
        return largest.sqrt_()


@functools.lru_cache(maxsize=64)
def _padded_channels(widths: tuple[int, ...], device: torch.device) -> Tensor:
    """Return a row of positions for each layer's channels, padded with the last one."""
    counts = torch.tensor(widths, device="cpu")[:, None]
    channels = torch.arange(max(widths), device="cpu")
    positions = counts.cumsum(0) - counts + channels
    return upload(positions.where(channels < counts, sum(widths)), device)


class JointGains:
    """Takes only lengths during a forward pass, and finds the gains afterwards."""

    def __init__(self, batch_norms: list[Any], norm: float) -> None:
        self.batch_norms, self.norm = batch_norms, norm
        self.clear()

    def clear(self) -> None:
        self.n_rows: int | None = None
        self.lengths: dict[Any, tuple[Tensor, Tensor]] = {}
        self.channels: dict[Any, Tensor] = {}
        self.gammas: dict[Any, Tensor] = {}

    @torch.no_grad()
    def record(self, layer: Any, kind: str, x: Tensor, output: Tensor) -> bool:
        """Take note of a layer's pass, or return False if it is no ordinary one."""
        n_spatial = len(layer.kernel_size) if kind == "conv" else 0
        if not (
            self.norm in (1, 2, math.inf)
            and x.dtype == output.dtype == torch.float32
            and x.ndim > n_spatial + 1
            and self.n_rows in (None, len(x))
            and not (layer in self.lengths or layer in self.channels)
        ):
            return False
        self.n_rows = len(x)
        if kind != "batch_norm":
            if layer.bias is not None:
                output = output - layer.bias.view(-1, *[1] * n_spatial)
            self.lengths[layer] = self._lengths(x, 1), self._lengths(output, 1)
            return True
        if layer not in self.gammas:  # The optimiser is about to change them.
            ready = [m for m in self.batch_norms if not is_lazy(m.weight)]
            copies = torch._foreach_mul([m.weight for m in ready], 1.0)
            self.gammas = dict(zip(ready, copies, strict=True))
        self.channels[layer] = self._lengths(x, 2) if x.ndim > 2 else x.detach()
        return True

    def _lengths(self, x: Tensor, first_axis: int) -> Tensor:
        return vector_norm(x, self.norm, tuple(range(first_axis, x.ndim)))

    def largest_gains(self) -> dict[Any, Tensor]:
        """Return each noted layer's largest gain, and forget the pass."""
        layers, pairs = [*self.lengths, *self.channels], list(self.lengths.values())
        if self.channels:
            gammas = [self.gammas[layer] for layer in self.channels]
            scales = _batch_norm_scales(list(self.channels), gammas)
            columns = list(self.channels.values())
            zero = _constant((0.0,), columns[0].device)
            positions = _padded_channels(tuple(map(len, scales)), zero.device)
            x = torch.cat([*columns, zero.expand(len(columns[0]), 1)], 1)[:, positions]
            images = x * torch.cat([*scales, zero])[positions]
            before, after = (self._lengths(one, 2).unbind(1) for one in (x, images))
            pairs += zip(before, after, strict=True)
        self.clear()
        if not layers:
            return {}
        inputs, outputs = (torch.stack(side) for side in zip(*pairs, strict=True))
        gains = outputs.div_(inputs).nan_to_num_(0.0, 0.0).amax(1)
        return dict(zip(layers, gains.unbind(), strict=True))
