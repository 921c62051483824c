"""Prediction intervals, from a regressor's errors on rows that it had not learned.

Each error is divided by a spread that is fitted to the row, which gives its score. An
interval is the prediction plus the spread times two quantiles of the recent scores, as
in normalised conformal prediction (Papadopoulos et al., 2008). On a stream, a margin
grows while too many rows are missed, and shrinks while too few are (Gibbs and Candès,
2021).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from sklip._base.arrays import Matrix, row_blocks, stack_rows, to_dense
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

#: The features of some rows, and last the predictions for one target.
Columns = list[np.ndarray]


class Term(NamedTuple):
    """A piecewise-linear function of one column. The log spread is a sum of these."""

    column: int
    knots: Annotated[np.ndarray, "knots"]
    values: Annotated[np.ndarray, "knots"]
    if_missing: float

    def at(self, columns: Columns) -> np.ndarray:
        x = columns[self.column]
        values = np.interp(x, self.knots, self.values)
        return np.where(np.isfinite(x), values, self.if_missing)


def _spread(terms: list[Term], columns: Columns) -> np.ndarray:
    return np.exp(sum((term.at(columns) for term in terms), np.zeros(len(columns[0]))))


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


def _binned(x: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the quantile bin of each value, or `n_bins` for a missing one."""
    known = np.sort(x[is_known := np.isfinite(x)])
    # Bins are narrower at the ends. Counting the edges from both sides keeps a common
    # value apart from its neighbours.
    shares = np.sin(np.arange(1, n_bins)[:, None] * np.pi / 2 / n_bins) ** 2
    edges = known[(shares * len(known)).astype(int)] if len(known) else shares
    n_below = np.vstack([x > edges, x >= edges]).sum(axis=0, dtype=np.uint8)
    return np.where(is_known, n_below // 2, n_bins)


def _fit_terms(columns: Columns, sizes: np.ndarray, weight: np.ndarray) -> list[Term]:
    """Fit the errors' `sizes` by one column after another, while that is significant.

    So few values are fitted that the scores of these same rows are all but honest.
    """
    n_bins = min(2 + len(sizes) // _ROWS_PER_BIN, _MOST_BINS)
    bins, weight = [_binned(x.copy(), n_bins) for x in columns], weight / weight.mean()

    def by_bin(values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(one, values, n_bins + 1) for one in bins])

    squares = by_bin(weight**2)
    # The chi-square that the best of so many idle columns seldom reaches.
    freedom, odds = (squares > 0).sum(axis=1) - 1, np.log(3 * len(columns))
    by_chance = freedom + 2 * np.sqrt(freedom * odds) + odds
    terms: list[Term] = []
    while len(terms) < _MOST_TERMS:
        excess = _excess(sizes, weight)
        sums, variance = by_bin(weight * excess), weight @ excess**2 / len(sizes)
        gains = (sums**2 / (squares + 1)).sum(axis=1) - variance * by_chance
        if gains[j := int(gains.argmax())] <= 1e-9:
            break
        totals = np.bincount(bins[j], weight, n_bins + 1) + _PRIOR_ROWS
        values = np.log1p(sums[j] / totals)
        # Clipping has flattened these values, and a second step makes up for that.
        left = weight * _excess(sizes / np.exp(values)[bins[j]], weight)
        values += np.log1p(np.bincount(bins[j], left, n_bins + 1) / totals)
        counts = np.bincount(bins[j], minlength=n_bins)[:n_bins]
        used, known = np.flatnonzero(counts), np.sort(columns[j][bins[j] < n_bins])
        medians = known[(counts.cumsum() - counts / 2)[used].astype(int)]
        terms.append(Term(j, medians, values[used], float(values[-1])))
        sizes = sizes / _spread(terms[-1:], columns)
    return terms


def _gain_of_averaging(out_of_bag: np.ndarray, in_bag: np.ndarray) -> float:
    """Return the error of the bags' mean on new rows, over that of one bag.

    One bag's error is the mean's, e, plus noise of its own. On a row that was learned,
    the mean's error is a share of e. So the ratio is the correlation of the two.
    """
    errors = map(np.nan_to_num, (out_of_bag, in_bag))
    a, b = (np.sign(one) * _clipped(np.abs(one)) for one in errors)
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

    @cached_property
    def _quantiles(self) -> tuple[np.ndarray, np.ndarray]:
        """The level of each score, and the scores, in order."""
        order = self.scores.argsort()
        weights = self.weights[order] / self.weights.mean()
        # A new score is below the i-th of n with probability i / (n + 1).
        levels = (weights.cumsum() - weights / 2 + 0.5) / (len(order) + 1)
        return levels, self.scores[order]

    def ends(self, columns: Columns, coverage: float) -> np.ndarray:
        """Return the intervals, of shape (n_rows, 2)."""
        n, tail = len(self.scores), (1 - coverage) / 2
        if tail * (n + 1) < 1 - 1e-9:
            return np.tile([self.floor if n else -np.inf, np.inf], (len(columns[0]), 1))
        middle, *ends = np.interp([0.5, tail, 1 - tail], *self._quantiles)
        scores = middle + self.margin * (np.array(ends) - middle)
        spread = self.scale * _spread(self.terms, columns)
        return np.maximum(columns[-1][:, None] + np.outer(spread, scores), self.floor)

    def after(
        self, columns: Columns, y: np.ndarray, weight: np.ndarray, n: int, refit: bool
    ) -> "TargetErrors":
        """Learn the last `n` of some rows. All of them serve to `refit` the terms."""
        if not (known := ~np.isnan(y)).all():
            columns, y, weight = [x[known] for x in columns], y[known], weight[known]
            if not (n := int(known[-n:].sum())):
                return self
        terms, margin, gain = self.terms, self.margin, min(n / _MEMORY, 1)
        if refit:
            terms = _fit_terms(columns, np.abs(y - columns[-1]), weight)
        columns, y, weight = [x[-n:] for x in columns], y[-n:], weight[-n:]
        if len(self.scores) >= _SHORTEST_STEP:
            low, high = self.ends(columns, _STEERED).T
            covered = np.average((low <= y) & (y <= high), weights=weight)
            margin *= np.exp(gain * (_STEERED - covered))
        errors = y - columns[-1]
        scale = _mean_size(errors / _spread(self.terms, columns), weight)
        # A small change of the scale is mostly chance, and is only followed in part.
        change = np.log(scale) - np.log(self.scale) if scale and self.scale else 0.0
        ignored = _BY_CHANCE / (n * change**2 + 1e-9)
        ignored = min(ignored, 1 - max(gain, _LEAST_FOLLOWED))
        errors = errors / _spread(terms, columns)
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

    Predictions and targets have shape (n_rows, n_targets). A target is NaN where it is
    unknown, and the others of a row share one positive weight.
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
        rows = _joined(X[at], predicted[at], y[at], weight[at])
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
        new = _joined(X, predicted, y, weight)
        while len(new):
            size = max(*(len(t.scores) // 4 for t in self.targets), _SHORTEST_STEP)
            room = min(size, _LONGEST_STEP) - self.n_waiting
            part, new = (new, new[:0]) if is_block else (new[:room].copy(), new[room:])
            rows, n_new = [*self.rows, part], self.n_waiting + len(part)
            if len(part) < room:
                return Intervals(self.targets, rows, n_new, self.refit_at)
            table = stack_rows(rows)
            refit = len(table) >= self.refit_at
            self = Intervals(
                self._stepped(table, n_new, refit),
                [table] if len(table) < _REFIT_ROWS else [],
                refit_at=min(2 * len(table), _REFIT_ROWS) if refit else self.refit_at,
            )
        return self

    def widened(self, n_before: int, n_features: int) -> "Intervals":
        """Return these intervals for more features, which were missing so far."""
        old, new = (n * (n <= _MOST_FEATURES) for n in (n_before, n_features))
        places = {j: j for j in range(min(old, new))} | {old: new}
        targets = []
        for one in self.targets:
            kept = [term for term in one.terms if term.column in places]
            terms = [term._replace(column=places[term.column]) for term in kept]
            targets.append(replace(one, terms=terms))
        rows = [
            np.insert(one, [old] * (new - old), np.nan, axis=1) if new else one[:, old:]
            for one in self.rows
        ]
        return replace(self, targets=targets, rows=rows)

    def _stepped(self, rows: np.ndarray, n_new: int, refit: bool) -> list[TargetErrors]:
        n, columns = len(self.targets), list(rows.T)
        features, predicted = columns[: -2 * n - 1], columns[-2 * n - 1 : -n - 1]
        each = zip(self.targets, predicted, columns[-n - 1 : -1], strict=True)
        return [
            target.after([*features, own], y, columns[-1], n_new, refit)
            for target, own, y in each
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
            ends[rows, k] = target.ends([*features.T, table[rows, k]], coverage)
    return ends.reshape(*predicted.shape, 2)


def stream_bytes(n_features: int, n_targets: int) -> int:
    """Return about the most memory that the intervals of a stream take."""
    width = n_features * (n_features <= _MOST_FEATURES) + 2 * n_targets + 1
    return 32 * (_REFIT_ROWS * width + _N_SCORES * n_targets)


def _joined(X: Matrix, predicted: Matrix, y: Matrix, weight: np.ndarray) -> np.ndarray:
    by_row = weight.reshape(len(weight), -1).max(axis=1)
    return np.column_stack([_features(X), predicted, y, by_row])


def _features(X: Matrix) -> np.ndarray:
    return to_dense(X) if X.shape[1] <= _MOST_FEATURES else np.empty((X.shape[0], 0))
