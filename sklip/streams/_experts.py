"""The experts beside the trees, and the window of recent rows that they share.

Scaling, the choice of columns and the metric are refreshed after 1, 2, 4, ... rows and
then at a fixed period. That depends on nothing but the rows learned, so chunks cannot
matter.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np

from sklip._base.plain import damaged
from sklip._input.tables import Table
from sklip._sgt.losses import BuiltinLoss
from sklip.streams._additive import Additive
from sklip.streams._filters import PROCESS_NOISE, Filters
from sklip.streams._gate import Gate
from sklip.streams._neighbors import Neighbors
from sklip.streams._scaling import Scaling, carry_over, choose_columns
from sklip.streams._targets import Targets, target_scale

PERIOD = 512
#: The name and the kind of each expert, in the order of their outputs.
KINDS = {
    "trees": "trees",
    "trees, next row": "trees",
    "mean": "mean",
    "linear, all rows": "linear models",
    "linear, slow": "linear models",
    "linear, medium": "linear models",
    "linear, fast": "linear models",
    "neighbours, last 50": "neighbours",
    "neighbours, last 400": "neighbours",
    "neighbours, window": "neighbours",
}
TREES, _ADDITIVE, _FILTERS = slice(2), slice(2, 4), slice(4, 7)
_MEAN, _LINEAR, _NEIGHBORS = 2, slice(3, 7), slice(7, 10)
#: The expert that is the first to forget.
QUICKEST = 7
#: The experts that miss a table's totals: the mean those of its groups, and the others
#: by the luck of the last rows.
BIASED = [1, 2, 5, 6, 7, 8]
_LARGEST_RATE = 100.0  # times the mean count, for a linear model under a log link


def _room(n_rows: int) -> int:
    """Return the rows until the next refresh."""
    period = min(1 << n_rows.bit_length(), PERIOD)
    return period - n_rows % period


@dataclass
class Experts:
    """`recent` holds the tracked columns of the neighbours' rows, not yet scaled."""

    window: int
    n_rows: int
    scale: np.ndarray
    recent: np.ndarray
    scaling: Scaling
    filters: Filters
    additive: Additive
    neighbors: Neighbors
    gate: Gate

    @classmethod
    def start(
        cls, window: int, n_features: int, n_outputs: int, n_weights: int
    ) -> "Experts":
        """Return experts that have seen nothing, with room for one row."""
        nothing = np.zeros(n_features)
        columns = choose_columns(nothing, np.arange(0))
        recent = np.full((1, len(columns)), np.nan)
        scaling = Scaling.fit(columns, recent, [])
        none = Targets.all(np.zeros((0, n_outputs)), np.zeros((0, n_weights)))
        return cls(
            window,
            0,
            np.ones(n_outputs),
            recent,
            scaling,
            Filters.start(scaling, recent, n_outputs),
            Additive.start(n_features, n_outputs),
            Neighbors.start(scaling, recent[:0], none, 1, nothing[columns], nothing),
            Gate.start(len(columns)),
        )

    @property
    def room(self) -> int:
        """The rows that may be learned before `refreshed` is due."""
        return len(self.neighbors.y) - self.neighbors.size

    def respond(
        self,
        X: Table,
        categorical: list[int],
        targets: Targets,
        loss: BuiltinLoss,
        out: np.ndarray,
        drifts: bool = True,
    ) -> np.ndarray:
        """Write each expert's raw outputs for a row to `out`, and then learn the row.

        Return the gate's log-odds that each row follows the last one learned. Unless
        the stream `drifts`, the filters forget nothing.
        """
        scaling, size = self.scaling, self.neighbors.size
        Z, queries = scaling.scale(rows := scaling.take(X))
        if n_learned := len(targets.y):
            self.recent[size : size + n_learned] = targets.learned(rows)
            self.n_rows += n_learned
            if categorical:
                self.additive = self.additive.with_categories()
        task = targets, loss, self.scale
        self.additive.respond(X, Z, scaling, categorical, *task, out[_ADDITIVE])
        self.filters.respond(Z, *task, out[_FILTERS], drifts)
        out[_NEIGHBORS] = out[_MEAN]
        self.neighbors.respond(queries, scaling, self.window, *task, out[_NEIGHBORS])
        if loss.has_log_link:
            # An unusual row must not be carried into the exponent.
            out[_LINEAR] = np.minimum(out[_LINEAR], np.log(_LARGEST_RATE * self.scale))
        kinds = scaling.is_categorical, targets.is_learned
        return self.gate.respond(self.neighbors.points, size, queries, *kinds)

    def refreshed(
        self, importances: np.ndarray, categorical: list[int], loss: BuiltinLoss
    ) -> "Experts":
        """Return these experts fitted to the window as it is now, with new room."""
        neighbors, old = self.neighbors, self.scaling.columns
        relevance = importances
        if len(importances) > len(old):
            relevance = importances + self.additive.relevance(len(importances))
        columns = choose_columns(relevance, old)
        kept = slice(max(neighbors.size - self.window, 0), neighbors.size)
        recent = carry_over(self.recent[kept], old, columns, np.nan)
        targets = Targets.all(neighbors.y[kept], neighbors.weight[kept])
        scaling = Scaling.fit(columns, recent, categorical)
        (Z, points), scale = scaling.scale(recent), target_scale(loss, targets.y)
        filters = Filters.start(scaling, Z, len(scale))
        if len(Z) < self.n_rows or self.n_rows > PERIOD:
            filters = filters.resumed(self.filters)
        else:  # The scaling has moved a lot, and it costs little to start again.
            filters.learn_afresh(Z, targets, loss, scale)
        log_weights = neighbors.learned_log_weights(old, columns)
        room = _room(self.n_rows)
        return replace(
            self,
            scale=scale,
            recent=np.concatenate([recent, np.zeros((room, len(columns)))]),
            scaling=scaling,
            filters=filters,
            neighbors=Neighbors.start(
                scaling, points, targets, room, log_weights, importances
            ),
            gate=self.gate.for_columns(old, columns),
        )

    def frozen(self) -> "Experts":
        """Return a copy that goes on predicting as these experts do now."""
        # Rows are only ever appended to the neighbours' arrays, so those are shared.
        return replace(
            self,
            recent=self.recent[:0].copy(),
            filters=copy.deepcopy(self.filters),
            additive=copy.deepcopy(self.additive),
            neighbors=replace(self.neighbors),
            gate=copy.deepcopy(self.gate),
        )

    def with_classes(self, moved: np.ndarray, n_classes: int) -> "Experts":
        """Return these experts for more classes or labels; the old have `moved`."""
        are_labels = self.neighbors.weight.shape[1] > 1
        return replace(
            self,
            scale=np.ones(n_classes),
            filters=self.filters.with_classes(moved, n_classes),
            additive=self.additive.with_classes(moved, n_classes, are_labels),
            neighbors=self.neighbors.with_classes(moved, n_classes),
        )

    def check_loaded(self) -> None:
        """Refuse parts that disagree on the numbers of outputs, columns or terms."""
        additive, neighbors = self.additive, self.neighbors
        n_outputs, width = len(self.scale), len(self.scaling.columns)
        n_terms = 1 + 2 * len(additive.moments) + len(additive.keys)
        if not (
            additive.coef.shape == (n_terms, n_outputs)
            and len(additive.totals) == additive.moments.shape[1] == 3
            and self.filters.coef.shape[:2] == (len(PROCESS_NOISE), n_outputs)
            and self.gate.coef.shape == neighbors.evidence.shape == (2, width)
            and self.recent.shape[1] == len(neighbors.points) == width
            and neighbors.y.shape[1] == n_outputs
            and neighbors.weight.shape[1] in (1, n_outputs)
            and self.room > 0
        ):
            raise damaged("Experts", "its parts do not agree")
