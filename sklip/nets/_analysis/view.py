"""A classifier as certificates and attacks see it, around some rows."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sklip._base.arrays import to_dense
from sklip._base.decision import logits_to_codes
from sklip._base.locks import reads
from sklip._base.memory import check_memory
from sklip._input import frames, labels
from sklip.lipschitz._layers import describe, frozen_copy
from sklip.nets._analysis.affine import is_diagonal
from sklip.nets._analysis.columns import Features, Movement, n_columns, roundoff
from sklip.nets._analysis.parts import Parts
from sklip.nets._analysis.propagation import ADVICE, Propagation, row_norms
from sklip.nets._core import FittedNet, is_dataset, read_inputs

_FLOAT32_EPS = float(np.finfo(np.float32).eps)


class LinearPart(nn.Module):
    """Multiplies by a matrix in float64. A sparse diagonal one stays a vector."""

    def __init__(
        self, matrix: Any, output_shape: tuple[int, ...], device: torch.device
    ) -> None:
        super().__init__()
        self.n_features, self.output_shape = matrix.shape[1], output_shape
        if is_diagonal(matrix):
            weight = matrix.diagonal()
        else:
            what = "The matrix of the pipeline's steps"
            check_memory(8 * np.prod(matrix.shape, dtype=float), what, ADVICE)
            weight = to_dense(matrix)
        self.is_identity = weight.ndim == 1 and bool((weight == 1).all())
        # Not a buffer: inputs take the type of the net's own parameters.
        self.weight = torch.tensor(weight, dtype=torch.float64, device=device)

    def preimage(self, changes: Tensor) -> Tensor:
        """Return the moves that come nearest to these flat changes."""
        if self.weight.ndim == 1:
            return (changes / self.weight).nan_to_num(0.0, 0.0, 0.0)
        return changes @ torch.linalg.pinv(self.weight).T

    def column_norms(self) -> Tensor:
        """Return how far one unit of each feature moves the output."""
        return self.weight.abs() if self.weight.ndim == 1 else self.weight.norm(dim=0)

    def forward(self, move: Tensor) -> Tensor:
        wide, weight = move.double(), self.weight
        image = wide * weight if weight.ndim == 1 else F.linear(wide, weight)
        return image.to(move.dtype).reshape(-1, *self.output_shape)


@dataclass(frozen=True, kw_only=True)
class View:
    """A net, its inputs for the user's rows, and how a move of a row changes them.

    A move has one entry for each column that may move, in the units of `scales`. As the
    model computes them, the net's inputs after a move d are within
    ``error + error_slope * |d|`` of ``inputs + slopes @ d``.
    """

    net: FittedNet
    movement: Movement
    inputs: Any
    #: Whether `inputs` are the user's rows themselves.
    is_direct: bool
    slopes: Any
    error: np.ndarray
    error_slope: float
    #: See `Propagation`.
    missing: np.ndarray | None
    to_placeholder: np.ndarray | float
    #: The net's outputs, and the model's own predictions.
    logits: np.ndarray
    predictions: np.ndarray
    #: See `Parts.cut`.
    cut: float
    cut_doubt: float

    @classmethod
    def of(
        cls, model: Any, X: Any, norm: float, features: Features, scales: Any
    ) -> Self:
        """Look through `model`, or refuse it."""
        X = as_rows(X)
        # Weights, temperature and predictions must all be from between the same chunks.
        look = reads(lambda estimator: cls._of(model, X, norm, features, scales))
        return look(Parts.of(model).estimators[-1])

    @classmethod
    def _of(
        cls, model: Any, X: Any, norm: float, features: Features, scales: Any
    ) -> Self:
        parts = Parts.of(model)
        net, steps = parts.net, parts.transformers
        if net.classes is None:
            raise TypeError(
                f"{type(parts.estimators[-1]).__name__} is not a classifier. A "
                "regressor's predictions move by at most its lipschitz_bound() times "
                "the change in its input."
            )
        parts.check_predicts_as_written()
        net = _frozen(net)
        cut, cut_doubt = parts.cut()
        movement = Movement.of(_column_names(parts, X), features, scales)
        found: dict[str, Any] = {"missing": None, "to_placeholder": math.inf}
        inputs, slopes, error_slope = X, movement.matrix(), 0.0
        error: Any = 0.0
        if steps:
            propagation = Propagation(X, movement, norm)
            end = propagation.run(steps, propagation.start)
            inputs, slopes = end.values, end.slopes
            error, error_slope = (
                row_norms(end.error, norm),
                _norm_bound(end.error_slopes),
            )
            found = {name: getattr(propagation, name) for name in found}
        logits = net.outputs(inputs)
        # The net rounds its inputs to float32, perhaps after the user's own dtype has.
        unit = _FLOAT32_EPS + (0 if steps else _coarse_roundoff(X))
        lengths = [x.flatten(1).double().norm(norm, dim=1) for x in net.batches(inputs)]
        length = torch.cat(lengths).cpu().numpy() if lengths else np.zeros(0)
        view = cls(
            net=net,
            movement=movement,
            inputs=inputs,
            is_direct=not steps,
            slopes=slopes,
            # Both the row and its neighbour are rounded.
            error=2 * (error + unit * length),
            error_slope=error_slope + unit * _norm_bound(slopes),
            logits=logits,
            predictions=model.predict(copy.deepcopy(X) if steps else X),
            cut=cut,
            cut_doubt=cut_doubt,
            **found,
        )
        view._check_predictions(type(model).__name__)
        return view

    def _check_predictions(self, name: str) -> None:
        """Raise if the model does something that looking through it has missed."""
        logits = torch.from_numpy(self.logits)
        codes = logits_to_codes(self.scores(logits).numpy(), self.is_multilabel)
        expected = labels.decode_labels(codes, self.net.classes)
        is_clear = self.margins(logits, logits).amin(1).numpy() > 1e-6 * abs(
            self.logits
        ).max(1)
        if (
            np.shape(self.predictions) != expected.shape
            or (self.predictions != expected)[is_clear].any()
        ):
            raise ValueError(
                f"{name}.predict does not give the classes that its steps and its net "
                "give for these rows. Some part of it is random, or has been replaced."
            )

    @property
    def is_multilabel(self) -> bool:
        return labels.is_multilabel(self.net.classes)

    def linear_part(self, may_move: Any = slice(None)) -> LinearPart:
        """Return the module from a move of these columns to the change of `inputs`."""
        return LinearPart(
            self.slopes[:, may_move], self.net.input_shape, self.net.device
        )

    def scores(self, logits: Tensor) -> Tensor:
        """Return logits whose largest is the model's prediction, whatever its cut."""
        return (
            torch.stack([logits[:, 0], logits[:, 1] - self.cut], 1)
            if self.cut
            else logits
        )

    def margins(self, logits: Tensor, original: Tensor) -> Tensor:
        """Return how far, at `logits`, the prediction at `original` leads each other.

        There is a column for each class, with infinity for its own, or for each label.
        """
        if self.is_multilabel:
            return logits.where(original > 0, -logits)
        scores, predicted = (
            self.scores(logits),
            self.scores(original).argmax(1, keepdim=True),
        )
        return (scores.gather(1, predicted) - scores).scatter(1, predicted, math.inf)


def as_rows(X: Any) -> Any:
    """Return `X`, or a dataset's inputs. They are read once, as they may be random."""
    return read_inputs(X) if is_dataset(X) else X


def _frozen(net: FittedNet) -> FittedNet:
    """Return a copy, so that margins and bounds come from the same weights."""
    module = frozen_copy(net.module)
    layers = zip(net.module.named_modules(), module.modules(), strict=True)
    for (name, layer), frozen in layers:
        if layer.training and not frozen.training and not net.module.training:
            raise ValueError(
                f"{describe(name, layer)} was left in training mode, so predictions "
                "may be random or depend on the other rows. Call module_.eval()."
            )
    return replace(net, module=module)


def _column_names(parts: Parts, X: Any) -> Any:
    """Return the columns' names: those of `X`, the fitted ones, or positions."""
    if (names := frames.column_names(X)) is not None and parts.transformers:
        return names
    width = n_columns(X) if parts.transformers else math.prod(parts.net.input_shape)
    first = (parts.transformers or parts.estimators[-1:])[0]
    names = names or list(getattr(first, "feature_names_in_", ()))
    return names if len(names) == width else range(width)


def _coarse_roundoff(X: Any) -> float:
    """Return the roundoff of a dtype that is coarser than float32, or else 0."""
    unit = float(roundoff(X).max())
    return unit if unit > _FLOAT32_EPS else 0.0


def _norm_bound(matrix: Any) -> float:
    """Return the largest absolute row or column sum, which no norm exceeds."""
    return max(float(abs(matrix).sum(axis).max()) for axis in (0, 1))
