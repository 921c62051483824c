"""The scores, curves and predictions of a stream learner."""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import UndefinedMetricWarning

from sklip._base.params import check_param
from sklip._base.plotting import get_axes
from sklip._base.saving import Versioned, public
from sklip.evaluation._replay import Predictions, Response

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS = 100


@public("sklip.evaluation")
@dataclass(frozen=True, eq=False)
class PrequentialResult(Versioned):
    """The outcome of :func:`prequential_score`. ``float(result)`` is its score.

    Attributes
    ----------
    score : float
        The first metric, on all predictions together.
    n_samples : int
        The number of rows scored. Rows that came before any learning, and rows of
        weight 0, are left out.
    estimator : estimator
        The estimator that has learned the whole stream.
    window : int or None
        The number of rows behind each point of a curve; None for all so far.
    scores : dict of float
        Every metric by name, on all predictions together. A scorer that was passed
        without a name is called "score".
    drift_points : list of int
        The positions in the stream, in rows, of the estimator's `drift_points_`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from sklip.evaluation import prequential_score
    >>> X, y = load_digits(return_X_y=True)
    >>> result = prequential_score(MultinomialNB(), X, y, chunk_size=100, window=200)
    >>> result.n_samples, int(result.curve_samples[-1])
    (1697, 1797)
    >>> right = result.predictions["predict"] == y[result.first_row :]
    >>> bool(right.mean() == result.scores["accuracy"])
    True
    """

    score: float
    n_samples: int
    estimator: BaseEstimator
    window: int | None
    _record: Predictions = field(repr=False)
    scores: dict[str, float] = field(default_factory=dict, kw_only=True)
    drift_points: list[int] = field(default_factory=list, kw_only=True)

    _saved_types = {"_record": Predictions}

    def __float__(self) -> float:
        return self.score

    @property
    def first_row(self) -> int:
        """The position in the stream of the first row that could be predicted."""
        return self._record.n_unscored

    @property
    def predictions(self) -> dict[str, Response]:
        """By method, what the model answered for each row from `first_row` on.

        The methods are those that the scorers called or `return_predictions` named.
        Columns follow the classes at the end of the stream.
        """
        return dict(self._record.responses)

    @property
    def targets(self) -> np.ndarray:
        """The target of each row from `first_row` on."""
        return self._record.targets

    @property
    def curve_samples(self) -> np.ndarray:
        """Up to 100 evenly spaced positions in the stream, in rows."""
        ends = np.linspace(0, len(self.targets), _CURVE_POINTS + 1)[1:]
        return np.unique(np.ceil(ends).astype(int)) + self.first_row

    def curve(self, metric: str) -> np.ndarray:
        """Return the learning curve of one metric.

        Parameters
        ----------
        metric : str
            A key of `scores`.

        Returns
        -------
        scores : ndarray
            The metric at each of `curve_samples`; NaN where it is undefined.
        """
        check_param("metric", metric, *self.scores)
        record, curve = self._record, np.full(len(self.curve_samples), np.nan)
        scorer = metric if metric in record.scorers else next(iter(record.scorers))
        for i, end in enumerate(self.curve_samples - self.first_row):
            rows = slice(0 if self.window is None else max(0, end - self.window), end)
            # The whole stream could be scored, so an error means an absent class.
            with warnings.catch_warnings(), contextlib.suppress(ValueError):
                warnings.simplefilter("ignore", UndefinedMetricWarning)
                curve[i] = record.score(scorer, self.estimator, rows)[metric]
        return curve

    def plot(
        self, ax: Axes | None = None, *, metric: str | None = None, **kwargs: Any
    ) -> Axes:
        """Draw the learning curve, with a dotted line at each of `drift_points`.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        metric : str, default=None
            A key of `scores`; by default the first.
        **kwargs : dict
            Passed to `ax.plot`, for example `label`.

        Returns
        -------
        ax : matplotlib Axes
            The axes drawn on.
        """
        curve = self.curve(next(iter(self.scores)) if metric is None else metric)
        ax = get_axes(ax)
        (line,) = ax.plot(self.curve_samples, curve, **kwargs)
        for point in self.drift_points:
            ax.axvline(point, color=line.get_color(), linestyle=":", linewidth=1)
        name = metric or (next(iter(self.scores)) if len(self.scores) > 1 else "Score")
        span = "so far" if self.window is None else f"on the last {self.window:,} rows"
        ax.set_xlabel("Rows seen")
        ax.set_ylabel(f"{name} {span}", parse_math=False)
        return ax
