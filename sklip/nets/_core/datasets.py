"""The rows of a torch `Dataset`, which are read only a batch at a time."""

import copy
import math
from typing import Any, Self
from zlib import adler32, crc32

import numpy as np
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from sklip.nets._core.devices import CPU, to_host
from sklip.nets._core.runtime import seeded


def is_dataset(X: Any) -> bool:
    """Tell a `Dataset`, or the list of its pairs that a search cuts from one."""
    if isinstance(X, DataLoader):
        raise TypeError(
            "X is a DataLoader. Pass its .dataset, and set batch_size on the estimator."
        )
    if isinstance(X, list) and X and isinstance(X[0], tuple) and len(X[0]) == 2:
        inputs, target = (getattr(one, "shape", ()) for one in X[0])
        return inputs != target
    return isinstance(X, Dataset)


def read_dataset(dataset: Any) -> tuple[Any, np.ndarray | None]:
    """Return the inputs, as an array or as `DatasetRows`, and the targets, if any."""
    if type(dataset) is TensorDataset:
        return _as_pair(dataset.tensors)
    if isinstance(dataset, IterableDataset):  # It cannot be shuffled or read again.
        dataset = list(dataset)
    if not len(dataset):
        return np.empty((0, 0)), np.empty(0)
    rows = DatasetRows(dataset)
    return rows, rows.survey()


def read_inputs(dataset: Any) -> np.ndarray:
    """Return all inputs of a dataset as one array, in their own dtype."""
    if type(dataset) is TensorDataset:
        return to_host(dataset.tensors[0])
    items = list(dataset) if isinstance(dataset, IterableDataset) else dataset
    if not len(items):
        return np.empty((0, 0))
    rows = DatasetRows(items)
    return np.stack([rows.item(i)[0] for i in range(len(rows))])


def _as_pair(item: Any) -> tuple[np.ndarray, Any]:
    parts = item if isinstance(item, tuple) else (item,)
    if isinstance(item, list) and item and hasattr(item[0], "shape"):
        parts = tuple(item)
    if len(parts) not in (1, 2) or isinstance(parts[0], dict | tuple):
        found = f"{len(parts)} parts" if len(parts) != 1 else type(parts[0]).__name__
        raise ValueError(
            "Each item of a Dataset must be one input tensor, or a pair of it and its "
            f"target. Got {found}."
        )
    return np.asarray(to_host(parts[0])), to_host(parts[1]) if parts[1:] else None


class DatasetRows:
    """Stands for the float32 matrix of a dataset's flattened inputs.

    Indexing reads the items anew, so a dataset may augment them or keep them on disk.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.positions = dataset, np.arange(len(dataset))
        with seeded(0, CPU):
            self.row_shape = _as_pair(dataset[0])[0].shape

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), math.prod(self.row_shape)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.stack([self._read(i)[0] for i in self.positions[rows].tolist()])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def subset(self, rows: np.ndarray) -> Self:
        """Return some of the rows, without reading them."""
        part = copy.copy(self)
        part.positions = self.positions[rows]
        return part

    def survey(self) -> np.ndarray | None:
        """Check and summarise every item, and return the targets."""
        self._summaries, targets = np.empty((len(self), 3)), []
        for i in range(len(self)):
            with seeded(i, CPU):
                row, target = self._read(i)
            self._summaries[i] = np.abs(row).max(), crc32(row.data), adler32(row.data)
            targets.append(target)
        return None if targets[0] is None else np.array(targets)

    def summaries(self) -> np.ndarray:
        """Return each row's largest magnitude, and two checksums that tell copies."""
        return self._summaries[self.positions]

    def item(self, position: int) -> tuple[np.ndarray, Any]:
        """Return the input and the target at a position in the dataset."""
        inputs, target = _as_pair(self.dataset[position])
        if inputs.shape != self.row_shape:
            raise ValueError(
                f"Item {position} of the Dataset has shape {inputs.shape}, but item 0 "
                f"has shape {self.row_shape}. All inputs must have one shape."
            )
        return inputs, target

    def _read(self, position: int) -> tuple[np.ndarray, Any]:
        inputs, target = self.item(position)
        with np.errstate(over="ignore"):
            row = inputs.astype(np.float32, copy=False).ravel()
        if not np.isfinite(row).all():
            raise ValueError(
                f"Item {position} of the Dataset contains NaN or infinity."
            )
        return row, target
