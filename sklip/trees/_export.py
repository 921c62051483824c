"""Trees as text and as plots."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sklip._base.params import Int, check_param
from sklip._base.plotting import get_axes, literal
from sklip._base.saving import public
from sklip.trees._base import BaseSGT
from sklip.trees._describing import Branch, TreeView

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Deeper lines give their depth as a number, or a long chain would take quadratic space.
_DEEPEST_INDENT = 40


@public("sklip.trees")
def export_text(
    estimator: BaseSGT,
    *,
    tree: int | None = None,
    feature_names: Sequence[str] | None = None,
    max_depth: int | None = None,
    max_lines: int | None = 100,
    precision: int = 4,
) -> str:
    """Return fitted trees as indented rules.

    An output is the sum of its trees' leaf values and, in an ensemble, of the constant
    in its first tree's title. The offsets of ``drift=True`` are not shown. For rules
    that say the most in a few lines, fit with ``n_estimators=1``.

    Parameters
    ----------
    estimator : SGTClassifier or SGTRegressor
        A fitted estimator.
    tree : int, default=None
        The tree to show, numbered as the columns of `apply`; by default all.
    feature_names : sequence of str, default=None
        By default the names seen in fitting, or else x0, x1 and so on.
    max_depth : int, default=None
        Leave out the nodes below this depth.
    max_lines : int or None, default=100
        After this many lines no further tree is begun, and a last line counts the rest.
    precision : int, default=4
        The significant digits of values and thresholds.

    Returns
    -------
    text : str
        A line for each node. Leaves give their value and their number in `apply`.

    Examples
    --------
    >>> from sklip import SGTRegressor
    >>> from sklip.trees import export_text
    >>> X, y = [[1], [2], [3], [4]] * 50, [10, 10, 20, 20] * 50
    >>> model = SGTRegressor(n_estimators=1, random_state=0).fit(X, y)
    >>> print(export_text(model, feature_names=["rooms"]))  # doctest: +ELLIPSIS
    tree 0: target
    |-- rooms <= 2.5...: 10 (leaf 1)
    |-- rooms > 2.5...: 20 (leaf 2)
    """
    view = TreeView(estimator, feature_names, precision)
    lines: list[str] = []
    check_param("max_lines", max_lines, None, Int(1))
    for t in range(n_trees := view.forest.n_trees) if tree is None else [tree]:
        if max_lines and len(lines) >= max_lines:
            lines.append(f"... and {n_trees - t} more trees, shown with max_lines=None")
            break
        for branch in view.walk(t, max_depth):
            line = view.title(t)
            if branch.depth:
                indent = "|   " * min(branch.depth - 1, _DEEPEST_INDENT)
                level = f"[{branch.depth}] " * (branch.depth - 1 > _DEEPEST_INDENT)
                line = f"{indent}|-- {level}{branch.feature} {branch.condition}"
            if branch.is_leaf:
                line += f": {view.number(branch.value)} (leaf {branch.node})"
            lines.append(line + ": ..." * branch.is_cut)
    return "\n".join(lines)


@public("sklip.trees")
def plot_tree(
    estimator: BaseSGT,
    *,
    tree: int | None = None,
    feature_names: Sequence[str] | None = None,
    max_depth: int | None = 3,
    precision: int = 3,
    ax: Axes | None = None,
) -> Axes:
    """Draw one fitted tree from left to right, with leaves coloured by their value.

    Parameters
    ----------
    estimator : SGTClassifier or SGTRegressor
        A fitted estimator.
    tree : int, default=None
        The tree to draw, numbered as the columns of `apply`; by default the largest of
        the first output.
    feature_names : sequence of str, default=None
        By default the names seen in fitting, or else x0, x1 and so on.
    max_depth : int or None, default=3
        Leave out the nodes below this depth. A node cut off there shows the value that
        it had when it split.
    precision : int, default=3
        The significant digits of values and thresholds.
    ax : matplotlib Axes, default=None
        Where to draw; by default a new figure of a size that fits.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklip import SGTClassifier
    >>> from sklip.trees import plot_tree
    >>> iris = load_iris()
    >>> model = SGTClassifier(n_estimators=1).fit(iris.data, iris.target)
    >>> plot_tree(model, tree=1, feature_names=iris.feature_names).get_title()
    'tree 1: logit of class 1'
    """
    view = TreeView(estimator, feature_names, precision)
    if tree is None:
        n_outputs = len(view.booster.baseline)
        tree = n_outputs * int(view.forest.n_leaves[::n_outputs].argmax())
    branches = list(view.walk(tree, max_depth))
    ends = [branch for branch in branches if branch.is_leaf or branch.is_cut]
    depth, heights = max(branch.depth for branch in ends), _heights(branches, ends)
    ax = get_axes(ax, (min(2.5 + 2.4 * depth, 60), min(1 + 0.62 * len(ends), 60)))
    low, high = min(end.value for end in ends), max(end.value for end in ends)
    split_on = {branch.parent: branch.feature for branch in branches}
    for branch in branches:
        x, y = branch.depth, heights[branch.node]
        if branch.node in split_on:
            text, colour = _wrapped(split_on[branch.node], 18), (0.94, 0.94, 0.94)
        else:
            text = view.number(branch.value) + " …" * branch.is_cut
            colour = _colour((branch.value - low) / (high - low) if high > low else 0.5)
        box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "0.5"}
        ax.text(x, y, text, ha="center", va="center", fontsize=9, bbox=box)
        if branch.depth:
            ax.plot([x - 1, x - 1, x], [heights[branch.parent], y, y], "0.6", lw=1)
            side = "bottom" if y <= heights[branch.parent] else "top"
            label = _wrapped(branch.condition, 26)
            gap = (0, 2 if side == "bottom" else -2)
            ax.annotate(
                label, (x - 0.97, y), gap, textcoords="offset points", va=side, size=8
            )
    ax.set(xlim=(-0.35, depth + 0.25), ylim=(len(ends) - 0.4, -0.6))
    ax.set_title(literal(view.title(tree)))
    ax.set_axis_off()
    return ax


def _heights(branches: list[Branch], ends: list[Branch]) -> dict[int, float]:
    """Space the ends evenly, and put each other node midway between its children."""
    heights = {end.node: float(i) for i, end in enumerate(ends)}
    below: dict[int, list[float]] = {}
    for branch in reversed(branches):
        if branch.node in below:
            heights[branch.node] = (below[branch.node][0] + below[branch.node][-1]) / 2
        below.setdefault(branch.parent, []).append(heights[branch.node])
    return heights


def _wrapped(text: str, width: int) -> str:
    """Wrap a label, keeping the user's own line breaks."""
    wrapper = textwrap.TextWrapper(
        width, max_lines=3, placeholder=" …", break_long_words=False
    )
    return literal("\n".join(map(wrapper.fill, text.split("\n"))))


def _colour(share: float) -> tuple[float, float, float]:
    """Run from light blue through white to light orange."""
    tint = abs(2 * share - 1)
    if share < 0.5:
        return 1 - 0.5 * tint, 1 - 0.27 * tint, 1 - 0.08 * tint
    return 1.0, 1 - 0.33 * tint, 1 - 0.6 * tint
