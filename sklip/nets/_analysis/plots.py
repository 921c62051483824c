"""Plots of a fitted net's gains and certificates."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sklip._base.plotting import get_axes, literal
from sklip._base.saving import public
from sklip.lipschitz._layers import check_limits, layer_gains, weighted_layers
from sklip.nets._analysis.columns import Features
from sklip.nets._analysis.parts import Parts
from sklip.nets._analysis.scoring import radii_where_right
from sklip.nets._core import torch_defaults

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _norm_name(norm: float) -> str:
    return r"$\ell_\infty$" if norm == math.inf else rf"$\ell_{{{norm:g}}}$"


@public("sklip.nets")
@torch_defaults()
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
    parts = Parts.of(model)
    net, norm, gains = parts.net, parts.net.norm, {}
    for name, X in (("train", X_train), ("test", X_test)):
        if name == "train" or X is not None:
            batches = net.batches(parts.transform(X))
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
    limits = check_limits(*net.limit)
    heights = np.array([limits.get(layers[name][1], np.nan) for name in names])
    if len(limited := places[~np.isnan(heights)]):
        style: Any = {"colors": "C3", "linestyles": "dashed", "label": net.limit[0]}
        ax.hlines(heights[limited], limited - 0.5, limited + 0.5, **style)
    ticks = [literal(f"{name}: {type(layers[name][0]).__name__}") for name in names]
    ax.set_xticks(places, ticks, rotation=30, ha="right", rotation_mode="anchor")
    ax.set(xlabel="Layer", ylabel=f"Gain ({_norm_name(norm)})", ylim=(0, None))
    ax.legend()
    return ax


@public("sklip.nets")
def plot_certified_accuracy(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    norm: float = 2,
    *,
    features: Features = None,
    scales: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of rows that are right, and certified to stay so, by radius.

    The curve is :func:`certified_accuracy`, and starts at the accuracy. A dashed line
    marks the share of the commonest class: always predicting that class is certified at
    any radius, so a curve means something only above it.

    Parameters
    ----------
    model, X, y, norm, features, scales
        As for :func:`certified_accuracy`.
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
    radii, truth = radii_where_right(model, X, y, norm, features, scales)
    right = radii[~np.isnan(radii)]
    ends = np.sort(right[np.isfinite(right)])
    shares = (len(right) - np.arange(len(ends) + 1)) / len(radii)
    ax = get_axes(ax)
    name = None if label is None else literal(label)
    ax.plot(np.r_[0, ends], shares, drawstyle="steps-post", label=name)
    _draw_baseline(ax, truth)
    moving = f" in {literal(features)}" if isinstance(features, str) else ""
    unit = "" if scales is None else ", in units of scales"
    ax.set(
        xlabel=f"Radius{moving} ({_norm_name(norm)}{unit})", ylabel="Certified accuracy"
    )
    ax.set_ylim(0, 1.02)
    ax.set_xlim(left=0, auto=None)
    ax.legend()
    return ax


def _draw_baseline(ax: Axes, y: np.ndarray) -> None:
    """Mark the accuracy of the best constant prediction, unless `ax` has it already."""
    _, counts = np.unique(y, axis=0 if y.ndim == 2 else None, return_counts=True)
    baseline = counts.max() / len(y)
    name = "Commonest label set" if y.ndim == 2 else "Majority class"
    drawn = [
        np.asarray(line.get_ydata())[0] for line in ax.lines if line.get_label() == name
    ]
    if baseline not in drawn:
        ax.axhline(baseline, color="0.5", linestyle="dashed", linewidth=1, label=name)
