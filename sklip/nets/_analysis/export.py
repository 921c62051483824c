"""A fitted net and its pipeline as one torch module, which needs no sklip to run."""

import math
from typing import Any

import numpy as np
import torch
from sklearn.impute import SimpleImputer
from torch import Tensor, fx, nn

from sklip._base.arrays import to_dense
from sklip._base.locks import reads
from sklip._base.memory import check_memory
from sklip._base.saving import public
from sklip._input import frames, labels
from sklip.lipschitz._layers import frozen_copy, placement
from sklip.nets._analysis.affine import (
    Affine,
    affine_form,
    branches,
    is_diagonal,
    is_imputer,
)
from sklip.nets._analysis.overrides import library_class
from sklip.nets._analysis.parts import Parts, flatten
from sklip.nets._core import FittedNet


@public("sklip.nets")
def export_module(model: Any) -> nn.Module:
    """Return a plain torch module from raw rows to the model's final answer.

    The module gives what a classifier's ``predict_proba`` or a regressor's ``predict``
    gives, with the pipeline's steps, the temperature and the target's scale inside. It
    is a copy on the CPU, in evaluation mode, ready for :func:`torch.export.export` and
    :func:`torch.onnx.export`.

    Parameters
    ----------
    model : estimator
        One of sklip's fitted nets, other than an SGT network; or a pipeline or search
        around one. The steps may be affine ones, such as scalers, PCA and feature
        selection, and `SimpleImputer`, also inside a `ColumnTransformer`.

    Returns
    -------
    module : torch.nn.Module
        It takes a tensor of rows, with the columns in their order in `fit`, and checks
        nothing but their number. The steps and the result are in float64, and the net
        in its own float32.

    See Also
    --------
    sklip.trees.to_lightgbm : The counterpart for trees.

    Examples
    --------
    >>> import numpy as np
    >>> import torch
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklip import LCCMLPClassifier
    >>> from sklip.nets import export_module
    >>> X, y = load_wine(return_X_y=True)
    >>> net = LCCMLPClassifier(max_norm=2, max_epochs=5, random_state=0)
    >>> model = make_pipeline(StandardScaler(), net).fit(X, y)
    >>> answer = export_module(model)(torch.tensor(X))
    >>> np.allclose(answer, model.predict_proba(X), atol=1e-5)
    True
    """
    if_trees = "It has no plain torch form. Save it whole, after drop_statistics()."
    last = Parts.of(model, if_trees).estimators[-1]
    # The weights, the temperature and the scale must be from between the same chunks.
    return reads(lambda _: _export(Parts.of(model)))(last)


def _export(parts: Parts) -> nn.Module:
    parts.check_predicts_as_written()
    net, module = parts.net, frozen_copy(parts.net.module).cpu()
    steps, width = _chain(parts.transformers), math.prod(net.input_shape)
    if parts.transformers:
        width = parts.transformers[0].n_features_in_
    before = _Inputs(width, steps, net.input_shape, placement(module)["dtype"])
    # A trace holds only torch's own classes. A user's module may not bear one.
    core = module if net.is_foreign else fx.symbolic_trace(module)
    stages = fx.symbolic_trace(before), core, fx.symbolic_trace(_Answer(net))
    return nn.Sequential(*stages).eval()


def _tensor(values: Any, dtype: torch.dtype = torch.float64) -> Tensor | None:
    return None if values is None else torch.tensor(values, dtype=dtype, device="cpu")


def _chain(steps: list[Any]) -> nn.Sequential:
    return nn.Sequential(*map(_convert, steps))


def _convert(step: Any) -> nn.Module:
    if (listed := branches(step)) is not None:
        sides = []
        for branch in listed:
            layers = [*_chain(flatten(branch.transformer))]
            if branch.columns is not None:
                layers.insert(0, _Columns(np.ravel(branch.columns)))
            sides.append(nn.Sequential(*layers))
        return _SideBySide(sides, [branch.weight for branch in listed])
    form = affine_form(step)
    if form is not None and library_class(step) is SimpleImputer:
        return _Imputer(step, form.matrix.indices)
    if form is None or is_imputer(step):
        raise ValueError(
            f"{type(step).__name__} cannot be exported, since it is not known to be "
            "affine. Export the steps after it, as in export_module(pipeline[1:]), and "
            "apply it beforehand."
        )
    # Picking by a product would spread a missing value from a column that is dropped.
    return _Columns(form.matrix.indices) if form.is_exact else _AffineStep(form)


class _Inputs(nn.Module):
    """Runs the steps in float64, where a large offset costs no digits."""

    def __init__(
        self, width: int, steps: nn.Module, shape: tuple[int, ...], dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.width, self.steps, self.shape, self.dtype = width, steps, shape, dtype

    def forward(self, rows: Tensor) -> Tensor:
        # Unlike `reshape`, `unflatten` fails for rows of another width.
        flat = rows.flatten(1).unflatten(1, (self.width,)).double()
        return self.steps(flat).to(self.dtype).unflatten(1, self.shape)


class _Columns(nn.Module):
    positions: Tensor

    def __init__(self, positions: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("positions", _tensor(positions, torch.long))

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.positions)


class _SideBySide(nn.Module):
    def __init__(self, sides: list[nn.Sequential], weights: list[float]) -> None:
        super().__init__()
        self.sides, self.weights = nn.ModuleList(sides), [*map(float, weights)]

    def forward(self, x: Tensor) -> Tensor:
        pairs = zip(self.sides, self.weights, strict=True)
        return torch.cat([side(x) * weight for side, weight in pairs], 1)


class _AffineStep(nn.Module):
    matrix: Tensor
    centre: Tensor | None
    shift: Tensor | None

    def __init__(self, form: Affine) -> None:
        super().__init__()
        matrix, (height, width) = form.matrix, form.matrix.shape
        self.is_diagonal = is_diagonal(matrix)
        if not self.is_diagonal:
            advice = "Apply that step beforehand."
            check_memory(16 * height * width, "The matrix of a step", advice)
        values = matrix.diagonal() if self.is_diagonal else to_dense(matrix).T
        self.register_buffer("matrix", _tensor(values))
        self.register_buffer("centre", _tensor(form.centre))
        self.register_buffer("shift", _tensor(form.shift))

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.centre is None else x - self.centre
        x = x * self.matrix if self.is_diagonal else x @ self.matrix
        return x if self.shift is None else x + self.shift


class _Imputer(nn.Module):
    """Fills the gaps of the `kept` columns, and appends the indicators of some."""

    fill: Tensor

    def __init__(self, step: SimpleImputer, kept: np.ndarray) -> None:
        super().__init__()
        mark = None if frames.is_missing(step.missing_values) else step.missing_values
        try:
            fill = np.asarray(step.statistics_[kept], dtype=float)
            self.mark = None if mark is None else float(mark)
        except ValueError as error:
            raise ValueError(
                "A SimpleImputer of text cannot be exported, since a tensor holds only "
                "numbers. Export the steps after it, and apply it beforehand."
            ) from error
        self.register_buffer("fill", _tensor(fill))
        self.kept, marker = _Columns(kept), step.indicator_
        self.marked = None if marker is None else _Columns(marker.features_)

    def forward(self, x: Tensor) -> Tensor:
        def is_gap(values: Tensor) -> Tensor:
            return values.isnan() if self.mark is None else values == self.mark

        kept = self.kept(x)
        filled = torch.where(is_gap(kept), self.fill, kept)
        if self.marked is None:
            return filled
        return torch.cat([filled, is_gap(self.marked(x)).double()], 1)


class _Answer(nn.Module):
    """Turns the net's outputs into probabilities, or into the units of the target."""

    scale: Tensor
    mean: Tensor

    def __init__(self, net: FittedNet) -> None:
        super().__init__()
        self.classes, self.temperature = net.classes, float(net.temperature)
        self.is_vector = net.target_ndim == 1
        self.register_buffer("scale", _tensor(net.target_scale))
        self.register_buffer("mean", _tensor(net.target_mean))

    def forward(self, outputs: Tensor) -> Tensor:
        if self.classes is None:
            values = outputs.double() * self.scale + self.mean
            return values[:, 0] if self.is_vector else values
        logits = outputs.double() / self.temperature
        return (
            logits.sigmoid()
            if labels.is_multilabel(self.classes)
            else logits.softmax(1)
        )
