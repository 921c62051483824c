"""Operator norms of convolutions in one, two or three dimensions.

A zero-padded convolution is a submatrix of a circular one on a slightly larger grid.
The Fourier transform splits that into one small matrix per frequency. At stride s,
the inputs that share a remainder modulo s (a phase) count as a channel of their own,
which keeps the bound as tight as at stride 1.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from sklip.lipschitz._layers.devices import upload
from sklip.lipschitz._layers.norms import (
    ROUND_UP,
    VECTOR_MEMORY,
    as_double,
    dense_norm,
    random_directions,
    smaller_gram,
    working_precision,
)

Size = tuple[int, ...]
Ints = int | Sequence[int]

_CHUNK_ENTRIES = 2**20
_MAX_EXPLICIT_SIDE = 768
# A convolution with more entries in its patches keeps a GPU busy by itself.
_MAX_SHARED_ENTRIES = 2**23

# A user may have made a GPU the default device.
_on_cpu = functools.partial(torch.tensor, device="cpu")


def per_axis(value: Ints, n_axes: int) -> Size:
    """Return one int for each axis, from an argument such as `stride`."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return tuple(map(int, values * n_axes if len(values) == 1 else values))


@dataclass(frozen=True)
class Convolution:
    """The shape of a zero-padded convolution, apart from its weights and input size."""

    kernel: Size
    stride: Size
    dilation: Size
    padding: tuple[tuple[int, int], ...]
    groups: int
    transposed: bool

    @classmethod
    def from_options(
        cls,
        kernel: Size,
        stride: Ints,
        padding: Ints | str,
        dilation: Ints,
        groups: int,
        transposed: bool,
    ) -> Self:
        """Return the convolution that torch's arguments of these names describe."""
        n_axes = len(kernel)
        stride, dilation = per_axis(stride, n_axes), per_axis(dilation, n_axes)
        if padding == "same":
            totals = [d * (k - 1) for k, d in zip(kernel, dilation, strict=True)]
            pairs = tuple((total // 2, total - total // 2) for total in totals)
        else:
            amounts = per_axis(0 if isinstance(padding, str) else padding, n_axes)
            pairs = tuple((amount, amount) for amount in amounts)
        return cls(tuple(kernel), stride, dilation, pairs, groups, transposed)

    def norm(self, weight: Tensor, size: Size | None, norm: float) -> float:
        """Return an upper bound for inputs of `size`, or of any size if it is None."""
        weight = as_double(weight)
        if norm != 2 or not weight.isfinite().all():
            return float(self.largest_sum(weight, norm)) * ROUND_UP
        if size is None:
            sums = self.norm(weight, None, 1) * self.norm(weight, None, math.inf)
            return math.sqrt(sums)
        forward, size = self._forward(size)
        sides = (
            weight.shape[1] * self.groups * math.prod(size),
            len(weight) * math.prod(forward._output_size(size)),
        )
        if sides[0] <= _MAX_EXPLICIT_SIDE and math.prod(sides) <= 4 * _CHUNK_ENTRIES:
            return float(dense_norm(forward._matrix(weight, size), 2))
        return _largest_over_frequencies(
            self._by_group(weight), forward._fourier_factors(size)
        )

    def largest_sum(self, weight: Tensor, norm: float) -> Tensor:
        """Return the largest absolute column sum (norm 1) or row sum (infinity)."""
        taps = self._by_group(weight.abs())
        if (norm == 1) == self.transposed:
            return taps.sum((2, 3)).amax()
        columns = taps.sum(1)
        if max(self.stride) > 1:
            columns = columns[:, :, None] * _phases(self, weight.device)
        return columns.sum(-1).amax()

    def _by_group(self, weight: Tensor) -> Tensor:
        """Return the weight as (groups, out, in, taps)."""
        return weight.reshape(self.groups, -1, weight.shape[1], math.prod(self.kernel))

    def _forward(self, size: Size) -> tuple["Convolution", Size]:
        """Return itself, or the convolution whose adjoint it is before cropping."""
        if not self.transposed:
            return self, size
        axes = zip(size, self.stride, self.dilation, self.kernel, strict=True)
        uncropped = tuple((n - 1) * s + d * (k - 1) + 1 for n, s, d, k in axes)
        unpadded = replace(self, padding=((0, 0),) * len(size), transposed=False)
        return unpadded, uncropped

    def _output_size(self, size: Size) -> Size:
        axes = zip(
            size, self.padding, self.dilation, self.kernel, self.stride, strict=True
        )
        return tuple((n + sum(p) - d * (k - 1) - 1) // s + 1 for n, p, d, k, s in axes)

    def _matrix(self, weight: Tensor, size: Size) -> Tensor:
        """Return the transpose of the explicit matrix."""
        shape = (weight.shape[1] * self.groups, *size)
        basis = torch.eye(math.prod(shape), dtype=weight.dtype, device=weight.device)
        basis = basis.view(-1, *shape)
        padded = F.pad(basis, [n for pair in reversed(self.padding) for n in pair])
        convolve = (F.conv1d, F.conv2d, F.conv3d)[len(size) - 1]
        options = (self.stride, 0, self.dilation, self.groups)
        return convolve(padded, weight, None, *options).flatten(1)

    def _offsets(self) -> Tensor:
        """Return where each tap reads, as (taps, axes)."""
        taps = _on_cpu(list(itertools.product(*map(range, self.kernel))))
        return taps * _on_cpu(self.dilation)

    def _fourier_factors(self, size: Size) -> Tensor:
        """Return each tap's complex factor, as (frequencies, phases, taps)."""
        # The grid has room for every output, and what wraps around lands on zeros.
        outputs = self._output_size(size)
        axes = zip(size, self.padding, self.stride, outputs, strict=True)
        grid = [max(math.ceil((n + max(p)) / s), n_out) for n, p, s, n_out in axes]
        # Real weights give conjugate matrices at opposite frequencies: half suffice.
        counts = [*grid[:-1], grid[-1] // 2 + 1]
        steps = _on_cpu(list(itertools.product(*map(range, counts))))
        frequencies = 2 * math.pi * steps.double() / _on_cpu(grid)
        shifts = self._offsets() // _on_cpu(self.stride)
        factors = torch.exp(1j * (frequencies @ shifts.double().T))
        return factors[:, None] * _phases(self, torch.device("cpu"))


@functools.lru_cache(maxsize=256)
def _phases(convolution: Convolution, device: torch.device) -> Tensor:
    """Return which phase of the input each tap reads, as a (phases, taps) mask."""
    remainders = convolution._offsets() % _on_cpu(convolution.stride)
    return upload((remainders.unique(dim=0)[:, None] == remainders).all(-1), device)


def _largest_over_frequencies(weight: Tensor, factors: Tensor) -> float:
    """Return the largest singular value among the matrices of all frequencies."""
    size = float(weight.abs().max())
    if size == 0:
        return 0.0
    weight = (weight / size).to(factors.dtype)
    entries = weight[..., 0].numel() * factors.shape[1]
    largest = 0.0
    for chunk in factors.split(
        max(1, min(_CHUNK_ENTRIES // entries, len(factors) // 16))
    ):
        matrices = torch.einsum("goit,fqt->fgoiq", weight, chunk).flatten(3)
        grams = smaller_gram(matrices)
        # A Cholesky factor shows cheaply that a frequency is below the best so far.
        ceiling = largest * torch.eye(grams.shape[-1], dtype=grams.dtype, device="cpu")
        unresolved = grams[torch.linalg.cholesky_ex(ceiling - grams).info != 0]
        if len(unresolved):
            largest = max(largest, float(torch.linalg.eigvalsh(unresolved).max()))
    return math.sqrt(largest) * size * ROUND_UP


class FrequencyIteration:
    """Power iteration on a convolution, with one vector for each frequency.

    It costs what the convolution and its adjoint cost on one image. Unlike iteration on
    an image it cannot miss a frequency, and it approaches the same bound that the
    final projection enforces, so that this barely changes a trained model.
    """

    def __init__(self, convolution: Convolution, weight: Tensor, size: Size) -> None:
        forward, size = convolution._forward(size)
        like, factors = working_precision(weight), forward._fourier_factors(size)
        self.factors = upload(factors, like.device, like.dtype.to_complex())
        groups, (n_frequencies, n_phases, _) = convolution.groups, factors.shape
        start = random_directions(groups, n_frequencies, weight.shape[1] * n_phases * 2)
        #: Complex numbers as pairs, in the shape (groups, frequencies, in, phases, 2).
        self.vector = upload(start.unflatten(2, (-1, n_phases, 2)), like)

    def __call__(self, weight: Tensor) -> Tensor:
        """Estimate the bound from below, and advance the vectors."""
        groups, n_frequencies, n_in = self.vector.shape[:3]
        patches = torch.view_as_complex(self.vector) @ self.factors
        # The weights are real, so the two parts of each patch are two real rows.
        rows = torch.cat([patches.real, patches.imag], 1).flatten(2)
        kernels = working_precision(weight).reshape(groups, -1, rows.shape[-1])
        rows = (rows @ kernels.mT @ kernels).to(rows.dtype)  # in case of autocast
        parts = rows.view(groups, 2, n_frequencies, n_in, -1).unbind(1)
        image = torch.view_as_real(torch.complex(*parts) @ self.factors.mH)
        image.add_(self.vector, alpha=VECTOR_MEMORY)
        lengths = torch.linalg.vector_norm(image, dim=(2, 3, 4), keepdim=True)
        torch.div(image, lengths, out=self.vector)
        return lengths.amax().sqrt_()


class SharedIteration:
    """Runs the `FrequencyIteration` of several small layers in few GPU operations.

    Their vectors become views of one. A tap reads one phase of the input, so all the
    patches are one gather times Fourier factors, and one scatter on the way back.
    """

    def __init__(self, layers: list[FrequencyIteration]) -> None:
        self.vector = torch.cat([each.vector.view(-1, 2) for each in layers])
        tables, self.shapes, start, n_vectors = [], [], 0, 0
        for i, each in enumerate(layers):
            groups, n_frequencies, n_in, n_phases = shape = each.vector.shape[:-1]
            places = torch.arange(shape.numel(), device=self.vector.device)
            each.vector = self.vector[start : start + len(places)].view(*shape, 2)
            sources = (start + places).view(shape)[..., each.factors[0].abs().argmax(0)]
            factors = each.factors.sum(1)[:, None].expand_as(sources)
            owners = n_vectors + places // (n_in * n_phases)
            layer = places.new_full((groups * n_frequencies,), i)
            tables.append([sources.movedim(1, 3), factors.movedim(1, 3), owners, layer])
            self.shapes.append((groups, n_in * sources.shape[3], 2 * n_frequencies))
            start, n_vectors = start + len(places), n_vectors + len(layer)
        # The entry that each patch reads, and its factor; the vector that each entry is
        # part of; and the layer that each vector belongs to.
        self.sources, self.factors, self.owners, self.layers = (
            torch.cat([table[k].flatten() for table in tables]) for k in range(4)
        )
        self.conjugates = self.factors.conj_physical()
        self.zeros = self.vector.new_zeros(n_vectors)

    @staticmethod
    def can_share(weight: Tensor, groups: int, size: Size) -> bool:
        """Tell whether sharing operations pays for the indices of every entry."""
        n_entries = weight[0].numel() * groups * math.prod(size)
        return not weight.is_cpu and n_entries <= _MAX_SHARED_ENTRIES

    def __call__(self, weights: list[Tensor]) -> Tensor:
        """Estimate each layer's bound from below, and advance the vectors."""
        patches = self.vector.index_select(0, self.sources)
        torch.view_as_complex(patches).mul_(self.factors)
        parts = patches.view(-1).split(list(map(math.prod, self.shapes)))
        for weight, part, shape in zip(weights, parts, self.shapes, strict=True):
            kernels = working_precision(weight).reshape(shape[0], -1, shape[1])
            images = kernels.bmm(part.view(shape)).to(part.dtype)  # in case of autocast
            torch.bmm(kernels.mT, images, out=part.view(shape))
        torch.view_as_complex(patches).mul_(self.conjugates)
        image = self.vector.mul_(VECTOR_MEMORY).index_add_(0, self.sources, patches)
        lengths = self.zeros.index_add(0, self.owners, image.square().sum(1)).sqrt_()
        image.div_(lengths[self.owners, None])
        largest = self.zeros[: len(weights)]
        return largest.scatter_reduce(0, self.layers, lengths, "amax").sqrt_()
