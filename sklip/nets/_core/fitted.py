"""What predictions, bounds, attacks and plots see of a fitted estimator."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.data import Dataset, IterableDataset, Subset

from sklip._input.encoder import Encoder
from sklip._input.schema import Schema
from sklip.lipschitz._layers import without_tf32
from sklip.nets._core.bags import BaggedMLP, dense_widths
from sklip.nets._core.batches import ArrayDataset
from sklip.nets._core.devices import default_device
from sklip.nets._core.runtime import torch_defaults

# The most inputs in a batch, and the most outputs of one dense layer.
_VALUES_PER_BATCH, _UNITS_PER_BATCH = 2**18, 2**23


class DoublePrecision(TorchFunctionMode):
    """Evaluate in float64 from the first dense layer on, leaving the module as it is.

    A float32 matrix product rounds a row differently in batches of different sizes.
    A module that may not cope with two dtypes needs `narrow`: each dense layer then
    computes in float64, but returns the dtype that it was given.
    """

    def __init__(self, narrow: bool = False) -> None:
        super().__init__()
        self.narrow = narrow

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        dtypes = [v.dtype for v in (*args, *kwargs.values()) if torch.is_tensor(v)]
        is_mixed = torch.float64 in dtypes and torch.float32 in dtypes
        is_dense = func is F.linear or (func is torch.baddbmm and not self.narrow)
        if not is_dense and (self.narrow or not is_mixed):
            return func(*args, **kwargs)
        widened = {name: _widen(value) for name, value in kwargs.items()}
        result = func(*map(_widen, args), **widened)
        return result.to(dtypes[0]) if self.narrow else result


def _widen(value: object) -> object:
    if isinstance(value, torch.Tensor) and value.dtype == torch.float32:
        return value.double()
    return value


@dataclass(frozen=True, kw_only=True)
class FittedNet:
    """A module, the way from a user's rows to its inputs, and what its outputs mean.

    The module trains in place, so a method that uses it is marked `reads`.
    """

    module: nn.Module
    input_shape: tuple[int, ...]
    n_outputs: int
    device: torch.device
    #: Checks a user's `X`, and returns it as a matrix of flat inputs.
    check_X: Callable[[ArrayLike], Any]
    #: If there is an encoder, `check_X` is `read_table` and then its `encode`.
    encoder: Encoder | None
    read_table: Callable[[ArrayLike], Any]
    #: That of the encoder or the trees; None for a net on plain numbers.
    schema: Schema | None
    #: Whether the module may run code that sklip knows nothing about.
    is_foreign: bool
    #: False if the outputs jump, so that they have no gradient and no Lipschitz bound.
    is_continuous: bool
    #: For a classifier, its `classes_` and the divisor of its logits.
    classes: Any
    temperature: float
    #: For a regressor, the moments of the targets that the outputs standardise.
    target_mean: Any
    target_scale: Any
    target_ndim: int | None
    #: The norm of training, and the name and value of its limit on each layer.
    norm: float
    limit: tuple[str, Any]

    def batches(self, X: Any) -> Iterator[torch.Tensor]:
        """Yield `X` in order as inputs of the module. An array is checked at once."""
        size = min(max(_VALUES_PER_BATCH // math.prod(self.input_shape), 16), 4096)
        is_indexed = isinstance(X, Dataset) and not isinstance(X, IterableDataset)
        if is_indexed and len(X) > size:  # It may not fit in memory.
            rows = range(len(X))
            parts = (Subset(X, rows[first : first + size]) for first in rows[::size])
            return itertools.chain.from_iterable(map(self.batches, parts))
        data = ArrayDataset(self.check_X(X), shape=self.input_shape).to(self.device)
        if len(data) > 16:
            width = max(dense_widths(self.module), default=1)
            size = min(size, max(_UNITS_PER_BATCH // width, 1))
        return (batch[0] for batch in data.batches(size))

    @contextmanager
    def precision(self) -> Iterator[None]:
        """Have the module compute as it does for predictions."""
        with (
            without_tf32(self.device),
            default_device(self.device),
            DoublePrecision(narrow=self.is_foreign),
        ):
            yield

    @torch_defaults()
    def outputs(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the module's outputs for a user's rows."""
        if self.module.training:  # A callback is predicting, in the middle of a run.
            self.module.eval()
        outputs = []
        for inputs in self.batches(X):
            if isinstance(self.module, BaggedMLP):  # Its codes need float64 too.
                inputs = inputs.double()
            with torch.no_grad(), self.precision():
                outputs.append(self.module(inputs))
        if not outputs:
            return np.empty((0, self.n_outputs))
        return torch.cat(outputs).double().cpu().numpy()
