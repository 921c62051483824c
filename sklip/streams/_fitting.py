"""`fit`: a stack from a whole table, in whatever order its rows come.

The trees make many passes and would seem better than they are on their own rows. So
the combiners learn from cross-validated outputs, and the experts then from all rows.
"""

import copy
import math

import numpy as np
from tqdm import tqdm

from sklip._input.folds import assign_folds, split_folds
from sklip._input.outliers import usual_ranges
from sklip._sgt.forest.threads import Threads
from sklip._sgt.losses import POISSON, SQUARED
from sklip._sgt.samples import Chunk, Samples
from sklip._sgt.stream import Stream
from sklip.streams._experts import BIASED, Experts
from sklip.streams._stack import LATER, N_EXPERTS, NEXT_ROW, Stack
from sklip.streams._targets import TargetMonitor, Targets, relative_weights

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
    rows, groups = rows.distinct(groups)
    rows = rows.take(order := rng.permutation(rows.size))
    groups = None if groups is None else groups[order]
    y = np.ascontiguousarray(rows.targets(stack.n_outputs).T)
    if stack.monitor:
        stack.monitor, y = TargetMonitor.of(y), y.clip(*usual_ranges(y))
    targets = Targets.all(y, rows.weight.copy())
    stack.mean_weight = relative_weights(targets.weight, 0, 0.0)

    def train(at: np.ndarray | slice) -> tuple[Stream, Experts]:
        """Fit new trees to the rows `at`, and show those once to the other experts."""
        trees, experts = Stream.start(settings, schema), copy.deepcopy(stack.experts)
        part, own = rows.take(at), None if groups is None else groups[at]
        trees.fit(part, own, max_epochs, threads, bar)
        wanted, importances = targets.take(at), trees.booster.forest.importances
        while (first := experts.n_rows) < part.size:
            block = wanted.take(span := slice(first, first + experts.room))
            outputs = np.empty((N_EXPERTS, *block.y.shape))
            task = schema.categorical, block, loss, outputs
            experts.respond(part.X[span], *task, drifts=loss.kind != SQUARED)
            experts = experts.refreshed(importances, schema.categorical, loss)
        return trees, experts

    combiner = stack.next_row.copy_with(*LATER)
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
            if not loss.has_logits:
                outputs[BIASED] = outputs[0]  # which leaves their weights at 0
            combiner.respond(outputs, outputs, targets.take(at), loss)
    stack.trees, stack.experts = train(slice(None))
    stack.next_row, stack.later = combiner, None
    if loss.kind in (SQUARED, POISSON):
        combiner.coef[:, 0] += _missing_total(stack, rows, y, threads)
    # Shuffled rows have no next one, so both combiners start alike.
    stack.next_row, stack.later = combiner.copy_with(*NEXT_ROW), combiner
    stack.history = stack.history.extended(rows.size, stack.weights)
    return stack


def _missing_total(
    stack: Stack, rows: Samples, y: np.ndarray, threads: Threads
) -> np.ndarray:
    """Return the intercepts with which the predictions add up to the targets `y`."""
    raw, weight = stack.predict(rows.X, threads), rows.weight[:, 0]
    if not stack.loss.has_log_link:
        return np.average(y - raw, axis=0, weights=weight)
    ratio = (weight @ y) / (weight @ np.exp(raw))
    return np.log(np.where(ratio > 0, ratio, 1.0))
