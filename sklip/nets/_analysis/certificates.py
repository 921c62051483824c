"""Distances within which a net's prediction provably cannot change."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from torch import Tensor

from sklip._base.saving import public
from sklip.lipschitz._bounds import logit_bounds
from sklip.nets._analysis.columns import Features
from sklip.nets._analysis.slopes import LinearPart, bound_moves
from sklip.nets._analysis.view import View
from sklip.nets._core import torch_defaults

# Up to this many moving columns, each pattern of missing values gets its own bounds.
_MOST_COLUMNS_FOR_PATTERNS = 4
_N_STEPS_ALONG_A_LINE = 50


@public("sklip.nets")
@torch_defaults()
def certified_radius(
    model: Any,
    X: ArrayLike,
    norm: float = 2,
    *,
    features: Features = None,
    scales: Any = None,
) -> NDArray[np.float64]:
    """Return, for each row, a distance within which its prediction cannot change.

    The margin over each rival class is divided by a Lipschitz bound for that one
    difference of logits, and the smallest ratio is the radius. For label sets, no
    label changes within it. It says nothing of whether the prediction is right.

    Read more in the :ref:`guide <certificates_guide>`.

    Parameters
    ----------
    model : estimator
        A fitted net classifier other than ``SGTNetwork``, or a pipeline, search or
        other wrapper around one. A column that may move must pass only through scalers,
        imputers, feature selectors and linear projections; the guide has the details.
    X : {array-like, sparse matrix, dataframe} of shape (n_samples, ...)
        The rows to certify, as ``model.predict`` takes them.
    norm : {1, 2, np.inf}, default=2
        The norm in which a perturbation is measured.
    features : str, int or list, default=None
        The columns of `X` that may move, as names, positions or a boolean mask. The
        others stay as they are, and so do gaps and categories. None lets all numbers
        and times move.
    scales : dict, Series or array-like, default=None
        The size of one unit in each column, which is 1 for a column that is left out.
        An array gives a size for each of `features`, in their order.

    Returns
    -------
    radius : ndarray of shape (n_samples,)
        In the units of `scales`, or else of `X`, with times in seconds. It is infinite
        where no move changes the prediction, and 0 where it would be lost in the
        rounding of `X`'s dtype.

    See Also
    --------
    minimum_adversarial_noise : A distance at which the prediction does change.
    plot_certified_accuracy : The share of rows that are right and certified.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklip import CertifiedMLPClassifier
    >>> from sklip.nets import certified_radius
    >>> X, y = load_iris(return_X_y=True)
    >>> net = CertifiedMLPClassifier(hidden_layer_sizes=16, random_state=0)
    >>> model = net.set_params(max_epochs=10).fit(X, y)
    >>> bool(certified_radius(model, X[:1])[0] > 0.2)  # centimetres
    True
    >>> millimetres = certified_radius(model, X[:1], features=[2], scales={2: 0.1})
    >>> bool(millimetres[0] > 5)  # of the petal's length alone
    True
    """
    return radii(View(model, X, norm, features, scales))


def radii(view: View) -> NDArray[np.float64]:
    """Return the certified radius of each row of `view`."""
    if not len(view.logits):
        return np.zeros(0)
    net, logits, is_multilabel = view.net, view.logits, view.is_multilabel
    classes = view.scores(logits).argmax(1)

    def bounds(slopes: Any, is_tuned: bool = True) -> Tensor:
        """Return the Lipschitz bound of each margin of each row."""
        bound = partial(logit_bounds, differences=not is_multilabel, is_tuned=is_tuned)
        # For one column all norms agree, and the bounds are tightest in this one.
        found = bound_moves(net, slopes, view.norm if slopes.shape[1] > 1 else 2, bound)
        return found.expand_as(logits) if is_multilabel else found[classes]

    # Behind an encoder this serves only for rounding, so a quick bound will do.
    of_net = bounds(sparse.eye_array(view.slopes.shape[0]), is_tuned=not net.encoder)
    # What rounding can take from each margin: at the row, and for each unit moved.
    error = of_net * view.error[:, None] + view.threshold_error
    error_slope = of_net * view.error_slope
    radius = torch.full_like(logits[:, 0], math.inf)
    for may_move, rows in _patterns(view):
        linear, slope = view.linear_part(may_move), of_net
        if net.encoder or not linear.is_identity:
            slope = bounds(view.slopes[:, may_move])
        found = _least_ratio(view.margins(logits, logits) - error, slope + error_slope)
        if linear.n_features == 1 and not net.is_foreign:
            table = torch.stack([logits, error, error_slope, slope])
            found = found.maximum(_along_a_line(view, linear, table))
        elif linear.is_identity:
            found = found.maximum(_radius_of_exact_rows(view, of_net))
        radius = found.where(rows, radius)
    return np.minimum(radius.numpy(), view.to_placeholder)


def _patterns(view: View) -> list[tuple[Any, Tensor]]:
    """Return sets of columns that may move, each with a mask of the rows it serves.

    A row that has no value left to move is in none.
    """
    n_rows, n_moving = len(view.logits), len(view.movement.positions)
    if view.missing is None:
        return [(slice(None), torch.from_numpy(np.ones(n_rows, dtype=bool)))]
    present = ~view.missing
    if n_moving > _MOST_COLUMNS_FOR_PATTERNS:
        return [(slice(None), torch.from_numpy(present.any(axis=1)))]
    return [
        (np.flatnonzero(pattern), torch.from_numpy((present == pattern).all(axis=1)))
        for pattern in np.unique(present, axis=0)
        if pattern.any()
    ]


def _along_a_line(view: View, linear: LinearPart, table: Tensor) -> Tensor:
    """Return the radius for one moving column, which comes near the true distance.

    The end of a certified interval has a certificate of its own, which extends the
    interval. Both ends move outwards in this way, in float64 throughout.
    """
    found = []
    for rows, inputs in view.batches():
        original, error, error_slope, slope = table[:, rows].to(inputs.device)
        ends = []
        for sign in (-1, 1):
            distance = torch.zeros_like(original[:, :1])
            for _ in range(_N_STEPS_ALONG_A_LINE):
                with torch.no_grad(), view.net.precision():
                    logits = view.net.module(
                        view.clip(inputs + linear(sign * distance))
                    )
                left = view.margins(logits, original) - error - error_slope * distance
                step = _least_ratio(left, slope + error_slope)
                distance = distance + step.nan_to_num(0.0, 0.0)[:, None]
            ends.append(distance[:, 0])
        found.append(torch.minimum(*ends))
    return torch.cat(found).cpu()


def _radius_of_exact_rows(view: View, slope: Tensor) -> Tensor:
    """Return a radius for rows that float32 holds exactly, however small the margin.

    From such a row, rounding at most doubles a distance. Without this, the allowance
    for rounding would leave a deep convolutional net no radius at all.
    """
    X, logits = view.X, view.logits
    if not (view.is_direct and isinstance(X, np.ndarray) and X.dtype.kind in "biuf"):
        return torch.zeros_like(logits[:, 0])
    is_exact = (X.astype(np.float32) == X).reshape(len(X), -1).all(axis=1)
    margins = view.margins(logits, logits) - view.threshold_error
    return _least_ratio(margins, 2 * slope).where(torch.from_numpy(is_exact), 0)


def _least_ratio(margins: Tensor, slopes: Tensor) -> Tensor:
    return (margins / slopes).where(slopes > 0, math.inf).amin(1).clamp(min=0)
