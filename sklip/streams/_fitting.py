"""`fit`: a stack from a whole table, in whatever order its rows come.

The trees make many passes and would seem better than they are on their own rows. So
the combiners learn from cross-validated outputs, and the experts then from all rows.
"""

import copy
import math
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from sklip._input.folds import assign_folds, split_folds
from sklip._input.groups import fold_groups
from sklip._sgt.forest.threads import Threads
from sklip._sgt.samples import Chunk
from sklip._sgt.stream import Stream
from sklip.streams._experts import Experts
from sklip.streams._stack import N_EXPERTS, NEXT_ROW, Stack
from sklip.streams._targets import TargetRange

_N_FOLDS = 4
# Folds are held out until they add up to enough rows, and a large one is cut short.
_FEWEST_ROWS, _ENOUGH_ROWS, _MOST_ROWS = 20, 1500, 20_000
_BLOCK_SIZE = 512


def fit_stack(
    chunk: Chunk,
    groups: np.ndarray | None,
    window: int,
    max_epochs: int | None,
    threads: Threads,
    bar: tqdm,
) -> Stack:
    """Return a stack that has learned a whole table."""
    rows, schema, settings = chunk
    stack = Stack.start(settings, schema, window)
    loss, rng = stack.loss, np.random.default_rng(settings.seed)
    rows = rows.take(order := rng.permutation(rows.weighted()))
    groups = fold_groups(rows.X, rows.y, None if groups is None else groups[order])
    if not loss.has_logits:
        stack.target_range = TargetRange.of(rows.y)
    rows, targets = stack.prepare(rows, np.ones(rows.size, bool), 0)

    def train(at: np.ndarray | slice) -> tuple[Stream, Experts]:
        """Fit new trees to the rows `at`, and show those once to the other experts."""
        trees, experts = Stream.start(settings, schema), copy.deepcopy(stack.experts)
        trees.fit(part := rows.take(at), max_epochs, threads, bar)
        wanted, importances = targets.take(at), trees.booster.forest.importances
        while (first := experts.n_rows) < part.size:
            block = wanted.take(span := slice(first, first + experts.room))
            outputs = np.empty((N_EXPERTS, *block.y.shape))
            experts.respond(part.X[span], schema.categorical, block, loss, outputs)
            experts = experts.refreshed(importances, schema.categorical, loss)
        return trees, experts

    codes = rows.y.ravel() if settings.n_classes else None
    folds = split_folds(assign_folds(rows.size, _N_FOLDS, rng, codes, groups))
    can_hold_out = rows.size >= _FEWEST_ROWS and len(folds) > 1
    n_needed = math.ceil(_ENOUGH_ROWS / len(folds[0][1])) * can_hold_out
    for kept, held_out in folds[:n_needed]:
        if len(held_out) > _MOST_ROWS:
            kept, held_out = (
                np.union1d(kept, held_out[_MOST_ROWS:]),
                held_out[:_MOST_ROWS],
            )
        trees, experts = train(kept)
        for at in np.array_split(held_out, math.ceil(len(held_out) / _BLOCK_SIZE)):
            outputs, _ = stack.expert_outputs(
                trees.booster, experts, rows.X[at], threads
            )
            stack.later.respond(outputs, outputs, targets.take(at), loss)
    # Shuffled rows have no next one, so both combiners start alike.
    (memory, shrinkage), twin = NEXT_ROW, copy.deepcopy(stack.later)
    stack.next_row = replace(twin, memory=memory, shrinkage=shrinkage)
    stack.trees, stack.experts = train(slice(None))
    stack.history = stack.history.extended(rows.size, stack.weights)
    return stack
