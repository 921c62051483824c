"""Distances within which a net's prediction provably cannot change."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from sklip._common import labels
from sklip._common.formats import public
from sklip.lipschitz._bounds import logit_bounds
from sklip.lipschitz._layers import check_norm
from sklip.nets._analysis.affine import split_classifier

_INPUT_ROUNDING = float(np.finfo(np.float32).eps)


@public("sklip.nets")
def certified_radius(model: Any, X: ArrayLike, norm: float = 2) -> NDArray[np.float64]:
    """Return, for each row, a distance within which its prediction cannot change.

    The margin over each rival class is divided by a Lipschitz bound for that one
    difference of logits, and the smallest ratio is the radius. For label sets, no
    label changes within it. It says nothing of whether the prediction is right.

    Parameters
    ----------
    model : estimator
        A fitted net classifier of sklip, other than ``SGTNetwork``; or a pipeline or
        parameter search that ends in one. Earlier steps must be affine: scikit-learn's
        four scalers (without ``clip``), feature selectors, PCA, ``TruncatedSVD``,
        ``FastICA``, discriminant analysis, random projections, and any
        ``ColumnTransformer`` or ``FeatureUnion`` of these.
    X : {array-like, sparse matrix} of shape (n_samples, ...)
        The rows to certify, as ``model.predict`` takes them. A pipeline's steps are
        run on a float64 copy.
    norm : {1, 2, np.inf}, default=2
        The norm in which a perturbation is measured.

    Returns
    -------
    radius : ndarray of shape (n_samples,)
        In the units of `X`. It is infinite where no input changes the prediction, and
        may be 0 where it would be too short for float32 to resolve.

    See Also
    --------
    minimum_adversarial_noise : A distance at which the prediction does change.
    plot_certified_accuracy : The share of rows that are right and certified.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklip import LCCMLPClassifier
    >>> from sklip.nets import certified_radius
    >>> X, y = load_iris(return_X_y=True)
    >>> net = LCCMLPClassifier((16,), max_epochs=10, random_state=0)
    >>> model = make_pipeline(StandardScaler(), net).fit(X, y)
    >>> bool(certified_radius(model, X[:1])[0] > 0.2)  # centimetres
    True
    """
    norm = check_norm(norm)
    linear, net, inputs = split_classifier(model, X)
    logits = net.outputs(inputs)
    is_matrix = labels.is_multilabel(net.classes)

    def bounds(module: nn.Module, shape: tuple[int, ...]) -> NDArray[np.float64]:
        found = logit_bounds(module, shape, norm, differences=not is_matrix).numpy()
        return found if is_matrix else found[logits.argmax(axis=1)]

    inner = outer = bounds(net.module, net.input_shape)
    if not linear.is_identity:
        whole = nn.Sequential(linear, net.module)
        outer = bounds(whole, (linear.n_features,))

    margins = abs(logits) if is_matrix else logits.max(axis=1, keepdims=True) - logits

    # The net rounds its input to float32, which moves both the row and any neighbour.
    lengths = [x.flatten(1).double().norm(norm, dim=1) for x in net.batches(inputs)]
    rounding = _INPUT_ROUNDING * inner
    safe_margins = margins - 2 * rounding * torch.cat(lengths).cpu().numpy()[:, None]
    radius = _least_ratio(safe_margins, outer + rounding * linear.largest_sum)
    is_unchanged = linear.is_identity and inputs is X
    if is_unchanged and isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        # From a row that float32 holds exactly, rounding at most doubles a distance.
        is_exact = (X.astype(np.float32) == X).reshape(len(X), -1).all(axis=1)
        radius = np.maximum(
            radius, np.where(is_exact, _least_ratio(margins, 2 * inner), 0)
        )
    return radius


def _least_ratio(margins: np.ndarray, slopes: np.ndarray) -> NDArray[np.float64]:
    ratios = np.full_like(margins, np.inf)
    np.divide(margins, slopes, out=ratios, where=slopes > 0)
    return ratios.min(axis=1).clip(min=0)
