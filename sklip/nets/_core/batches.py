"""Training rows, and the minibatches that are cut from them."""

import copy
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from skorch.dataset import Dataset

from sklip._input.bags import deal_bags
from sklip._input.folds import hold_out
from sklip.nets._core.datasets import DatasetRows
from sklip.nets._core.devices import CPU
from sklip.nets._core.runtime import seeded


class Batch(tuple[torch.Tensor, torch.Tensor]):
    """The pair (inputs, targets) that skorch's callbacks expect, with its weights."""

    weights: torch.Tensor | None
    bags: torch.Tensor | None

    @classmethod
    def of(cls, inputs: Any, targets: Any, weights: Any, bags: Any = None) -> Self:
        batch = cls((inputs, targets))
        batch.weights, batch.bags = weights, bags
        return batch


def to_device(array: Any, device: torch.device) -> torch.Tensor:
    """Return a dense tensor on `device`, without waiting for the transfer."""
    dense = array if isinstance(array, np.ndarray) else array.toarray()
    tensor = torch.from_numpy(np.ascontiguousarray(dense))
    if device.type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


def _upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    # Not pinned, since torch would keep as much locked memory for good. And writable,
    # or torch warns.
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return tensor.to(device, non_blocking=True)


def _gather(array: Any, positions: Any, device: torch.device) -> torch.Tensor:
    # `take` is faster than indexing, but would copy a strided array whole.
    if isinstance(array, np.ndarray) and array.flags.c_contiguous:
        return to_device(array.take(positions, axis=0), device)
    rows = array[positions]
    return rows if torch.is_tensor(rows) else to_device(rows, device)


def row_weights(weights: np.ndarray) -> np.ndarray:
    """Return one weight for each row, of weights that may differ by label."""
    return weights.reshape(len(weights), -1).mean(axis=1)


class ArrayDataset(Dataset):
    """Inputs, targets and weights, gathered a whole minibatch at a time.

    Parameters
    ----------
    X : ndarray, CSR matrix or DatasetRows of shape (n_samples, ...)
        Never copied on a CPU, and densified or read only a batch at a time.
    y : ndarray of shape (n_samples,) or (n_samples, n_outputs), or None
        int64 class positions, a uint8 label matrix or float32 targets.
    weights : float32 ndarray that broadcasts against `y`, or None
    shape : tuple of int or None
        The shape that one row is given in a batch.
    groups : int ndarray of shape (n_samples,), or None
        Rows of one group are never held out from each other.
    bags : int ndarray of shape (n_samples,), or None
        The bag that holds each row out, or -1.
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        weights: np.ndarray | None = None,
        shape: tuple[int, ...] | None = None,
        groups: np.ndarray | None = None,
        bags: np.ndarray | None = None,
    ) -> None:
        self.X, self.y, self.weights = X, y, weights
        self.groups, self.bags = groups, bags
        self.shape = tuple(X.shape[1:]) if shape is None else shape
        self.device = CPU
        self._preloaded: list[torch.Tensor | None] | None = None

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __getitem__(self, position: int) -> tuple[torch.Tensor, torch.Tensor]:
        inputs, targets = self.take(np.array([position]))
        return inputs[0], targets[0]

    def entry_weights(self) -> np.ndarray:
        """Return a weight for each entry of `y`."""
        weights = np.float32(1) if self.weights is None else self.weights
        return np.broadcast_to(weights, self.y.shape)

    def _arrays(self) -> list[Any]:
        return [self.X, self.y, self.weights, self.bags]

    def subset(self, positions: np.ndarray) -> Self:
        """Return a copy of some of the rows, on the same device."""
        arrays = self.y, self.weights, self.groups, self.bags
        y, weights, *folds = (None if a is None else a[positions] for a in arrays)
        is_lazy = isinstance(self.X, DatasetRows)
        X = self.X.subset(positions) if is_lazy else self.X[positions]
        return type(self)(X, y, weights, self.shape, *folds).to(self.device)

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Return training rows and a held-out `fraction`, stratified by class."""
        train, held_out = hold_out(len(self), fraction, rng, self.y, self.groups)
        return self.subset(train), self.subset(held_out)

    def deal(self, n_bags: int, rng: np.random.Generator) -> tuple[Self, Self | None]:
        """Return all rows, marked with their `bags`, and those that a bag holds out."""
        marked, bags = copy.copy(self), np.full(len(self), -1)
        folds = deal_bags(len(self), n_bags, rng, self.y, self.groups)
        for bag, (_, held_out) in enumerate(folds):
            bags[held_out] = bag
        marked.bags, marked._preloaded = bags, None
        return marked, marked.subset(np.flatnonzero(bags >= 0)) or None

    def to(self, device: torch.device) -> Self:
        """Return these rows, yielding batches on `device`."""
        if device == self.device:
            return self
        moved = copy.copy(self)
        moved.device, moved._preloaded = device, None
        return moved

    def preload(self) -> Self:
        """Copy dense rows to their GPU once, if they leave half its free memory."""
        if self._preloaded or self.device == CPU or not isinstance(self.X, np.ndarray):
            return self
        n_bytes = sum(a.nbytes for a in self._arrays() if a is not None)
        if 2 * n_bytes < torch.cuda.mem_get_info(self.device)[0]:
            self._preloaded = [
                None if a is None else _upload(a, self.device) for a in self._arrays()
            ]
        return self

    def take(self, positions: Any) -> Batch:
        """Return the rows at an array of `positions` as tensors on the device."""
        if self._preloaded and type(positions) is np.ndarray:
            positions = to_device(positions, self.device)
        inputs, targets, weights, bags = (
            None if a is None else _gather(a, positions, self.device)
            for a in self._preloaded or self._arrays()
        )
        assert inputs is not None
        if inputs.shape[1:] != self.shape:
            inputs = inputs.reshape(len(inputs), *self.shape)
        targets = torch.zeros(len(inputs), device="cpu") if targets is None else targets
        return Batch.of(inputs, targets, weights, bags)

    def batches(
        self, batch_size: int, rng: np.random.Generator | None = None
    ) -> Iterator[Batch]:
        """Yield every row once, shuffled if there is an `rng`.

        Batches hold at most `batch_size` rows and differ by at most one, because a
        short last batch would give batch norm poor statistics.
        """
        n_rows = len(self)
        order: Any = np.arange(n_rows) if rng is None else rng.permutation(n_rows)
        if self._preloaded:
            order = to_device(order, self.device)
        n_batches = math.ceil(n_rows / batch_size)
        for i in range(n_batches):
            rows = order[i * n_rows // n_batches : (i + 1) * n_rows // n_batches]
            is_lazy = isinstance(self.X, DatasetRows)
            yield self._read(rows, rng) if is_lazy else self.take(rows)

    def _read(self, positions: np.ndarray, rng: np.random.Generator | None) -> Batch:
        """Take rows of a user's dataset, whose augmentation needs a seed."""
        # A copy draws the seed, so that arrays of these rows get the same batches.
        seed = 0 if rng is None else int(copy.deepcopy(rng).integers(2**62))
        with seeded(seed + int(positions[0]), CPU):
            return self.take(positions)
