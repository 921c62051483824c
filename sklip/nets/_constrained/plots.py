"""The plot of a search for the limit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sklip._base.plotting import get_axes
from sklip._base.saving import public
from sklip.nets._analysis import Parts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOSSES = {
    "classes": "Log loss",
    "labels": "Log loss, summed over labels",
    "values": "Squared error of the standardised targets",
}


@public("sklip.nets")
def plot_limit_search(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the held-out loss against the limit, and mark the limit that was chosen.

    Left of the lowest point the net is too smooth for the data. Right of it, the net
    learns noise: its training loss falls, and its held-out loss does not.

    Parameters
    ----------
    model : estimator
        An LCC or MaxGain MLP that has searched for its limit, or a pipeline ending in
        one. :class:`~sklip.LCCMLPClassifierCV` shows the mean and range of its folds.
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
    >>> from sklip.nets import plot_limit_search
    >>> model = LCCMLPClassifier(max_epochs=10).fit(*load_iris(return_X_y=True))
    >>> ax = plot_limit_search(model)
    """
    parts = Parts.of(model)
    model, (name, chosen) = parts.estimators[-1], parts.net.limit
    if not (hasattr(model, "scores_") or hasattr(model, "limit_search_")):
        raise ValueError(
            f"This {type(model).__name__} has not searched for a limit. That takes an "
            "LCC or MaxGain MLP whose limit is 'auto', and fit with 30 rows or more."
        )
    ax = get_axes(ax)
    ax.set(xscale="log", xlabel=f"Limit on each layer ({name})")
    ax.set_ylabel(_LOSSES[model._target_kind])
    if hasattr(model, "scores_"):
        limits = _draw_folds(ax, model)
    else:
        limits = _draw_trials(ax, model.limit_search_)
    if isinstance(chosen, float) and np.isfinite(chosen):
        label = f"chosen: {chosen:g}" + ", with batch norm" * model.batch_norm_
        ax.axvline(chosen, color="C3", linestyle="dashed", label=label)
    ticks = np.unique(limits)[:: 1 + len(limits) // 13]
    ax.set_xticks(ticks, [f"{limit:g}" for limit in ticks])
    ax.set_xticks([], minor=True)
    ax.legend()
    return ax


def _draw_trials(ax: Axes, search: dict[str, np.ndarray]) -> np.ndarray:
    limits, losses = search["limit"], search["held_out_loss"]
    path = search["batch_norm"] == search["batch_norm"][0]
    ax.plot(limits[path], losses[path], "o-", label="held-out rows")
    ax.plot(limits[path], search["train_loss"][path], ".:", label="training rows")
    if not path.all():
        ax.plot(limits[~path], losses[~path], "D", label="held-out rows, batch norm")
    return limits[path]


def _draw_folds(ax: Axes, model: Any) -> np.ndarray:
    order = np.argsort(model.max_norms_)
    limits, scores = model.max_norms_[order], model.scores_[:, order]
    if model._scores_are_losses:
        scores = -scores
    else:
        ax.set_ylabel("Score")
    is_finite = np.isfinite(limits)
    if not is_finite.all():
        ax.axhline(scores[:, -1].mean(), color="C1", linestyle=":", label="no limit")
    limits, scores = limits[is_finite], scores[:, is_finite]
    ax.plot(limits, scores.mean(axis=0), "o-", label="held-out rows, mean of the folds")
    ax.fill_between(limits, scores.min(axis=0), scores.max(axis=0), alpha=0.2)
    return limits
