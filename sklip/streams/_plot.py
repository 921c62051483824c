"""The plot of which expert a stack has trusted when."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sklip._base.params import BOOL, check_param
from sklip._base.plotting import get_axes
from sklip._base.saving import public
from sklip.streams._base import BaseStack
from sklip.streams._experts import KINDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STYLES = ("-", "--", "-.", ":")


@public("sklip.streams")
def plot_expert_weights(
    model: Any, *, by: str = "kind", later: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw the weights that a stack has given its experts, over the whole stream.

    Parameters
    ----------
    model : StreamStackingClassifier or StreamStackingRegressor
        A fitted stack.
    by : {"kind", "expert"}, default="kind"
        Draw the summed weight of each kind of expert, or each expert's own. Experts of
        one kind often cancel in part, so the sums are easier to read.
    later : bool, default=False
        Draw the weights for rows far ahead, and not those for the next row.
    ax : matplotlib Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklip import StreamStackingClassifier
    >>> from sklip.streams import plot_expert_weights
    >>> X, y = make_moons(2000, noise=0.2, random_state=0)
    >>> model = StreamStackingClassifier().partial_fit(X, y, classes=[0, 1])
    >>> [line.get_label() for line in plot_expert_weights(model).get_lines()]
    ['trees', 'mean', 'linear models', 'neighbours']
    """
    if not isinstance(model, BaseStack):
        raise TypeError(
            "Expected a StreamStackingClassifier or StreamStackingRegressor, got "
            f"{type(model).__name__}."
        )
    check_param("by", by, "kind", "expert")
    stack, side = model._fitted(), int(check_param("later", later, BOOL))
    n_rows = np.append(stack.history.n_rows, stack.experts.n_rows)
    weights = np.vstack([stack.history.weights[:, side], stack.weights[side]])
    marker = "o" if n_rows[0] == n_rows[-1] else None  # `fit` leaves a single point.
    ax = get_axes(ax)
    for color, kind in enumerate(dict.fromkeys(KINDS.values())):
        own = {
            name: weights[:, e] for e, name in enumerate(KINDS) if KINDS[name] == kind
        }
        lines = own if by == "expert" else {kind: np.sum(list(own.values()), axis=0)}
        for (label, line), style in zip(lines.items(), _STYLES, strict=False):
            ax.plot(n_rows, line, f"C{color}{style}", marker=marker, label=label)
    target = "later rows" if later else "the next row"
    ax.set(xlabel="Rows learned", ylabel=f"Weight in predicting {target}")
    ax.grid(axis="y", alpha=0.3)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
