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
    """Power iteration on convolutions, with one vector for each frequency of each.

    It costs what a convolution and its adjoint cost on one image. Unlike iteration on
    an image it cannot miss a frequency, and it approaches the same bound that the
    final projection enforces, so that this barely changes a trained model.

    A tap reads one phase of the input, so a row of a layer's patches is a row of its
    vectors times Fourier factors: one gather, and one scatter on the way back. A single
    layer has a column for each frequency. Several layers differ in their frequencies,
    so they share these operations as one long column.
    """

    def __init__(
        self, convolutions: list[Convolution], weights: list[Tensor], sizes: list[Size]
    ) -> None:
        like = working_precision(weights[0])
        layers = zip(convolutions, weights, sizes, strict=True)
        tables = [_frequency_tables(c, w.shape[1], size, like) for c, w, size in layers]
        starts, sources, factors, owners = map(list, zip(*tables, strict=True))
        counts = [(start.shape[0], start.shape[3]) for start in starts]
        self.shapes = [(groups, -1, 2 * n) for groups, n in counts]
        self.splits = [
            2 * len(s) * n for s, (_, n) in zip(sources, counts, strict=True)
        ]
        self.vector = torch.cat([start.flatten() for start in starts])
        parts = self.vector.split([start.numel() for start in starts])
        #: For each layer, a view of shape (groups, frequencies, in, phases, 2).
        self.vectors = [
            part.view_as(start).movedim(3, 1)
            for part, start in zip(parts, starts, strict=True)
        ]
        n_columns, n_entries, n_vectors = counts[0][1], 0, 0
        for i, (groups, n) in enumerate(counts if len(counts) > 1 else []):
            columns, n_columns = torch.arange(n, device=like.device), 1
            factors[i] = factors[i].repeat(len(sources[i]) // len(factors[i]), 1)
            sources[i] = (n_entries + sources[i][:, None] * n + columns).flatten()
            owners[i] = (n_vectors + owners[i][:, None] * n + columns).flatten()
            n_entries += starts[i].numel() // 2
            n_vectors += groups * n
        self.vector = self.vector.view(-1, n_columns, 2)
        self.factors = torch.cat([each.view(-1, n_columns) for each in factors])
        self.conjugates = self.factors.conj_physical()
        #: The row that each patch reads, and the vector that each row is part of.
        self.sources, self.owners = torch.cat(sources), torch.cat(owners)
        per_layer = [groups * n for groups, n in counts]
        #: The layer that each vector belongs to.
        self.layers = torch.cat(
            [self.owners.new_full((n,), i) for i, n in enumerate(per_layer)]
        )
        self.zeros = like.new_zeros(sum(per_layer))

    @staticmethod
    def can_share(weight: Tensor, groups: int, size: Size) -> bool:
        """Tell whether sharing operations pays for the indices of every entry."""
        n_entries = weight[0].numel() * groups * math.prod(size)
        return not weight.is_cpu and n_entries <= _MAX_SHARED_ENTRIES

    def __call__(self, weights: list[Tensor]) -> Tensor:
        """Estimate each layer's bound from below, and advance the vectors."""
        patches = self.vector.index_select(0, self.sources)
        as_complex = torch.view_as_complex(patches).view(-1, *self.factors.shape)
        as_complex.mul_(self.factors)
        # The weights are real, so a complex column counts as two real ones.
        parts = patches.view(-1).split(self.splits)
        for weight, part, shape in zip(weights, parts, self.shapes, strict=True):
            matrix = part.view(shape)
            kernels = working_precision(weight).reshape(shape[0], -1, matrix.shape[1])
            images = kernels.bmm(matrix).to(matrix.dtype)  # in case of autocast
            torch.bmm(kernels.mT, images, out=matrix)
        as_complex.mul_(self.conjugates)
        image = self.vector.mul_(VECTOR_MEMORY).index_add_(0, self.sources, patches)
        zeros = self.zeros.view(-1, image.shape[1])
        squares = torch.add(*image.square().unbind(-1))
        lengths = zeros.index_add(0, self.owners, squares).sqrt_()
        image.div_(lengths[self.owners, :, None])
        largest = self.zeros[: len(weights)]
        return largest.scatter_reduce(0, self.layers, lengths.view(-1), "amax").sqrt_()


def _frequency_tables(
    convolution: Convolution, n_in: int, size: Size, like: Tensor
) -> list[Tensor]:
    """Return one layer's first vectors, `sources`, `factors` and `owners`."""
    forward, size = convolution._forward(size)
    factors = forward._fourier_factors(size)
    (n_frequencies, n_phases, _), groups = factors.shape, convolution.groups
    start = random_directions(groups, n_frequencies, n_in * n_phases * 2)
    start = start.view(groups, n_frequencies, n_in, n_phases, 2).movedim(1, 3)
    rows = torch.arange(groups * n_in * n_phases, device="cpu")
    sources = rows.view(-1, n_phases)[:, factors[0].abs().argmax(0)].flatten()
    factors = factors.sum(1).T.to(like.dtype.to_complex())
    tables = start.to(like.dtype), sources, factors, rows // (n_in * n_phases)
    return [upload(table.contiguous(), like.device) for table in tables]
