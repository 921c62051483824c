"""Comparing estimators over several data sets, after Demšar (2006)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats
from sklearn.utils import check_array

from sklip._base.params import Real, check_param, invalid_parameter
from sklip._base.plotting import get_axes, literal
from sklip._base.saving import Versioned, public
from sklip.evaluation._compare import Comparison, format_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@public("sklip.evaluation")
@dataclass(frozen=True, repr=False, eq=False)
class RankComparison(Versioned):
    """The outcome of :func:`compare_ranks`. Print it for a table.

    Attributes
    ----------
    names : list of str
        The estimators, best first.
    mean_ranks : ndarray of shape (n_estimators,)
        Their mean ranks, where 1 is best and ties share.
    statistic : float
        Friedman's chi-squared statistic, corrected for ties.
    p_value : float
        Its p-value, under the hypothesis that all estimators rank alike.
    critical_difference : float
        The least difference in mean rank that Nemenyi's test calls significant.
    pairwise_p_values : ndarray of shape (n_estimators, n_estimators)
        Nemenyi's p-value for each pair.

    Examples
    --------
    >>> from sklip.evaluation import compare_ranks
    >>> result = compare_ranks({"a": [0.7, 0.8, 0.9], "b": [0.8, 0.9, 0.95]})
    >>> result.names, result.mean_ranks
    (['b', 'a'], array([1., 2.]))
    """

    names: list[str]
    mean_ranks: np.ndarray
    statistic: float
    p_value: float
    critical_difference: float
    pairwise_p_values: np.ndarray

    def __repr__(self) -> str:
        columns = zip(
            self.names, self.mean_ranks, self.pairwise_p_values[0], strict=True
        )
        rows = [(name, f"{rank:.2f}", f"{p:.3g}") for name, rank, p in columns]
        return (
            format_table(("estimator", "mean rank", "p against best"), rows)
            + f"\nFriedman p = {self.p_value:.3g}; "
            f"critical difference = {self.critical_difference:.2f}"
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the critical-difference diagram.

        A thick bar joins estimators whose ranks do not differ significantly.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.

        Returns
        -------
        ax : matplotlib Axes
            The axes drawn on.
        """
        k, ranks = len(self.names), self.mean_ranks
        bars = _cliques(ranks, self.critical_difference)
        half = math.ceil(k / 2)
        depth = half + 0.4 * len(bars) + 1
        ax = get_axes(ax, figsize=(8, 1.2 + 0.3 * depth))
        for i, (name, rank) in enumerate(zip(self.names, ranks, strict=True)):
            left = i < half
            edge = 1 if left else k
            y = -(0.4 * len(bars) + 1 + (i if left else k - 1 - i))
            ax.plot([rank, rank, edge], [0, y, y], color="0.3", lw=1, clip_on=False)
            ax.annotate(
                f"{literal(name)} ({rank:.2f})",
                (edge, y),
                xytext=(-5 if left else 5, 0),
                textcoords="offset points",
                ha="right" if left else "left",
                va="center",
            )
        for level, (first, last) in enumerate(bars, start=1):
            ax.plot(ranks[[first, last]], [-0.4 * level] * 2, color="C0", lw=4)
        ax.set(xlim=(1, k), ylim=(-depth, 0), xticks=range(1, k + 1), yticks=[])
        ax.xaxis.tick_top()
        ax.spines[["left", "right", "bottom"]].set_visible(False)
        ax.set_title(f"Mean rank (critical difference {self.critical_difference:.2f})")
        return ax


def _cliques(ranks: np.ndarray, width: float) -> list[tuple[int, int]]:
    """Return the ends of each longest run of sorted `ranks` narrower than `width`."""
    ends = np.searchsorted(ranks, ranks + width) - 1
    return [
        (first, int(last))
        for first, last in enumerate(ends)
        if last > first and (first == 0 or last > ends[first - 1])
    ]


@public("sklip.evaluation")
def compare_ranks(scores: Any, *, alpha: float = 0.05) -> RankComparison:
    """Rank estimators over several data sets, with Friedman's and Nemenyi's tests.

    Friedman's test asks whether the estimators differ at all. If they do, Nemenyi's
    says which pairs, allowing for the number of pairs. Both are large-sample
    approximations: use about ten data sets or more.

    Parameters
    ----------
    scores : data frame, dict of array-like, or list of Comparison
        Each estimator's score on each data set, higher being better: a column or an
        entry for each estimator, or one single-metric result of :func:`compare` for
        each data set.
    alpha : float, default=0.05
        The significance level of the critical difference.

    Returns
    -------
    result : RankComparison
        Mean ranks and tests. Its `plot` draws the critical-difference diagram.

    Examples
    --------
    >>> from sklip.evaluation import compare_ranks
    >>> compare_ranks({
    ...     "forest": [0.91, 0.85, 0.78, 0.96, 0.88, 0.70],
    ...     "tree": [0.85, 0.80, 0.71, 0.95, 0.80, 0.66],
    ...     "linear": [0.88, 0.86, 0.70, 0.90, 0.79, 0.61],
    ... })
    estimator  mean rank  p against best
    forest          1.17               1
    tree            2.33           0.107
    linear          2.50          0.0545
    Friedman p = 0.0421; critical difference = 1.35
    """
    alpha = check_param("alpha", alpha, Real(0, 1))
    columns = _score_columns(scores)
    if len(columns) < 2 or len({len(column) for column in columns.values()}) > 1:
        counts = {name: len(column) for name, column in columns.items()}
        raise ValueError(
            "scores must hold 2 or more estimators, each scored on every data set. "
            f"The numbers of scores are {counts}."
        )
    table = np.column_stack(list(columns.values()))
    table = check_array(table, dtype=float, ensure_min_samples=2, input_name="scores")
    n, k = table.shape
    ranks = stats.rankdata(-table, axis=1)
    centred = ranks - (k + 1) / 2
    spread = (centred**2).sum()
    statistic = (k - 1) * (centred.sum(axis=0) ** 2).sum() / spread if spread else 0.0

    order = np.argsort(ranks.mean(axis=0), kind="stable")
    mean_ranks = ranks.mean(axis=0)[order]
    gaps = abs(mean_ranks[:, None] - mean_ranks)
    null_range = stats.studentized_range(k, np.inf, scale=(k * (k + 1) / 12 / n) ** 0.5)
    return RankComparison(
        names=[list(columns)[i] for i in order],
        mean_ranks=mean_ranks,
        statistic=float(statistic),
        p_value=float(stats.chi2.sf(statistic, k - 1)),
        critical_difference=float(null_range.ppf(1 - alpha)),
        pairwise_p_values=null_range.sf(gaps),
    )


def _score_columns(scores: Any) -> dict[str, Any]:
    if hasattr(scores, "columns"):
        return {str(name): np.asarray(scores[name]) for name in scores.columns}
    if isinstance(scores, Mapping) and not isinstance(scores, Comparison):
        if not any(isinstance(value, Comparison) for value in scores.values()):
            return {str(name): np.ravel(column) for name, column in scores.items()}
        scores = list(scores.values())
    if not isinstance(scores, list | tuple) or not all(
        isinstance(table, Comparison) for table in scores
    ):
        expected = "a data frame, a dict of scores or a list of results of compare"
        raise invalid_parameter("scores", expected, type(scores))
    columns: dict[str, Any] = {}
    for table in scores:
        if len(set(table["metric"])) > 1:
            metrics = sorted(set(table["metric"]))
            raise ValueError(f"Ranks need one metric, but a comparison has {metrics}.")
        for name, mean in zip(table["estimator"], table["mean"], strict=True):
            columns.setdefault(name, []).append(mean)
    return columns
