"""What every plot needs. matplotlib is imported only when one is drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sklip._base.optional import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def get_axes(ax: Axes | None, figsize: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    require("A plot", "matplotlib")
    from matplotlib import pyplot

    return pyplot.subplots(figsize=figsize, layout="constrained")[1]


def literal(name: object) -> str:
    """Return a user's name so that matplotlib shows it as typed, not as mathematics."""
    return str(name).replace("$", r"\$")
