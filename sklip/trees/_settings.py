"""An estimator's checked parameters, and what follows from them."""

import math
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from sklip._common.params import (
    check_bool,
    check_int,
    check_option,
    check_real,
    invalid_parameter,
)
from sklip._common.tables import Table
from sklip._forest import MAX_BINS, Bins, TreeParams, deal_features
from sklip.trees import _losses
from sklip.trees._losses import Loss, Objective
from sklip.trees._tracking import IDENTITY, REFERENCE, SOFTMAX, Tracker

REGRESSION_LOSSES = ("squared_error", "absolute_error", "huber", "quantile", "poisson")
#: Parameters that shape the trees, and so cannot change in the middle of a stream.
FIXED = ("n_estimators", "max_features", "max_bins", "binning", "multi_class")

_FEWEST_BINS = 4
_CROWD = 5  # members from which the defaults are those of an ensemble


@dataclass(frozen=True)
class Settings:
    """Plain values, but for a user's loss; None stands for "auto".

    `task` is "regression", "labels" (one logistic output a column, also for two
    classes) or "classes"; `n_columns` counts the targets, labels or classes.
    """

    MIN_BLOCK: ClassVar[int] = 32
    MAX_BLOCK: ClassVar[int] = 2048

    task: str
    n_columns: int
    loss: str | Loss
    quantile: float
    multi_class: str
    n_estimators: int
    learning_rate: float | None
    max_features: float | None
    splitter: str
    grace_period: int
    delta: float | None
    l2_regularization: float
    split_cost: float | None
    min_gradient: float
    max_bins: int | None
    binning: str
    categorical_split: str
    max_depth: int | None
    max_memory_mb: float
    drift: bool

    @classmethod
    def check(cls, params: dict[str, Any], task: str, n_columns: int) -> "Settings":
        """Return the settings for an estimator's parameters, or raise."""

        def real(name: str, high: float, closed: Any, none: Any = ()) -> Any:
            value = params[name]
            if isinstance(value, str | None) and value in none:
                return None
            return check_real(name, value, 0, high, closed=closed)

        def option(name: str, *options: str) -> str:
            return check_option(name, params.get(name, options[0]), options)

        regression, depth = task == "regression", params["max_depth"]
        n_bins = params["max_bins"]
        is_auto = isinstance(n_bins, str) and n_bins == "auto"
        return cls(
            task=task,
            n_columns=n_columns,
            loss=_check_loss(params["loss"], regression),
            quantile=real("quantile", 1, "neither") if regression else 0.5,
            multi_class=option("multi_class", "symmetric", "reference"),
            n_estimators=check_int("n_estimators", params["n_estimators"], 1),
            learning_rate=real("learning_rate", math.inf, "neither", ["auto"]),
            max_features=real("max_features", 1, "right", ["auto"]),
            splitter=option("splitter", "auto", "best", "random"),
            grace_period=check_int("grace_period", params["grace_period"], 1, 2**62),
            delta=real("delta", 1, "neither", ["auto"]),
            l2_regularization=real("l2_regularization", math.inf, "left"),
            split_cost=real("split_cost", math.inf, "left", ["auto"]),
            min_gradient=0.0 if regression else real("min_gradient", 1, "left"),
            max_bins=None if is_auto else check_int("max_bins", n_bins, 2, MAX_BINS),
            binning=option("binning", "quantile", "uniform"),
            categorical_split=option("categorical_split", "subset", "multiway"),
            max_depth=None if depth is None else check_int("max_depth", depth, 1),
            max_memory_mb=real("max_memory_mb", math.inf, "right", [None]) or math.inf,
            drift=check_bool("drift", params["drift"]),
        )

    @cached_property
    def objective(self) -> Objective:
        n, reference = self.n_columns, self.multi_class == "reference"
        if not isinstance(self.loss, str):
            n -= self.task == "classes" and reference
            return _losses.UserLoss(n, self.loss, find_start=self.task == "regression")
        if self.task == "classes":
            return _losses.Softmax(n, reference=reference)
        if self.loss in ("quantile", "absolute_error"):
            return _losses.Quantile(
                n, self.quantile if self.loss == "quantile" else 0.5
            )
        others: dict[str, type[Objective]] = {
            "log_loss": _losses.Logistic,
            "squared_error": _losses.Squared,
            "huber": _losses.Huber,
            "poisson": _losses.Poisson,
        }
        return others[self.loss](n)

    def state(self) -> dict[str, Any]:
        """Return the arguments that make these settings."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def tracker(self) -> Tracker | None:
        """Return fresh offsets for drift, if the loss is one that they can follow."""
        n = self.objective.n_outputs
        if not self.drift or self.loss not in ("log_loss", "squared_error"):
            return None
        if self.task == "classes":
            return Tracker(n, n, SOFTMAX if n == self.n_columns else REFERENCE)
        return Tracker(n, 1, IDENTITY if self.task == "regression" else REFERENCE)

    def _row_bytes(self, X: Table) -> int:
        """Return the working memory of a row in a block: copies, leaves and losses."""
        width = X.shape[1] if isinstance(X, np.ndarray) else min(X.shape[1], 256)
        return 21 * width + self.objective.n_outputs * (4 * self.n_estimators + 56)

    def largest_block(self, X: Table) -> int:
        """Return the length at which blocks of rows like `X` stop growing."""
        affordable = 0.2e6 * self.max_memory_mb / self._row_bytes(X)
        return int(max(min(affordable, self.MAX_BLOCK), self.MIN_BLOCK))

    def tree_bytes(self, X: Table) -> float:
        """Return the memory that blocks of rows like `X` leave to the trees."""
        limit = 1e6 * self.max_memory_mb
        return max(0.98 * limit - self.largest_block(X) * self._row_bytes(X), limit / 2)

    def bins(self, X: Table, categorical: list[int], *, repeated: bool = False) -> Bins:
        """Return bins for a stream's first rows, or for `repeated` ones."""
        size = self.max_bins or (64 if repeated or self.task == "regression" else 32)
        cut = partial(Bins.fit, X, categorical, uniform=self.binning == "uniform")
        bins = cut(size)
        if self.max_bins is not None:
            return bins
        size = self._affordable_bins(bins, self.tree_bytes(X))
        return bins if size == bins.max_bins else cut(size)

    def _affordable_bins(self, bins: Bins, max_bytes: float) -> int:
        """Halve the bins of very wide data until every root can have a histogram."""
        n_histograms = self.objective.n_outputs * max(self.n_estimators, 4)
        cell_bytes = 48 * n_histograms * self._share(bins.n_features)

        def needed(size: int) -> float:
            limit = np.where(bins.is_categorical, MAX_BINS, size)
            return cell_bytes * float((np.minimum(bins.n_bins, limit) + 1).sum())

        # Where most features have few values anyway, coarser bins would save little.
        size, enough = bins.max_bins, max(max_bytes, 1.25 * needed(_FEWEST_BINS))
        while needed(size) > enough:
            size //= 2
        return size

    def tree_params(self, max_bytes: float, *, repeated: bool = False) -> TreeParams:
        """Return how trees grow, on a stream or on `repeated` rows.

        A crowd averages out its members' mistakes, so each may split more readily.
        """
        is_crowd = self.n_estimators >= _CROWD
        is_random = self.splitter == "random" or (self.splitter == "auto" and is_crowd)
        delta, cost = 0.01, 1.0
        if is_crowd:
            delta, cost = (0.01, 0.25) if repeated else (0.1, 0.6)
        return TreeParams(
            delta=self.delta or delta,
            grace_period=self.grace_period,
            l2=self.l2_regularization,
            split_cost=cost if self.split_cost is None else self.split_cost,
            relative_cost=self.task == "regression",
            category_cost=0.7,  # more than sorting noise gains with one row a category
            multiway=self.categorical_split == "multiway",
            learning_rate=self.learning_rate or self.n_estimators**-0.6,
            min_gradient=self.min_gradient,
            scan_share=0.5 if is_random else TreeParams.scan_share,
            n_thresholds=3 if is_random else TreeParams.n_thresholds,
            max_depth=min(self.max_depth or TreeParams.max_depth, TreeParams.max_depth),
            max_bytes=max_bytes,
        )

    def _share(self, n_features: int) -> float:
        """Return the share of the features that each member uses."""
        n, narrowing = self.n_estimators, min(1.0, math.sqrt(30 / n_features))
        return self.max_features or max(n**-0.15 * narrowing, min(1.0, 2 / n))

    def subsets(self, n_features: int, seed: int) -> np.ndarray:
        """Return each member's features, dealt evenly so that all get used."""
        size = max(1, math.ceil(self._share(n_features) * n_features - 1e-9))
        rng = np.random.default_rng(seed)
        return deal_features(self.n_estimators, n_features, size, rng)


def _check_loss(loss: object, regression: bool) -> str | Loss:
    names = REGRESSION_LOSSES if regression else ("log_loss",)
    if isinstance(loss, str) and loss in names:
        return loss
    if isinstance(loss, Loss) and not isinstance(loss, type):
        return loss
    expected = (
        f"{', '.join(map(repr, names))} or an object with the methods gradient(y, raw) "
        "and hessian(y, raw)"
    )
    raise invalid_parameter("loss", expected, loss)
