"""`fit`: a stack from a whole table, in whatever order its rows come.

The trees make many passes and would seem better than they are on their own rows. So
the combiners learn from out-of-bag outputs, and the experts then from all rows.
"""

import copy

import numpy as np
from tqdm import tqdm

from sklip._base.arrays import known_mean, row_blocks
from sklip._input.outliers import usual_ranges
from sklip._sgt.fitting import Fitting, fitted_intervals
from sklip._sgt.forest.threads import Threads
from sklip._sgt.losses import SQUARED, TWEEDIE
from sklip._sgt.samples import Chunk, Samples
from sklip.streams._experts import BIASED, Experts
from sklip.streams._stack import LATER, N_EXPERTS, NEXT_ROW, Stack
from sklip.streams._targets import TargetMonitor, Targets, relative_weights

# Folds are scored until they add up to enough rows. Their experts see the most rows.
_FEWEST_ROWS, _ENOUGH_ROWS, _MOST_ROWS = 20, 5000, 20_000
_BLOCK_SIZE = 512
# The other experts are weighed against one bag, but will stand beside the mean of all.
_SHARE_BESIDE_BAGS = 0.75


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
    stack.trees.n_rows, categorical = len(rows.weighted()), schema.categorical
    rows, groups = rows.distinct(groups)
    rows = rows.take(order := rng.permutation(rows.size))
    groups = None if groups is None else groups[order]
    y = np.ascontiguousarray(rows.targets(stack.n_outputs).T)
    if stack.monitor:
        stack.monitor, y = TargetMonitor.of(y), y.clip(*usual_ranges(y))
    targets = Targets.all(y, rows.weight.copy())
    stack.mean_weight = relative_weights(targets.weight, 0, 0.0)

    fitting = Fitting(stack.trees, rows, groups, max_epochs, threads, bar)
    held_out = fitting.run(_ENOUGH_ROWS * (rows.size >= _FEWEST_ROWS))
    importances = stack.trees.booster.forest.importances

    def train(at: np.ndarray | slice) -> Experts:
        """Show the rows `at` once to new experts."""
        part, experts = rows.take(at), copy.deepcopy(stack.experts)
        wanted = targets.take(at)
        while (first := experts.n_rows) < part.size:
            block = wanted.take(span := slice(first, first + experts.room))
            outputs = np.empty((N_EXPERTS, *block.y.shape))
            task = categorical, block, loss, outputs
            experts.respond(part.X[span], *task, drifts=loss.kind != SQUARED)
            experts = experts.refreshed(importances, categorical, loss)
        return experts

    combiner = stack.next_row.copy_with(*LATER)
    n_scored, scored = 0, []
    for (kept, held), raw in zip(*held_out, strict=True):
        if n_scored >= _ENOUGH_ROWS or rows.size < _FEWEST_ROWS or not len(held):
            break
        n_scored += len(held)
        experts = train(kept[-_MOST_ROWS:])
        for span in row_blocks(len(held), 1, _BLOCK_SIZE):
            outputs = np.zeros((N_EXPERTS, len(at := held[span]), stack.n_outputs))
            stack.of_trees(outputs)[:] = raw[:, span]
            none = Targets.none(len(at))
            experts.respond(rows.X[at], categorical, none, loss, outputs)
            if not loss.has_logits:
                outputs[BIASED] = outputs[0]  # which leaves their weights at 0
            combiner.respond(outputs, outputs, targets.take(at), loss)
            if stack.monitor:
                scored.append(outputs)
    if settings.n_bags > 1 and not loss.has_logits:
        combiner.coef[:] *= _SHARE_BESIDE_BAGS
    stack.experts = train(slice(None))
    stack.next_row, stack.later = combiner, None
    if loss.kind in (SQUARED, TWEEDIE):
        combiner.coef[:, 0] += _missing_total(stack, rows, y, threads)
    # Shuffled rows have no next one, so both combiners start alike.
    stack.next_row, stack.later = combiner.copy_with(*NEXT_ROW), combiner
    stack.history = stack.history.extended(rows.size, stack.weights)
    if stack.monitor:
        outputs = np.hstack([np.empty((N_EXPERTS, 0, stack.n_outputs)), *scored])
        raw = combiner.respond(outputs, outputs, Targets.none(n_scored), loss)
        unseen = rows.take(held_out.rows[:n_scored])
        stack.intervals = fitted_intervals(
            stack.trees, unseen, raw, lambda X: stack.predict(X, threads)
        )
    return stack


def _missing_total(
    stack: Stack, rows: Samples, y: np.ndarray, threads: Threads
) -> np.ndarray:
    """Return the intercepts with which the predictions add up to the targets `y`."""
    raw, weight = stack.predict(rows.X, threads).T, rows.weight.T
    if not stack.loss.has_log_link:
        return known_mean(y.T - raw, weight)
    ratio = known_mean(y.T, weight) / known_mean(np.exp(raw), weight)
    return np.log(np.where(ratio > 0, ratio, 1.0))
