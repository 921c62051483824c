"""A fitted net and its pipeline as one torch module, which needs no sklip to run."""

from typing import Any

import numpy as np
import torch
from sklearn.impute import SimpleImputer
from torch import Tensor, fx, nn
from torch.nn import functional as F

from sklip._base.overrides import library_class
from sklip._base.saving import public
from sklip._base.wrappers import flatten
from sklip._input import frames, labels
from sklip._input.encoder import Encoder, squash
from sklip.lipschitz._layers import frozen_copy, placement
from sklip.nets._analysis.affine import affine_form, as_weight, branches, is_imputer
from sklip.nets._analysis.parts import Parts, with_parts
from sklip.nets._core import FittedNet, torch_defaults


@public("sklip.nets")
@torch_defaults()
def export_module(model: Any) -> nn.Module:
    """Return a plain torch module from raw rows to the model's final answer.

    The module gives what a classifier's ``predict_proba`` or a regressor's ``predict``
    gives, with the pipeline's steps, the encoder, the temperature and the target's
    scale inside. It is a copy on the CPU, in evaluation mode, ready for
    :func:`torch.export.export` and :func:`torch.onnx.export`.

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
        nothing but their number. A gap is NaN, and a time is in seconds (since 1970,
        in UTC if it has a zone). A category is its code in
        ``module.categories[column]``, or NaN if it has none. The steps and the result
        are in float64, and the net in its own float32.

    See Also
    --------
    sklip.to_onnx : A checked graph that takes the raw columns.

    Examples
    --------
    >>> import numpy as np
    >>> import torch
    >>> from sklearn.datasets import load_wine
    >>> from sklip import LCCMLPClassifier
    >>> from sklip.nets import export_module
    >>> X, y = load_wine(return_X_y=True)
    >>> model = LCCMLPClassifier(max_epochs=5, random_state=0).fit(X, y)
    >>> answer = export_module(model)(torch.tensor(X))
    >>> np.allclose(answer, model.predict_proba(X), atol=1e-5)
    True
    """
    if_trees = "It has no plain torch form. Use sklip.to_onnx."
    return with_parts(model, _export, if_trees)


def _export(parts: Parts) -> nn.Module:
    parts.check_not_overridden()
    net, steps = parts.net, parts.transformers
    module = frozen_copy(net.module).cpu()
    width = steps[0].n_features_in_ if steps else parts.estimators[-1].n_features_in_
    categories = _category_codes(net.encoder) if net.encoder else {}
    if steps and categories:
        raise ValueError(
            "Categories cannot be exported through a pipeline's steps. Export the net "
            "alone, as in export_module(pipeline[-1]), and apply the steps beforehand."
        )

    def inputs(rows: Tensor) -> Tensor:
        # Unlike `reshape`, `unflatten` fails for rows of another width. In float64, a
        # large offset costs no digits.
        x = _run(steps, rows.flatten(1).unflatten(1, (width,)).double())
        x = _encode(net.encoder, x) if net.encoder else x
        return x.to(placement(module)["dtype"]).unflatten(1, net.input_shape)

    # A trace holds only torch's own classes, and makes buffers of the constants. A
    # user's module may not be traceable.
    core = module if net.is_foreign else fx.symbolic_trace(module)
    stages = fx.symbolic_trace(inputs), core, answer_module(net)
    exported: Any = nn.Sequential(*stages).eval()
    exported.categories = categories
    return exported


def steps_module(steps: list[Any]) -> nn.Module:
    """Return a pipeline's steps as a module on doubles."""
    return fx.symbolic_trace(lambda x: _run(steps, x))


def answer_module(net: FittedNet) -> nn.Module:
    """Return the module from a net's outputs to probabilities or values."""
    return fx.symbolic_trace(lambda outputs: _answer(net, outputs))


def _category_codes(encoder: Encoder) -> dict[Any, dict[Any, int]]:
    schema = encoder.schema
    return {schema.name(j): dict(one.codes) for j, one in schema.categories.items()}


def _tensor(values: Any, dtype: Any = torch.float64) -> Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu")


def _take(x: Tensor, positions: Any) -> Tensor:
    if positions is None:
        return x
    return x.index_select(1, _tensor(np.ravel(positions), torch.long))


def _run(steps: list[Any], x: Tensor) -> Tensor:
    """Return what the steps make of `x`, computed by torch."""
    for step in steps:
        if (listed := branches(step)) is None:
            x = _run_one(step, x)
            continue
        ends = [
            _run(flatten(one.transformer), _take(x, one.columns)) * float(one.weight)
            for one in listed
        ]
        x = torch.cat(ends, 1)
    return x


def _run_one(step: Any, x: Tensor) -> Tensor:
    form = affine_form(step)
    if form is not None and library_class(step) is SimpleImputer:
        return _impute(step, form.matrix.indices, x)
    if form is None or is_imputer(step):
        raise ValueError(
            f"{type(step).__name__} cannot be exported, since it is not known to be "
            "affine. Export the steps after it, as in export_module(pipeline[1:]), and "
            "apply it beforehand."
        )
    if form.is_exact:  # A product would spread a missing value from a dropped column.
        return _take(x, form.matrix.indices)
    weight = _tensor(as_weight(form.matrix, "Apply that step beforehand.").T)
    x = x if form.centre is None else x - _tensor(form.centre)
    x = x * weight if weight.ndim == 1 else x @ weight
    return x if form.shift is None else x + _tensor(form.shift)


def _impute(step: SimpleImputer, kept: np.ndarray, x: Tensor) -> Tensor:
    """Fill the missing values of the `kept` columns, and append any indicators."""
    marker, is_missing = step.missing_values, x.isnan()
    try:
        fill = _tensor(np.asarray(step.statistics_[kept], dtype=float))
        if not frames.is_missing(marker):
            # As tensors, since ONNX rounds a plain number. float32 rows round it too.
            exact = _tensor([float(marker)])
            is_missing = (x == exact) | (x == exact.float().double())
    except ValueError as error:
        raise ValueError(
            "A SimpleImputer of text cannot be exported, since a tensor holds only "
            "numbers. Export the steps after it, and apply it beforehand."
        ) from error
    filled = torch.where(_take(is_missing, kept), fill, _take(x, kept))
    if step.indicator_ is None:
        return filled
    return torch.cat([filled, _take(is_missing, step.indicator_.features_).double()], 1)


def _encode(encoder: Encoder, table: Tensor) -> Tensor:
    """Return what `encoder.encode` gives for the reader's table."""
    parts, (columns, codes) = [], encoder.flag_cells()
    if encoder.n_numbers:
        capped = table.minimum(_tensor(encoder.ceiling))
        centred = _take(capped, encoder.columns) - _tensor(encoder.centre)
        z = centred / _tensor(encoder.scale)
        parts.append(squash(z.masked_fill(z.isnan(), 0)))
    if len(columns):
        cells = _take(table, columns)
        hits = (cells == _tensor(codes)).double()
        # A category without a flag of its own counts as a gap.
        column_of = _tensor(columns[:, None] == np.arange(encoder.schema.n_features))
        is_category = np.isin(columns, encoder.schema.categorical)
        is_rare = (_take(hits @ column_of, columns) == 0) & _tensor(is_category, bool)
        gaps = (cells.isnan() | is_rare).double() * _tensor(np.isnan(codes))
        parts.append(hits + gaps)
    n_spare = encoder.width - encoder.n_numbers - len(columns)
    return F.pad(torch.cat(parts or [table[:, :0]], 1), (0, n_spare))


def _answer(net: FittedNet, outputs: Tensor) -> Tensor:
    if net.classes is None:
        values = outputs.double() * _tensor(net.target_scale) + _tensor(net.target_mean)
        return values[:, 0] if net.target_ndim == 1 else values
    logits = outputs.double() / float(net.temperature)
    return logits.sigmoid() if labels.is_multilabel(net.classes) else logits.softmax(1)
