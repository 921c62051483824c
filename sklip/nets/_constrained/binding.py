"""How near a net's layers are to their limit, and the warning when it is ruinous."""

import warnings
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from sklip._base.decision import logits_to_codes
from sklip.lipschitz._layers import (
    check_limits,
    dense_norm,
    fetch,
    layer_gains,
    weighted_layers,
)
from sklip.nets._core import ArrayDataset, FittedNet

# MaxGain's limit holds only approximately, and on one minibatch at a time.
_NEAR_THE_LIMIT = 0.9


def largest_size(
    module: nn.Module, norm: float, inputs: Iterable[Tensor] | None = None
) -> float:
    """Return the largest norm of a dense layer, or its largest gain on `inputs`."""
    dense = {n: m.weight for n, m, kind in weighted_layers(module) if kind == "linear"}
    if inputs is None:
        sizes = [dense_norm(weight, norm) for weight in fetch(list(dense.values()))]
    else:
        gains = layer_gains(module, inputs, norm).items()
        sizes = [each.max() for name, each in gains if name in dense]
    return max(map(float, sizes), default=0.0)


def warn_if_one_class(
    net: FittedNet,
    data: ArrayDataset,
    batch_size: int,
    *,
    on_gains: bool,
    was_chosen: bool,
) -> None:
    """Warn if rows of several classes get one prediction, and the limit may be why.

    A given limit that no layer has reached is not.
    """
    name, is_multilabel = net.limit[0], net.classes.ndim == 2
    limit = check_limits(*net.limit).get("linear")
    if limit is None or data.y is None or (data.y == data.y[0]).all():
        return
    first = None
    with torch.no_grad(), net.precision():
        for inputs, _ in data.batches(batch_size):
            codes = logits_to_codes(net.module(inputs).cpu().numpy(), is_multilabel)
            first = codes[0] if first is None else first
            if np.any(codes != first):
                return
    size = largest_size(net.module, net.norm, [inputs] if on_gains else None)
    if size < _NEAR_THE_LIMIT * limit and not was_chosen:
        return
    what = "set of labels" if is_multilabel else "class"
    advice = (
        "The search found no better limit, so the features say little, or need "
        "scaling. Use predict_proba, or class_weight='balanced' for rare classes."
        if was_chosen
        else "Raise the limit, or scale the features if they are small."
    )
    warnings.warn(
        f"With {name}={limit:g}, the net predicts one {what} for every training row. "
        + advice,
        UserWarning,
        stacklevel=2,
    )
