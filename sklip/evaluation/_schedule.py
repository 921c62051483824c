"""When each row is predicted, and when it is learned.

Row by row and with a delay of d, the stream is: predict row d, learn row 0, predict row
d + 1, learn row 1, and so on. sklip's `test_then_train` answers for a row of weight 0
and learns nothing from it. So that whole sequence is one chunk for it, in which every
other row has no weight, and no estimator needs to know about delays.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from sklearn.base import BaseEstimator

from sklip._input.inputs import take_rows
from sklip.evaluation._chunks import Chunk, cut, join_tables, join_targets
from sklip.evaluation._learner import Learner


def _delayed(
    chunks: Iterable[Chunk], delay: int
) -> Iterator[tuple[Chunk | None, list[Chunk]]]:
    """Yield each chunk with the rows whose targets then arrive, and last the rest."""
    waiting: deque[Chunk] = deque()
    n_due = -delay
    for chunk in chunks:
        waiting.append(chunk)
        n_due, due = n_due + len(chunk), []
        while n_due > 0:
            due.append(oldest := waiting.popleft())
            if len(oldest) > n_due:
                due[-1] = oldest[:n_due]
                waiting.appendleft(oldest[n_due:])
            n_due -= len(due[-1])
        yield chunk, due
    yield None, list(waiting)


def test_each_chunk(learner: Learner, chunks: Iterable[Chunk], delay: int) -> None:
    """Predict each chunk, then learn the rows whose targets have arrived."""
    for chunk, due in _delayed(chunks, delay):
        if chunk is not None:
            learner.respond(chunk)
        for arrived in due:
            learner.learn(arrived)


def can_test_each_row(model: BaseEstimator, methods: Sequence[str], delay: int) -> bool:
    """Tell whether the model's `test_then_train` can stand in for a loop over rows."""

    def is_ours(name: str) -> bool:
        method = getattr(type(model), name, None)
        return getattr(method, "__module__", "").startswith("sklip.")

    if is_ours("test_then_train"):  # It would pass over what a subclass overrides.
        return all(map(is_ours, ["partial_fit", *methods]))
    return hasattr(model, "test_then_train") and len(methods) == 1 and delay == 0


def test_each_row(learner: Learner, chunks: Iterable[Chunk], delay: int) -> None:
    """Do as `test_each_chunk` does with chunks of one row, in one call a chunk."""
    for chunk, due in _delayed(chunks, delay):
        if chunk is None or delay == 0:
            for arrived in due:
                learner.test_then_train(arrived, np.full(len(arrived), delay == 0))
            continue
        if n_early := len(chunk) - sum(map(len, due)):  # No target follows these.
            learner.respond(chunk[:n_early])
        if due:
            _alternate(learner, chunk[n_early:] if n_early else chunk, due)


def _alternate(learner: Learner, tested: Chunk, due: list[Chunk]) -> None:
    """Predict a row of `tested` and learn a row of `due`, in turn."""
    n = len(tested)
    table = join_tables([tested.X, *(chunk.X for chunk in due)]) if n > 1 else None
    if table is None:
        for row, arrived in zip(cut([tested], 1), cut(due, 1), strict=True):
            learner.respond(row)
            learner.learn(arrived)
        return
    X = take_rows(table, np.arange(2 * n).reshape(2, n).T.ravel())
    y = join_targets([chunk.y for chunk in due]).repeat(2, axis=0)
    weight = np.zeros(2 * n)
    weight[1::2] = np.concatenate([chunk.weight for chunk in due])
    asked = np.arange(2 * n) % 2 == 0
    learner.test_then_train(Chunk(X, y, weight, tested.y_frame), asked)
