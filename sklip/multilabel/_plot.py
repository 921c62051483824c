"""A scatter plot of embedded rows, coloured by label."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.decomposition import PCA
from sklearn.utils import check_array

from sklip._common.arrays import Matrix, label_matrix
from sklip._common.formats import public
from sklip._common.labels import check_labels
from sklip._common.params import check_int, check_real
from sklip._common.plotting import get_axes, literal
from sklip.multilabel._votes import label_totals

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.path import Path

_HUES = ("blue", "orange", "green", "red", "purple", "brown", "pink", "olive", "cyan")
_COLOURS = [*(f"tab:{hue}" for hue in _HUES), "gold"]
_OTHER, _NONE = "0.75", "0.15"


@public("sklip.multilabel")
def plot_embedding(
    X: ArrayLike,
    y: ArrayLike,
    *,
    label_names: Sequence[object] | None = None,
    max_labels: int = 10,
    marker_size: float = 50.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw embedded rows in the plane, each as a pie with a slice for each label.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_components)
        Embedded rows, as `transform` returns them. More than two components are
        projected on their first two principal axes.
    y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
        A 0/1 label matrix, or classes.
    label_names : sequence, default=None
        A name for each label or class. None means the columns of a frame `y`, the
        classes, or the labels' positions.
    max_labels : int, default=10
        How many of the commonest labels get a colour, up to 10. The rest share a grey.
    marker_size : float, default=50.0
        The area of a pie, in square points.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None means a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes, with a legend.

    Examples
    --------
    >>> from sklearn.datasets import make_multilabel_classification
    >>> from sklip.multilabel import JaccardEmbedding, plot_embedding
    >>> X, y = make_multilabel_classification(n_classes=3, random_state=0)
    >>> points = JaccardEmbedding("linear", 2, random_state=0).fit_transform(X, y)
    >>> ax = plot_embedding(points, y, label_names=["news", "sport", "arts"])
    """
    points = check_array(X, dtype=np.float64, ensure_min_features=2, input_name="X")
    checked = check_labels(y, len(points))
    labels = label_matrix(checked)
    names = _names(y, checked, label_names, labels.shape[1])
    n_shown = check_int("max_labels", max_labels, 1, len(_COLOURS))
    size = check_real("marker_size", marker_size, 0)
    axis_name = "Component" if points.shape[1] == 2 else "Principal axis"
    if points.shape[1] > 2:
        points = PCA(2, random_state=0).fit_transform(points)

    shown = np.sort(np.argsort(-label_totals(labels), kind="stable")[:n_shown])
    colour_of = dict(zip(shown.tolist(), _COLOURS, strict=False))
    pies = defaultdict(list)
    for row, own in enumerate(np.split(labels.indices, labels.indptr[1:-1])):
        colours = [colour_of[label] for label in own if label in colour_of]
        if len(colours) < len(own):
            colours.append(_OTHER)
        pies[tuple(colours or [_NONE])].append(row)

    ax = get_axes(ax)
    # Rare sets go on top, where they stay visible.
    for pie, rows in sorted(pies.items(), key=lambda item: -len(item[1])):
        for place, colour in enumerate(pie):
            marker = _slice(place, len(pie))
            across, up = points[rows].T
            ax.scatter(across, up, s=size, color=colour, marker=marker, lw=0)
    legend = {colour: names[label] for label, colour in colour_of.items()}
    for colour, name in ((_OTHER, "other labels"), (_NONE, "no label")):
        if any(colour in pie for pie in pies):
            legend[colour] = name
    _add_legend(ax, legend)
    ax.set(xlabel=f"{axis_name} 1", ylabel=f"{axis_name} 2")
    ax.set_aspect("equal", adjustable="datalim")
    return ax


def _names(
    y: object, checked: Matrix, given: Sequence[object] | None, n_labels: int
) -> list[str]:
    if given is not None:
        names = list(given)
    elif checked.ndim == 1:
        names = np.unique(checked).tolist()
    else:
        names = list(getattr(y, "columns", range(n_labels)))
    if len(names) != n_labels:
        raise ValueError(f"label_names has {len(names)} names for {n_labels} labels.")
    return [literal(name) for name in names]


def _slice(place: int, n_slices: int) -> Path:
    """Return the outline of one slice of a unit pie."""
    from matplotlib.path import Path

    # matplotlib scales a marker by its largest coordinate, so each slice gets a spoke
    # of no width that reaches 1.
    angles = 2 * np.pi * np.linspace(place, place + 1, 25) / n_slices
    arc = np.column_stack([np.sin(angles), np.cos(angles)])
    return Path(np.vstack([[0, 0], arc, [0, 0], [0, 1], [0, 0]]))


def _add_legend(ax: Axes, names: dict[str, str]) -> None:
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], color=colour, marker="o", ls="") for colour in names]
    # Set afterwards, since a legend may drop names that start with an underscore.
    legend = ax.legend(
        handles, ["-"] * len(names), loc="upper left", bbox_to_anchor=(1, 1)
    )
    for text, name in zip(legend.get_texts(), names.values(), strict=True):
        text.set_text(name)
