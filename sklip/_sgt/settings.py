"""An estimator's checked parameters, and what follows from them."""

import math
import operator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sklip._base.memory import check_memory
from sklip._input.bags import count_bags
from sklip._input.inputs import draw_seed
from sklip._input.intervals import stream_bytes
from sklip._input.tables import Table
from sklip._sgt import losses
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.params import TreeParams, deal_features
from sklip._sgt.forest.records import MAX_BINS, N_OFFSETS, NODE, STATS
from sklip._sgt.losses import BuiltinLoss, Loss, Objective, UserLoss

# Parameters that shape the trees, and so cannot change in the middle of a stream.
_FIXED = (
    "n_estimators",
    "max_features",
    "max_bins",
    "binning",
    "multi_class",
    "random_state",
)

MIN_BLOCK, MAX_BLOCK = 32, 2048
_FEWEST_BINS = 4
_MOST_TREES, _SURELY_FITS = 10**6, 10**8
# A root's records, and its histogram for a feature of 32 bins.
_ROOT_BYTES, _ROOT_FEATURE_BYTES = 160, 48 * 33
#: What a node takes at most, with its statistics and its offsets.
NODE_BYTES = NODE.itemsize + STATS.itemsize + 8 * N_OFFSETS
# For "auto": the members on a stream and in a bag, the most bags, and the memory below
# which a tree is too small to be worth having.
_STREAM_MEMBERS, _BAG_MEMBERS, _MOST_BAGS, _TREE_BYTES = 16, 30, 8, 25_000
_ENSEMBLE = 5  # members from which the defaults are those of an ensemble


@dataclass
class Settings:
    """Plain values, but for a user's loss; None stands for "auto".

    The first six come with the first rows, and so does "auto" for `n_estimators`, the
    members of each bag. `task` is "regression", "labels" (one logistic output a column,
    also for two classes) or "classes"; `n_columns` counts targets, labels or classes.
    """

    task: str
    n_columns: int
    n_features: int
    is_sparse: bool
    seed: int
    n_bags: int
    random_state: int | None  # the parameter, if it is an int
    loss: str | Loss
    quantile: float
    power: float
    multi_class: str
    n_estimators: int
    learning_rate: float | None
    max_features: float | None  # always a share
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
    horizon: int
    #: The parameters that were last found to give these settings.
    _given: dict[str, Any] | None = field(default=None, init=False, compare=False)

    @classmethod
    def start(
        cls, task: str, n_columns: int, X: Table, params: dict[str, Any], is_whole: bool
    ) -> "Settings":
        """Return the settings for the first rows `X`, or for a whole table."""
        (n_rows, width), seed = X.shape, draw_seed(params["random_state"])
        # A member also has tables with a cell for each feature, and for each in use.
        n_bytes = n_columns * _TREE_BYTES + width + 32 * min(width, X.size) * is_whole
        affordable = min(params["max_memory_mb"] * 1e6 / n_bytes, 1e9)
        n_members, n_bags = params["n_estimators"], params["n_bags"] if is_whole else 1
        if n_members is None and not is_whole:
            n_members = max(int(min(affordable, _STREAM_MEMBERS)), 1)
        elif n_members is None:
            # Where memory is short, the bags and their members give way alike.
            share = min(math.sqrt(affordable / (_BAG_MEMBERS * _MOST_BAGS)), 1)
            n_members = math.ceil(share * _BAG_MEMBERS)
            n_bags = n_bags or count_bags(round(share * _MOST_BAGS), n_rows)
        given = task, n_columns, width, not isinstance(X, np.ndarray), seed, n_bags or 1
        self = cls(*given, **_fields_of(params, width, n_members))
        self.check_size()
        return self

    @property
    def n_members(self) -> int:
        """The trees of each output, in all bags together."""
        return self.n_estimators * self.n_bags

    def of_bag(self, number: int) -> "Settings":
        """Return the settings of one bag. Its mistakes average out, so it is bolder."""
        own = replace(self, n_bags=1, seed=self.seed + number)
        if self.n_bags == 1 or self.n_estimators < _ENSEMBLE:
            return own
        is_real = self.task == "regression"
        cost = 1.0 if is_real else 0.01
        return replace(
            own,
            max_features=self._feature_share,
            learning_rate=self.learning_rate
            or self.n_estimators**-0.6 * (1 + is_real / 2),
            delta=self.delta or (0.05 if is_real else 0.01),
            split_cost=cost if self.split_cost is None else self.split_cost,
        )

    def check_size(self) -> None:
        """Refuse more trees than the memory can hold even before they grow."""
        n_trees = self.n_members * self.n_outputs
        what = f"{n_trees:,} trees, n_estimators for each bag and class or target,"
        advice = "Lower n_estimators, or learn fewer classes or targets."
        if n_trees > _MOST_TREES:
            raise ValueError(
                f"{what} are more than the limit of {_MOST_TREES:,}. {advice}"
            )
        n_bytes = n_trees * _ROOT_BYTES + self.n_members * self.n_features // 8
        if n_trees > 1 and n_bytes > 1e6 * self.max_memory_mb:
            raise MemoryError(
                f"{what} need {n_bytes / 1e6:.3g} MB before they grow, which is more "
                f"than max_memory_mb. Raise it, or lower n_estimators."
            )
        # Dealing out the features takes tables with a cell for each member and feature.
        n_bytes += self.n_members * self.n_features * (2 if self.is_sparse else 32)
        if self.max_memory_mb > _SURELY_FITS / 1e6:
            roots = n_trees * self._feature_share * self._width * _ROOT_FEATURE_BYTES
            n_bytes += int(min(roots, 1e6 * self.max_memory_mb))
        if n_bytes > _SURELY_FITS:
            check_memory(n_bytes, what, advice)

    def updated(self, params: dict[str, Any]) -> "Settings":
        """Return these settings with other parameters, if a stream can take them."""
        given = self._given
        if params is given or (
            given and all(map(operator.is_, params.values(), given.values()))
        ):
            return self  # Comparing the settings would take as long as a row.
        new = replace(self, **_fields_of(params, self.n_features, self.n_estimators))
        changed = [name for name in _FIXED if getattr(self, name) != getattr(new, name)]
        if self.loss != new.loss and str in (type(self.loss), type(new.loss)):
            changed.append("loss")
        if changed:
            raise ValueError(
                f"{' and '.join(changed)} cannot change in the middle of a stream. "
                "Call fit, or clone the estimator, to start again."
            )
        new._given = params
        return new

    def widened(self, width: int, params: dict[str, Any]) -> "Settings":
        """Return these settings for `width` features."""
        self.updated(params)  # It refuses a new `max_features`, which may be a count.
        share = _fields_of(params, width, self.n_estimators)["max_features"]
        return replace(self, n_features=width, max_features=share)

    @cached_property
    def objective(self) -> Objective:
        if not isinstance(self.loss, str):
            return UserLoss(self.loss, self.task == "regression")
        if self.task == "regression":
            given = {"quantile": self.quantile, "tweedie": self.power}
            shape = (losses.POWERS | given).get(self.loss, 0.5)
            return BuiltinLoss(losses.KINDS[self.loss], shape)
        if self.n_outputs < self.n_columns:
            return BuiltinLoss(losses.REFERENCE)
        return BuiltinLoss(losses.LOGISTIC if self.task == "labels" else losses.SOFTMAX)

    @cached_property
    def n_outputs(self) -> int:
        has_reference = self.task == "classes" and self.multi_class == "reference"
        return self.n_columns - has_reference

    @cached_property
    def has_log_link(self) -> bool:
        return isinstance(self.objective, BuiltinLoss) and self.objective.has_log_link

    @property
    def n_groups(self) -> int:
        """The number of sets of outputs that share a link, as classes do."""
        return 1 if self.task == "classes" else self.n_outputs

    @property
    def n_classes(self) -> int:
        """The number of classes; 0 for label sets and for values."""
        is_binary = self.task == "labels" and self.n_columns == 1
        return 2 if is_binary else self.n_columns * (self.task == "classes")

    @property
    def clips_targets(self) -> bool:
        """Whether outlying targets are clipped. A user's loss gets them as they are."""
        return self.task == "regression" and isinstance(self.loss, str)

    @property
    def has_offsets(self) -> bool:
        return self.drift and self.loss in ("log_loss", "squared_error")

    @property
    def _width(self) -> int:
        """The values in a row; for a sparse one, a guess."""
        return min(self.n_features, 256) if self.is_sparse else self.n_features

    @cached_property
    def _row_bytes(self) -> int:
        """The working memory of a row in a block: copies, leaves and derivatives."""
        return 21 * self._width + self.n_outputs * (4 * self.n_members + 56)

    @cached_property
    def largest_block(self) -> int:
        """The length at which blocks stop growing; they get a fifth of the memory."""
        affordable = 0.2e6 * self.max_memory_mb / self._row_bytes
        return int(max(min(affordable, MAX_BLOCK), MIN_BLOCK))

    @property
    def _sample_bytes(self) -> int:
        return (12 if self.is_sparse else 8) * self._width + 16 * self.n_columns

    @property
    def largest_replay(self) -> int:
        """The most rows that wait for a replay after bags: a tenth of the memory."""
        affordable = 0.1e6 * self.max_memory_mb / self._sample_bytes
        return int(min(affordable, 4 * self.largest_block)) * (self.n_bags > 1)

    @cached_property
    def tree_bytes(self) -> float:
        """The memory that blocks, a replay and intervals leave to the trees."""
        limit, taken = 1e6 * self.max_memory_mb, self.largest_block * self._row_bytes
        taken += self.largest_replay * self._sample_bytes
        if self.task == "regression":
            taken += stream_bytes(self.n_features, self.n_outputs)
        return max(0.98 * limit - taken, limit / 2)

    def block_size(self, n_rows_seen: int) -> int:
        """Return the length of the next block. Trees change only between blocks.

        It depends on nothing but the rows seen, so the model is the same however the
        stream is cut into chunks.
        """
        return min(max(n_rows_seen // 16, MIN_BLOCK), self.largest_block)

    def bins(self, X: Table, categorical: list[int], *, repeated: bool = False) -> Bins:
        """Return bins for a stream's first rows, or for `repeated` ones."""
        size = 64 if repeated or self.task == "regression" else 32
        size = self.max_bins or (128 if self.n_bags > 1 else size)
        cut = partial(Bins.fit, X, categorical, uniform=self.binning == "uniform")
        bins = cut(size)
        size = self.max_bins or self._affordable_bins(bins)
        return bins if size == bins.max_bins else cut(size)

    def _affordable_bins(self, bins: Bins) -> int:
        """Halve the bins of very wide data until every root can have a histogram."""
        n_histograms = self.n_outputs * max(self.n_estimators, 4)
        cell_bytes = 48 * n_histograms * self._feature_share

        def needed(size: int) -> float:
            limit = np.where(bins.is_categorical, MAX_BINS, size)
            return cell_bytes * float((np.minimum(bins.n_bins, limit) + 1).sum())

        # Where most features have few values anyway, coarser bins would save little.
        size, enough = bins.max_bins, max(self.tree_bytes, 1.25 * needed(_FEWEST_BINS))
        while needed(size) > enough:
            size //= 2
        return size

    def tree_params(self, n_forests: int = 1, *, repeated: bool = False) -> TreeParams:
        """Return how each of `n_forests` grows, on a stream or on `repeated` rows.

        An ensemble averages out its members' mistakes, so each may split more readily.
        """
        is_ensemble = self.n_estimators >= _ENSEMBLE
        is_random = self.splitter == "random" or (
            self.splitter == "auto" and is_ensemble
        )
        delta, cost = 0.01, 1.0
        if is_ensemble:
            delta, cost = (0.01, 0.25) if repeated else (0.1, 0.6)
        return TreeParams(
            delta=self.delta or delta,
            grace_period=self.grace_period,
            l2=self.l2_regularization,
            split_cost=cost if self.split_cost is None else self.split_cost,
            relative_cost=self.task == "regression",
            category_cost=0.7,  # more than sorting noise gains with one row a category
            multiway=self.categorical_split == "multiway",
            learning_rate=(self.learning_rate or self.n_estimators**-0.6) / self.n_bags,
            min_gradient=self.min_gradient,
            scan_share=0.5 if is_random else TreeParams.scan_share,
            n_thresholds=3 if is_random else TreeParams.n_thresholds,
            max_depth=min(self.max_depth or TreeParams.max_depth, TreeParams.max_depth),
            max_bytes=self.tree_bytes / n_forests,
        )

    @property
    def _feature_share(self) -> float:
        """The share of the features that each member uses."""
        n, wide = self.n_estimators, 30 if self.n_bags == 1 else 18
        narrowing = min(1.0, math.sqrt(wide / self.n_features))
        return self.max_features or max(n**-0.15 * narrowing, min(1.0, 2 / n))

    def subsets(self) -> np.ndarray:
        """Return each member's features."""
        size = max(1, math.ceil(self._feature_share * self.n_features - 1e-9))
        rng = np.random.default_rng(self.seed)
        return deal_features(self.n_members, self.n_features, size, rng)


_PARAMETERS = [one.name for one in fields(Settings) if one.init][6:]
# For the parameters that only the regressor or only the classifier has.
_UNUSED = {
    "quantile": 0.5,
    "power": 1.5,
    "multi_class": "symmetric",
    "min_gradient": 0.0,
}


def _fields_of(
    params: dict[str, Any], n_features: int, n_members: int
) -> dict[str, Any]:
    found = _UNUSED | {name: params[name] for name in _PARAMETERS if name in params}
    found["n_estimators"] = found["n_estimators"] or n_members
    if isinstance(count := found["max_features"], int):
        found["max_features"] = min(count, n_features) / n_features
    if not isinstance(found["random_state"], int):
        found["random_state"] = None
    return found
