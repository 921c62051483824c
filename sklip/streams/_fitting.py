"""`fit`: a stack from a whole table, in whatever order its rows come.

The trees make many passes and would seem better than they are on their own rows. So
the combiners learn from cross-validated outputs, and the experts then from all rows.
"""

import copy
import math
from dataclasses import replace

import numpy as np

from sklip._input.schema import Schema
from sklip.streams import _trees
from sklip.streams._experts import Experts
from sklip.streams._losses import Loss, Targets
from sklip.streams._stack import N_EXPERTS, NEXT_ROW, Stack, expert_outputs
from sklip.streams._targets import TargetRange
from sklip.streams._trees import Estimator, Samples

_N_FOLDS = 4
# Folds are held out until they add up to enough rows, and a large one is cut short.
_FEWEST_ROWS, _ENOUGH_ROWS, _MOST_ROWS = 20, 1500, 20_000
_BLOCK_SIZE = 512


def fit_stack(
    trees: Estimator, rows: Samples, schema: Schema, window: int, seed: int
) -> Stack:
    """Return a stack around `trees`, which have read `rows` but not learned them."""
    stack, loss = Stack.start(trees, window), _trees.find_loss(trees)
    rows = rows.take(np.random.default_rng(seed).permutation(rows.weighted()))
    if loss.is_regression:
        stack.target_range = TargetRange.of(rows.y)
    rows, targets = stack.prepare(rows, np.ones(rows.size, bool), 0)

    def train(at: np.ndarray | slice) -> tuple[Estimator, Experts]:
        own = _trees.fitted_copy(trees, part := rows.take(at), schema)
        wanted = Targets.all(targets.y[at], targets.weight[at])
        return own, _train(
            copy.deepcopy(stack.experts), own, part, wanted, schema, loss
        )

    for held_out in _folds(rows.size):
        trained = train(np.delete(np.arange(rows.size), held_out))
        for at in np.array_split(held_out, math.ceil(len(held_out) / _BLOCK_SIZE)):
            outputs, _ = expert_outputs(*trained, rows.X[at], schema, loss)
            wanted = Targets.all(targets.y[at], targets.weight[at])
            stack.later.respond(outputs, outputs, wanted, loss)
    # Shuffled rows have no next one, so both combiners start alike.
    (memory, shrinkage), twin = NEXT_ROW, copy.deepcopy(stack.later)
    stack.next_row = replace(twin, memory=memory, shrinkage=shrinkage)
    stack.trees, stack.experts = train(slice(None))
    stack.history = stack.history.extended(rows.size, stack.weights)
    return stack


def _folds(n_rows: int) -> list[np.ndarray]:
    """Return the positions to hold out in turn."""
    if n_rows < _FEWEST_ROWS:
        return []
    folds = np.array_split(np.arange(n_rows), _N_FOLDS)
    n_needed = math.ceil(_ENOUGH_ROWS / len(folds[0]))
    return [fold[:_MOST_ROWS] for fold in folds[:n_needed]]


def _train(
    experts: Experts,
    trees: Estimator,
    rows: Samples,
    targets: Targets,
    schema: Schema,
    loss: Loss,
) -> Experts:
    """Return `experts` after one pass over `rows`."""
    importances = trees.feature_importances_
    while (first := experts.n_rows) < rows.size:
        at = slice(first, first + experts.room)
        block = Targets.all(targets.y[at], targets.weight[at])
        outputs = np.empty((N_EXPERTS, *block.y.shape))
        experts.respond(rows.X[at], schema.categorical, block, loss, outputs)
        experts = experts.refreshed(importances, schema.categorical, loss)
    return experts
