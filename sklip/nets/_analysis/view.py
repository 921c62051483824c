"""A classifier as certificates and attacks see it, around some rows."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklip._base.arrays import to_dense
from sklip._base.decision import logits_to_codes
from sklip._input import frames, labels
from sklip._input.encoder import Encoder, squash
from sklip.lipschitz._layers import check_norm, describe, frozen_copy
from sklip.nets._analysis.columns import Features, Movement, n_columns, roundoff
from sklip.nets._analysis.parts import Parts, with_parts
from sklip.nets._analysis.propagation import Propagation, row_norms
from sklip.nets._analysis.slopes import LinearPart
from sklip.nets._core import FittedNet, is_dataset, read_inputs, to_host

_FLOAT32_EPS = float(np.finfo(np.float32).eps)


class View:
    """A net, its inputs for the user's rows, and how a move of a row changes them.

    A move has one entry for each column that may move, in the units of `scales`. As the
    model computes them, the net's inputs after a move d are within
    ``error + error_slope * |d|`` of ``inputs + slopes @ d``, or of its soft
    clip if the net has an encoder.
    """

    def __init__(
        self, model: Any, X: Any, norm: float, features: Features, scales: Any
    ) -> None:
        self.norm = check_norm(norm)
        # A dataset's inputs are read once, as they may be random.
        self.X = read_inputs(X) if is_dataset(X) else frames.collected(X)
        with_parts(model, lambda parts: self._read(parts, features, scales))

    def _read(self, parts: Parts, features: Features, scales: Any) -> None:
        X, steps, model = self.X, parts.transformers, parts.estimators[0]
        self.estimator = parts.estimators[-1]
        #: Whether the rows are the module's inputs as they are.
        self.is_direct = not (steps or parts.net.encoder)
        if parts.net.classes is None:
            raise TypeError(
                f"{type(self.estimator).__name__} is not a classifier. A regressor's "
                "predictions move by at most its lipschitz_bound() times the change in "
                "its input."
            )
        parts.check_not_overridden()
        self.net = _frozen(parts.net)
        self.is_multilabel = labels.is_multilabel(self.net.classes)
        self.threshold, self.threshold_error = parts.threshold()
        self.movement = Movement.of(_column_names(parts, X), features, scales)
        self.inputs, self.slopes = X, self.movement.matrix()
        #: See `Propagation`.
        self.missing: np.ndarray | None = None
        self.to_placeholder: Any = math.inf
        error: Any = 0.0
        # The net rounds its inputs to float32, perhaps after the user's own dtype has.
        unit, error_slope = _FLOAT32_EPS, 0.0
        encoder = self.net.encoder
        # A table is read first, so that a bad one gets the reader's error.
        if steps or (encoder and self.net.read_table(X).shape[0]):
            run = Propagation(to_host(X), self.movement, self.norm)
            end = run.run(steps, run.start)
            self.inputs = end.values
            if encoder:
                self.table = self.net.read_table(end.values)
                self.ceiling = self._scaled(encoder, encoder.ceiling[None])
                end = run.encode(encoder, replace(end, values=self.table))
            self.slopes = end.slopes
            self.missing, self.to_placeholder = run.missing, run.to_placeholder
            error = row_norms(end.error, self.norm)
            error_slope = _norm_bound(end.error_slopes)
        self.logits = torch.from_numpy(self.net.outputs(self.inputs))
        if self.is_direct and (own_unit := float(roundoff(X).max())) > _FLOAT32_EPS:
            unit += own_unit
        batches = self.net.batches(self.inputs)
        lengths = [x.flatten(1).double().norm(self.norm, dim=1) for x in batches]
        length = torch.cat(lengths).cpu().numpy() if lengths else np.zeros(0)
        # Both the row and its neighbour are rounded.
        self.error = torch.from_numpy(2 * (error + unit * length))
        self.error_slope = error_slope + unit * _norm_bound(self.slopes)
        self.predictions = model.predict(copy.deepcopy(X) if steps else X)
        self._check_predictions(type(model).__name__)

    def _check_predictions(self, name: str) -> None:
        """Raise if the model does something that its parts do not show."""
        logits, found = self.logits, self.predictions
        codes = logits_to_codes(self.scores(logits).numpy(), self.is_multilabel)
        expected = labels.decode_labels(codes, self.net.classes)
        margins = self.margins(logits, logits).amin(1)
        is_clear = (margins > 1e-6 * logits.abs().amax(1)).numpy()
        if np.shape(found) != expected.shape or (found != expected)[is_clear].any():
            raise ValueError(
                f"{name}.predict does not give the classes that its steps and its net "
                "give for these rows. Some part of it is random, or has been replaced."
            )

    def batches(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield the rows of each batch, and their inputs before `clip`."""
        start, encoder = 0, self.net.encoder
        for batch in self.net.batches(self.inputs):
            rows, x = slice(start, start := start + len(batch)), batch.double()
            if encoder:
                x[:, : encoder.n_numbers] = self._scaled(encoder, self.table[rows])
            yield rows, x

    def _scaled(self, encoder: Encoder, table: Any) -> Tensor:
        with np.errstate(over="ignore", invalid="ignore"):
            z = (to_dense(table)[:, encoder.columns] - encoder.centre) / encoder.scale
        return torch.from_numpy(np.nan_to_num(z)).to(self.net.device)

    def clip(self, inputs: Tensor) -> Tensor:
        """Return what the module takes, of inputs like those of `batches`."""
        if not (encoder := self.net.encoder):
            return inputs
        n = encoder.n_numbers
        numbers = inputs[:, :n].minimum(self.ceiling)
        return torch.cat([squash(numbers), inputs[:, n:]], 1)

    def linear_part(self, may_move: Any = slice(None)) -> LinearPart:
        """Return the module from a move of these columns to the change of `inputs`."""
        slopes = self.slopes[:, may_move]
        return LinearPart(slopes, self.net.input_shape, self.net.device)

    def scores(self, logits: Tensor) -> Tensor:
        """Return logits whose largest is the prediction at the model's threshold."""
        if not self.threshold:
            return logits
        return torch.stack([logits[:, 0], logits[:, 1] - self.threshold], 1)

    def margins(self, logits: Tensor, original: Tensor) -> Tensor:
        """Return the margins, at `logits`, of the prediction made at `original`.

        There is a column for each class, with infinity for its own, or for each label.
        """
        if self.is_multilabel:
            return logits.where(original > 0, -logits)
        scores = self.scores(logits)
        predicted = self.scores(original).argmax(1, keepdim=True)
        return (scores.gather(1, predicted) - scores).scatter(1, predicted, math.inf)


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
    width = n_columns(X) if parts.transformers else parts.estimators[-1].n_features_in_
    first = (parts.transformers or parts.estimators[-1:])[0]
    names = names or list(getattr(first, "feature_names_in_", ()))
    return names if len(names) == width else range(width)


def _norm_bound(matrix: Any) -> float:
    """Return the largest absolute row or column sum, which no norm exceeds."""
    return max(float(abs(matrix).sum(axis).max(initial=0)) for axis in (0, 1))
