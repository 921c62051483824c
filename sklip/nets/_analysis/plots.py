"""Plots of a fitted net's gains and certificates."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sklip._common import labels
from sklip._common.formats import public
from sklip._common.plotting import get_axes, literal
from sklip.lipschitz._layers import check_limits, layer_gains, weighted_layers
from sklip.nets._analysis.affine import split_model, transform
from sklip.nets._analysis.certificates import certified_radius

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _norm_name(norm: float) -> str:
    return r"$\ell_\infty$" if norm == math.inf else rf"$\ell_{{{norm:g}}}$"


@public("sklip.nets")
def plot_gains(
    model: Any,
    X_train: ArrayLike,
    X_test: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw the spread of each layer's gain over the rows, with the layer's limit.

    A gain is ``|W x| / |x|``, in the model's `norm`. MaxGain limits it on training
    rows only, and serves its purpose when the test rows' boxes look the same.

    Parameters
    ----------
    model : estimator
        A fitted net of sklip, other than ``SGTNetwork``, or a pipeline ending in one.
    X_train : {array-like, sparse matrix} of shape (n_samples, ...)
        The training rows.
    X_test : {array-like, sparse matrix} of shape (n_test_samples, ...), default=None
        Held-out rows, to draw beside them.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes. Boxes span the quartiles, and whiskers all the rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklip import MaxGainMLPClassifier
    >>> from sklip.nets import plot_gains
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MaxGainMLPClassifier(max_epochs=5).fit(X[::2], y[::2])
    >>> ax = plot_gains(model, X[::2], X[1::2])
    """
    transformers, net = split_model(model)
    norm, gains = net.norm, {}
    for name, X in (("train", X_train), ("test", X_test)):
        if name == "train" or X is not None:
            batches = net.batches(transform(transformers, X))
            gains[name] = layer_gains(net.module, batches, norm)
    names = list(gains["train"])
    ax = get_axes(ax, (max(6.4, 0.45 * len(names)), 4.8))
    places, width = np.arange(len(names)), 0.7 / len(gains)
    for i, (name, by_layer) in enumerate(gains.items()):
        ax.boxplot(
            [by_layer[layer] for layer in names],
            positions=places + (i + 0.5) * width - 0.35,
            widths=0.85 * width,
            whis=(0, 100),
            patch_artist=True,
            manage_ticks=False,
            boxprops={"facecolor": f"C{i}"},
            medianprops={"color": "black"},
            label=name,
        )
    layers = {name: (layer, kind) for name, layer, kind in weighted_layers(net.module)}
    _draw_limits(ax, *net.limit, [layers[name][1] for name in names])
    ticks = [literal(f"{name}: {type(layers[name][0]).__name__}") for name in names]
    ax.set_xticks(places, ticks, rotation=30, ha="right", rotation_mode="anchor")
    ax.set(xlabel="Layer", ylabel=f"Gain ({_norm_name(norm)})", ylim=(0, None))
    ax.legend()
    return ax


def _draw_limits(ax: Axes, parameter: str, limit: Any, kinds: list[str]) -> None:
    limits = check_limits(parameter, limit)
    places = np.array([i for i, kind in enumerate(kinds) if kind in limits])
    if len(places):
        heights = [limits[kinds[i]] for i in places]
        style: Any = {"colors": "C3", "linestyles": "dashed", "label": parameter}
        ax.hlines(heights, places - 0.5, places + 0.5, **style)


@public("sklip.nets")
def plot_certified_accuracy(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    norm: float = 2,
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of rows that are right, and certified to stay so, by radius.

    The curve starts at the accuracy. At each radius, no attack of that size can bring
    the accuracy on these rows below it. A label set is right if all its labels are.

    Parameters
    ----------
    model : estimator
        A fitted classifier, or a pipeline, as for :func:`certified_radius`.
    X : {array-like, sparse matrix} of shape (n_samples, ...)
        Held-out rows.
    y : array-like of shape (n_samples,) or (n_samples, n_labels)
        Their classes or label sets.
    norm : {1, 2, np.inf}, default=2
        The norm in which a perturbation is measured.
    label : str, default=None
        The curve's name in the legend, for several models on one `ax`.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklip import LCCMLPClassifier
    >>> from sklip.nets import plot_certified_accuracy
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LCCMLPClassifier((16,), max_epochs=10).fit(X[::2], y[::2])
    >>> ax = plot_certified_accuracy(model, X[1::2], y[1::2], label="LCC")
    """
    radii, predicted = certified_radius(model, X, norm), model.predict(X)
    truth: Any = labels.check_labels(y, len(radii))
    truth = truth.toarray() if sparse.issparse(truth) else truth
    if truth.shape != predicted.shape:
        raise ValueError(
            f"y has shape {truth.shape}, but the predictions have {predicted.shape}."
        )
    right = radii[(predicted == truth).reshape(len(radii), -1).all(axis=1)]
    ends = np.sort(right[np.isfinite(right)])
    shares = (len(right) - np.arange(len(ends) + 1)) / len(radii)
    ax = get_axes(ax)
    name = None if label is None else literal(label)
    ax.plot(np.r_[0, ends], shares, drawstyle="steps-post", label=name)
    ax.set(xlabel=f"Radius ({_norm_name(norm)})", ylabel="Certified accuracy")
    ax.set_ylim(0, 1.02)
    ax.set_xlim(left=0, auto=None)
    if label is not None:
        ax.legend()
    return ax
