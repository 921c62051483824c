"""A scatter plot of embedded rows, coloured by label."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.utils import check_array

from sklip._base.arrays import Matrix, label_matrix
from sklip._base.params import Int, Real, check_param
from sklip._base.plotting import get_axes, literal
from sklip._base.saving import public
from sklip._input.frames import column_names, for_numpy
from sklip._input.labels import check_labels
from sklip._input.targets import split_unknown
from sklip.multilabel._embeddings.cells import label_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.path import Path

_HUES = ("blue", "orange", "green", "red", "purple", "brown", "pink", "olive", "cyan")
_COLOURS = [*(f"tab:{hue}" for hue in _HUES), "gold"]
_OTHER, _NONE = "0.8", "0.15"
_TSNE_ROWS = range(50, 10_001)  # Fewer mean nothing to it, and more take minutes.


@public("sklip.multilabel")
def plot_embedding(
    X: ArrayLike,
    y: ArrayLike,
    *,
    label_names: Sequence[object] | None = None,
    max_labels: int = 10,
    highlight: Sequence[object] | None = None,
    projection: str = "auto",
    marker_size: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw embedded rows in the plane, each as a pie with a slice for each label.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_components)
        Embedded rows, as `transform` returns them.
    y : {array-like, sparse matrix} of shape (n_samples, n_labels) or (n_samples,)
        A 0/1 label matrix, or classes.
    label_names : sequence, default=None
        A name for each label or class. None means the columns of a frame `y`, the
        classes, or the labels' positions.
    max_labels : int, default=10
        How many of the commonest labels get a colour, up to 10. The rest share a grey.
        Rows that have only those are drawn small, and behind the others. If most labels
        are grey, the other rows get no grey slice, since nearly all would have one.
    highlight : sequence, default=None
        The names of the labels to colour, up to 10, in place of the commonest.
    projection : {"auto", "pca", "tsne"}, default="auto"
        How more than two components are brought into the plane. Two principal axes can
        part only a few labels. :class:`~sklearn.manifold.TSNE` parts hundreds, but
        keeps only near neighbours, and takes seconds. "auto" uses it for more than 10
        labels and 50 to 10,000 rows.
    marker_size : float, default=None
        The area of a pie, in square points. None means 50, or less beyond 500 rows.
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
    checked = check_labels(split_unknown(for_numpy(y))[0], len(points))
    labels = label_matrix(checked)
    names = _names(y, checked, label_names, labels.shape[1])
    shown = _choose(labels, names, max_labels, highlight)
    size = check_param("marker_size", marker_size, None, Real(0))
    size = size or max(50 * min(500 / len(points), 1) ** 0.7, 4)
    points, axis_name = _project(points, projection, labels.shape[1])

    colour_of = dict(zip(shown, _COLOURS, strict=False))
    is_mostly_grey = 2 * len(shown) < labels.shape[1]
    pies = defaultdict(list)
    for row, own in enumerate(np.split(labels.indices, labels.indptr[1:-1])):
        colours = [colour_of[label] for label in own if label in colour_of]
        if len(colours) < len(own) and not (colours and is_mostly_grey):
            colours.append(_OTHER)
        pies[tuple(colours or [_NONE])].append(row)

    ax = get_axes(ax, figsize=(8, 5.5))
    # Rare sets go on top, where they stay visible.
    for pie in sorted(pies, key=lambda pie: (pie != (_OTHER,), -len(pies[pie]))):
        across, up = points[pies[pie]].T
        area = size / 3 if pie == (_OTHER,) else size
        for place, colour in enumerate(pie):
            marker = _slice(place, len(pie))
            ax.scatter(across, up, s=area, color=colour, marker=marker, lw=0)
    legend = {colour: literal(names[label]) for label, colour in colour_of.items()}
    for colour, name in ((_OTHER, "other labels"), (_NONE, "no label")):
        if any(colour in pie for pie in pies):
            legend[colour] = name
    _add_legend(ax, legend)
    ax.set(xlabel=f"{axis_name} 1", ylabel=f"{axis_name} 2")
    ax.set_aspect("equal", adjustable="datalim")
    return ax


def _names(
    y: object, checked: Matrix, given: Sequence[object] | None, n_labels: int
) -> list[object]:
    if given is not None:
        names = list(given)
    elif checked.ndim == 1:
        names = np.unique(checked).tolist()
    else:
        names = column_names(y) or list(range(n_labels))
    if len(names) != n_labels:
        raise ValueError(f"label_names has {len(names)} names for {n_labels} labels.")
    return names


def _choose(
    labels: sparse.csr_array,
    names: list[object],
    max_labels: int,
    highlight: Sequence[object] | None,
) -> list[int]:
    """Return the labels that get a colour."""
    n_shown = check_param("max_labels", max_labels, Int(1, len(_COLOURS)))
    if highlight is None:
        commonest = np.argsort(-label_counts(labels)[0], kind="stable")
        return sorted(commonest[:n_shown].tolist())
    wanted = [*dict.fromkeys([highlight] if isinstance(highlight, str) else highlight)]
    if unknown := [name for name in wanted if name not in names]:
        raise ValueError(f"highlight names {unknown}, which are not among the labels.")
    if len(wanted) > len(_COLOURS):
        raise ValueError(f"highlight names {len(wanted)} labels; 10 can be told apart.")
    return [names.index(name) for name in wanted]


def _project(points: np.ndarray, method: str, n_labels: int) -> tuple[np.ndarray, str]:
    """Return the rows in the plane, and what its axes are."""
    method = check_param("projection", method, "auto", "pca", "tsne")
    if points.shape[1] == 2:
        return points, "Component"
    suits_tsne = n_labels > len(_COLOURS) and len(points) in _TSNE_ROWS
    if not np.ptp(points, axis=0).any():  # Both would divide by a spread of 0.
        return points[:, :2], "Component"
    if method == "pca" or (method == "auto" and not suits_tsne):
        return PCA(2, random_state=0).fit_transform(points), "Principal axis"
    tsne = TSNE(perplexity=min(30, len(points) / 4), max_iter=500, random_state=0)
    return tsne.fit_transform(points), "t-SNE"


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
