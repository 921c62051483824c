"""The plot of a search for the limit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sklip._base.plotting import get_axes
from sklip._base.saving import public
from sklip.nets._analysis import Parts

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@public("sklip.nets")
def plot_limit_search(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the held-out loss against the limit, and mark the limit that was chosen.

    The band is the range of the folds. Left of the best limit, the net is too smooth
    for the data. Right of it, the net learns noise, unless it stops early.

    Parameters
    ----------
    model : estimator
        A fitted :class:`~sklip.LCCMLPClassifierCV`, or a pipeline ending in one.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklip import LCCMLPClassifierCV
    >>> from sklip.nets import plot_limit_search
    >>> model = LCCMLPClassifierCV(max_epochs=3).fit(*load_iris(return_X_y=True))
    >>> ax = plot_limit_search(model)
    """
    model = Parts.of(model).estimators[-1]
    if not hasattr(model, "scores_"):
        raise ValueError(
            f"This {type(model).__name__} has not searched for a limit. Fit an "
            "LCCMLPClassifierCV for that."
        )
    order = np.argsort(model.max_norms_)
    limits, scores = model.max_norms_[order], model.scores_[:, order]
    ax = get_axes(ax)
    ax.set(xscale="log", xlabel="Limit on each layer (max_norm)", ylabel="Score")
    if model._scores_are_losses:
        scores = -scores
        ax.set_ylabel("Log loss" + ", summed over labels" * (model.classes_.ndim == 2))
    is_finite = np.isfinite(limits)
    if not is_finite.all():
        ax.axhline(scores[:, -1].mean(), color="C1", linestyle=":", label="no limit")
    limits, scores = limits[is_finite], scores[:, is_finite]
    ax.plot(limits, scores.mean(axis=0), "o-", label="held-out rows, mean of the folds")
    ax.fill_between(limits, scores.min(axis=0), scores.max(axis=0), alpha=0.2)
    if np.isfinite(chosen := model.max_norm_):
        ax.axvline(chosen, color="C3", linestyle="dashed", label=f"chosen: {chosen:g}")
    ticks = np.unique(limits)[:: 1 + len(limits) // 13]
    ax.set_xticks(ticks, [f"{limit:g}" for limit in ticks])
    ax.set_xticks([], minor=True)
    ax.legend()
    return ax
