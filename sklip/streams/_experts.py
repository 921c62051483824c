"""The experts beside the trees, and the window of recent rows that they share.

Scaling, the choice of columns and the metric are refreshed after 1, 2, 4, ... rows and
then at a fixed period. That depends on nothing but the rows learned, so chunks cannot
matter.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np

from sklip._base.saving import State, check_axes, damaged, load_fields, save_fields
from sklip._input.tables import Table
from sklip.streams import _additive, _features, _filters, _gate, _neighbors
from sklip.streams._additive import Additive
from sklip.streams._features import Features, carry_over, choose_columns
from sklip.streams._filters import Filters
from sklip.streams._gate import Gate
from sklip.streams._losses import POISSON, Loss, Targets, target_scale
from sklip.streams._neighbors import Neighbors, as_points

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
_LINEAR, _NEIGHBORS = slice(3, 7), slice(7, 10)
_LARGEST_RATE = 100.0  # times the mean count, for a linear model under a log link
_PARTS = {
    "features": (Features, _features.AXES),
    "filters": (Filters, _filters.AXES),
    "additive": (Additive, _additive.AXES),
    "neighbors": (Neighbors, _neighbors.AXES),
    "gate": (Gate, _gate.AXES),
}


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
    features: Features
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
        features = Features.fit(columns, recent, [])
        none = Targets.all(np.zeros((0, n_outputs)), np.zeros((0, n_weights)))
        return cls(
            window,
            0,
            np.ones(n_outputs),
            recent,
            features,
            Filters.start(features, recent, n_outputs),
            Additive.start(n_features, n_outputs),
            Neighbors.start(features, recent[:0], none, 1, nothing[columns], nothing),
            Gate.start().for_columns(columns[:0], columns),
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
        loss: Loss,
        out: np.ndarray,
    ) -> np.ndarray:
        """Write each expert's raw outputs for a row to `out`, and then learn the row.

        Return the gate's log-odds that each row follows the last one learned.
        """
        features, size = self.features, self.neighbors.size
        Z = features.scale(rows := features.take(X))
        if n_learned := len(targets.y):
            self.recent[size : size + n_learned] = rows[targets.is_learned]
            self.n_rows += n_learned
            if categorical:
                self.additive = self.additive.with_categories()
        task, queries = (targets, loss, self.scale), as_points(Z, features)
        self.additive.respond(X, Z, features, categorical, *task, out[_ADDITIVE])
        self.filters.respond(Z, *task, out[_FILTERS])
        self.neighbors.respond(queries, features, self.window, *task, out[_NEIGHBORS])
        if loss.kind == POISSON:
            # An unusual row must not be carried into the exponent.
            out[_LINEAR] = np.minimum(out[_LINEAR], np.log(_LARGEST_RATE * self.scale))
        kinds = features.is_categorical, targets.is_learned
        return self.gate.respond(self.neighbors.points, size, queries, *kinds)

    def refreshed(
        self, importances: np.ndarray, categorical: list[int], loss: Loss
    ) -> "Experts":
        """Return these experts fitted to the window as it is now, with new room."""
        neighbors, old = self.neighbors, self.features.columns
        relevance = importances
        if len(importances) > len(old):
            relevance = importances + self.additive.relevance(len(importances))
        columns = choose_columns(relevance, old)
        kept = slice(max(neighbors.size - self.window, 0), neighbors.size)
        recent = carry_over(self.recent[kept], old, columns, np.nan)
        targets = Targets.all(neighbors.y[kept], neighbors.weight[kept])
        features = Features.fit(columns, recent, categorical)
        Z, scale = features.scale(recent), target_scale(loss, targets.y)
        filters = Filters.start(features, Z, len(scale))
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
            features=features,
            filters=filters,
            neighbors=Neighbors.start(
                features, Z, targets, room, log_weights, importances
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
        """Return these experts for more classes, among which the old have `moved`."""
        return replace(
            self,
            scale=np.ones(n_classes),
            filters=self.filters.with_classes(moved, n_classes),
            additive=self.additive.with_classes(moved, n_classes),
            neighbors=self.neighbors.with_classes(moved, n_classes),
        )

    def state(self) -> State:
        parts = {name: save_fields(getattr(self, name)) for name in _PARTS}
        return save_fields(self) | parts

    @classmethod
    def from_state(cls, state: State, n_outputs: int, *, frozen: bool) -> "Experts":
        parts = {
            name: load_fields(kind, state[name]) for name, (kind, _) in _PARTS.items()
        }
        self: Experts = load_fields(cls, state | parts)
        n_rows = len(self.neighbors.y)
        lengths = {
            "outputs": n_outputs,
            "tracked": len(self.features.columns),
            "rows": n_rows,
            "kept rows": 0 if frozen else n_rows,
            "filters": len(_filters.PROCESS_NOISE),
            "coefficients": 1
            + 2 * len(self.additive.moments)
            + len(self.additive.keys),
            "sums": 2,
            "totals": 3,
            "moments": 3,
        }
        check_axes(
            self, {"scale": ("outputs",), "recent": ("kept rows", "tracked")}, **lengths
        )
        for name, (_, axes) in _PARTS.items():
            check_axes(parts[name], axes, **lengths)
        if self.room < 1 or self.neighbors.weight.shape[1] not in (1, n_outputs):
            raise damaged(cls.__name__, "its window lacks rows or weights")
        return self
