"""Prediction intervals, from a regressor's errors on rows that it had not learned.

Each error is divided by a spread that is fitted to the row, which gives its score. An
interval is the prediction plus the spread times two quantiles of the recent scores, as
in normalised conformal prediction (Papadopoulos et al., 2008). On a stream, a margin
grows while too many rows are missed, and shrinks while too few are (Gibbs and Candès,
2021).
"""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from sklip._base.arrays import Matrix, row_blocks, to_dense
from sklip._base.params import Real, check_param

_MOST_FEATURES = 100  # With more, the spread depends on the prediction alone.
_N_SCORES, _FIT_ROWS, _REFIT_ROWS = 4096, 10_000, 2048
_SHORTEST_STEP, _LONGEST_STEP = 32, 256
_MOST_TERMS, _MOST_BINS, _ROWS_PER_BIN, _PRIOR_ROWS = 12, 12, 100, 10
_CLIPPED_SHARE = 0.03
_LARGEST_GAIN = 0.9  # Bags that nearly interpolate would seem to gain far more.
_STEERED, _MARGINS = 0.9, (0.7, 3.0)  # the margin's aim, as a coverage, and its range
_MEMORY = 1000  # rows, of the margin and the scale
_BY_CHANCE = 4.0  # a squared change of the log scale, in standard errors
_LEAST_FOLLOWED = 0.25


class Term(NamedTuple):
    """A piecewise-linear function of one column. The log spread is a sum of these."""

    column: int
    knots: Annotated[np.ndarray, "knots"]
    values: Annotated[np.ndarray, "knots"]
    if_missing: float

    def at(self, features: np.ndarray) -> np.ndarray:
        x = features[:, self.column]
        values = np.interp(x, self.knots, self.values)
        return np.where(np.isfinite(x), values, self.if_missing)


def _spread(terms: list[Term], features: np.ndarray) -> np.ndarray:
    return np.exp(sum((term.at(features) for term in terms), np.zeros(len(features))))


def _clipped(sizes: np.ndarray) -> np.ndarray:
    """Return `sizes` with the largest few cut back, so that outliers move no mean."""
    positive = np.sort(sizes[sizes > 0])
    rank = int((1 - _CLIPPED_SHARE) * (len(positive) - 1))
    return np.minimum(sizes, positive[rank]) if len(positive) else sizes


def _mean_size(errors: np.ndarray, weight: np.ndarray) -> float:
    return float(np.average(_clipped(np.abs(errors)), weights=weight))


def _excess(sizes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the clipped `sizes` as shares of their mean, less 1."""
    sizes = _clipped(sizes)
    mean = weight @ sizes / weight.sum()
    return sizes / mean - 1 if mean else sizes


def _fit_terms(
    features: np.ndarray, sizes: np.ndarray, weight: np.ndarray
) -> list[Term]:
    """Fit the errors' `sizes` by one column after another, while that is significant.

    So few values are fitted that the scores of these same rows are all but honest.
    """
    n_rows, width = features.shape
    n_bins = min(2 + n_rows // _ROWS_PER_BIN, _MOST_BINS)
    is_known = np.isfinite(features)
    ordered = np.sort(np.where(is_known, features, np.nan), axis=0)
    # Bins are narrower at the ends. Counting the edges from both sides keeps a common
    # value apart from its neighbours. The last bin is for missing values.
    shares = np.sin(np.linspace(0, np.pi / 2, n_bins + 1)[1:-1, None]) ** 2
    ranks = (shares * is_known.sum(axis=0)).astype(int)
    bins = np.zeros_like(is_known, np.uint8)
    for edges in np.take_along_axis(ordered, ranks, axis=0):
        bins += features > edges
        bins += features >= edges
    bins = np.where(is_known, bins // 2, n_bins)
    cells = (bins + (n_bins + 1) * np.arange(width)).ravel()

    def by_bin(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(cells, values.repeat(width), width * (n_bins + 1))
        return sums.reshape(width, -1)

    weight = weight / weight.mean()
    counts, totals, squares = map(by_bin, (np.ones(n_rows), weight, weight**2))
    # The chi-square that the best of so many idle columns seldom reaches.
    freedom, odds = (counts > 0).sum(axis=1) - 1, np.log(3 * width)
    by_chance = freedom + 2 * np.sqrt(freedom * odds) + odds
    terms: list[Term] = []
    while len(terms) < _MOST_TERMS:
        excess = _excess(sizes, weight)
        sums, variance = by_bin(weight * excess), weight @ excess**2 / n_rows
        gains = (sums**2 / (squares + 1)).sum(axis=1) - variance * by_chance
        if gains[j := int(gains.argmax())] <= 1e-9:
            break
        own, total = bins[:, j], totals[j] + _PRIOR_ROWS
        values = np.log1p(sums[j] / total)
        # Clipping has flattened these values, and a second step makes up for that.
        left = weight * _excess(sizes / np.exp(values)[own], weight)
        values += np.log1p(np.bincount(own, left, n_bins + 1) / total)
        used = np.flatnonzero(counts[j, :-1])
        medians = (counts[j].cumsum() - counts[j] / 2)[used].astype(int)
        terms.append(Term(j, ordered[medians, j], values[used], float(values[-1])))
        sizes = sizes / _spread(terms[-1:], features)
    return terms


def _gain_of_averaging(out_of_bag: np.ndarray, in_bag: np.ndarray) -> float:
    """Return the error of the bags' mean on new rows, over that of one bag.

    One bag's error is the mean's, e, plus noise of its own. On a row that was learned,
    the mean's error is a share of e. So the ratio is the correlation of the two.
    """
    a, b = (np.sign(one) * _clipped(np.abs(one)) for one in (out_of_bag, in_bag))
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(max(a @ b / lengths, _LARGEST_GAIN)) if lengths else 1.0


@dataclass(frozen=True)
class TargetErrors:
    """What is known of one target's errors. The spread is `scale` times the terms'."""

    terms: list[Term]
    scores: Annotated[np.ndarray, "scores"]
    weights: Annotated[np.ndarray, "scores"]
    scale: float = 0.0
    margin: float = 1.0
    #: Zero until a target is negative.
    floor: float = 0.0

    def ends(self, features: np.ndarray, coverage: float) -> np.ndarray:
        """Return the intervals, of shape (n_rows, 2). The last feature is predicted."""
        n, tail = len(self.scores), (1 - coverage) / 2
        if tail * (n + 1) < 1 - 1e-9:
            return np.tile([self.floor if n else -np.inf, np.inf], (len(features), 1))
        order = self.scores.argsort()
        weights = self.weights[order] / self.weights.mean()
        # A new score is below the i-th of n with probability i / (n + 1).
        levels = (weights.cumsum() - weights / 2 + 0.5) / (n + 1)
        middle, *ends = np.interp([0.5, tail, 1 - tail], levels, self.scores[order])
        scores = middle + self.margin * (np.array(ends) - middle)
        spread = self.scale * _spread(self.terms, features)
        return np.maximum(features[:, -1:] + spread[:, None] * scores, self.floor)

    def after(self, rows: np.ndarray, n_new: int, refit: bool) -> "TargetErrors":
        """Learn the last `n_new` of `rows`: features, prediction, target and weight."""
        terms, margin, gain = self.terms, self.margin, min(n_new / _MEMORY, 1)
        features, (y, weight) = rows[-n_new:, :-2], rows[-n_new:, -2:].T
        if len(self.scores) >= _SHORTEST_STEP:
            low, high = self.ends(features, _STEERED).T
            covered = np.average((low <= y) & (y <= high), weights=weight)
            margin *= np.exp(gain * (_STEERED - covered))
        errors = y - features[:, -1]
        scale = _mean_size(errors / _spread(terms, features), weight)
        # A small change of the scale is mostly chance, and is only followed in part.
        change = np.log(scale) - np.log(self.scale) if scale and self.scale else 0.0
        ignored = _BY_CHANCE / (n_new * change**2 + 1e-9)
        ignored = min(ignored, 1 - max(gain, _LEAST_FOLLOWED))
        if refit:
            sizes = np.abs(rows[:, -2] - rows[:, -3])
            terms = _fit_terms(rows[:, :-2], sizes, rows[:, -1])
        errors = errors / _spread(terms, features)
        # Scores take the new scale, or a burst of errors would widen them for long.
        scale = _mean_size(errors, weight) * float(np.exp(-ignored * change))
        return TargetErrors(
            terms,
            np.r_[self.scores, errors / (scale or 1)][-_N_SCORES:].copy(),
            np.r_[self.weights, weight][-_N_SCORES:].copy(),
            scale,
            float(np.clip(margin, *_MARGINS)),
            self.floor if y.min() >= 0 else -np.inf,
        )


@dataclass(frozen=True)
class Intervals:
    """The errors of each target. It is replaced, and never changed.

    Predictions and targets have shape (n_rows, n_targets), and weights are positive.
    """

    targets: list[TargetErrors]
    #: Since the last full refit: each row's features, predictions, targets and weight.
    rows: list[np.ndarray]
    #: How many of the last `rows` wait for a step.
    n_waiting: int = 0
    #: The number of `rows` at which the terms are fitted anew.
    refit_at: int = _SHORTEST_STEP

    @classmethod
    def start(cls, n_targets: int) -> "Intervals":
        return cls([TargetErrors([], np.empty(0), np.empty(0))] * n_targets, [])

    @classmethod
    def fit(
        cls,
        X: Matrix,
        predicted: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        averaged: np.ndarray | None = None,
    ) -> "Intervals | None":
        """Return the intervals for held-out rows in any order, if there are any.

        If bags are to predict together, `averaged` is their mean for the same rows.
        """
        if not len(y):
            return None
        at = np.random.default_rng(0).permutation(len(y))[:_FIT_ROWS]
        rows = np.column_stack([_features(X[at]), predicted[at], y[at], weight[at]])
        targets = cls.start(y.shape[1])._stepped(rows, len(rows), refit=True)
        if averaged is not None:
            gains = map(_gain_of_averaging, (y - predicted).T, (y - averaged).T)
            targets = [
                replace(t, margin=m) for t, m in zip(targets, gains, strict=True)
            ]
        return cls(targets, [], 0, min(len(rows), _REFIT_ROWS))

    def after(
        self,
        X: Matrix,
        predicted: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        *,
        is_block: bool = False,
    ) -> "Intervals":
        """Return the intervals that have seen the next rows of a stream.

        They learn in steps whose lengths depend only on the rows seen, so chunks cannot
        matter. The rows of a block were all predicted at once, and share a step.
        """
        new = np.column_stack([_features(X), predicted, y, weight])
        while len(new):
            size = max(len(self.targets[0].scores) // 4, _SHORTEST_STEP)
            room = min(size, _LONGEST_STEP) - self.n_waiting
            part, new = (new, new[:0]) if is_block else (new[:room].copy(), new[room:])
            rows, n_new = [*self.rows, part], self.n_waiting + len(part)
            if len(part) < room:
                return Intervals(self.targets, rows, n_new, self.refit_at)
            table = np.concatenate(rows)
            refit = len(table) >= self.refit_at
            self = Intervals(
                self._stepped(table, n_new, refit),
                [table] if len(table) < _REFIT_ROWS else [],
                refit_at=min(2 * len(table), _REFIT_ROWS) if refit else self.refit_at,
            )
        return self

    def _stepped(self, rows: np.ndarray, n_new: int, refit: bool) -> list[TargetErrors]:
        n = len(self.targets)
        width, rows = rows.shape[1] - 2 * n - 1, rows if refit else rows[-n_new:]
        return [
            target.after(rows[:, [*range(width), k, k + n, -1]], n_new, refit)
            for k, target in enumerate(self.targets, width)
        ]

    def compacted(self) -> "Intervals":
        return replace(self, rows=[np.concatenate(self.rows)] if self.rows else [])


def predict_interval(
    intervals: Intervals | None, X: Matrix, predicted: np.ndarray, coverage: float
) -> np.ndarray:
    """Return the ends for each of the `predicted` values, along a new last axis."""
    coverage = check_param("coverage", coverage, Real(0, 1))
    if intervals is None:
        raise ValueError(
            "predict_interval needs errors on rows that the model had not learned, and "
            "this model has none. Fit it so that rows are held out (n_bags above 1, or "
            "a net's early_stopping=True), or give new rows to partial_fit."
        )
    table = predicted.reshape(len(predicted), len(intervals.targets))
    ends = np.empty((*table.shape, 2))
    for rows in row_blocks(len(table), _MOST_FEATURES):
        features = _features(X[rows])
        for k, target in enumerate(intervals.targets):
            ends[rows, k] = target.ends(np.c_[features, table[rows, k]], coverage)
    return ends.reshape(*predicted.shape, 2)


def _features(X: Matrix) -> np.ndarray:
    return to_dense(X) if X.shape[1] <= _MOST_FEATURES else np.empty((X.shape[0], 0))
