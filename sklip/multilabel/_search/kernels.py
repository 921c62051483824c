"""Kernels that measure distances, and pick each query's nearest rows.

Rows are ranked by (distance, index), so a tie goes to the lower index. The best so far
are held in a heap of two arrays, with the worst of them at position 0.

A pair whose distance or bound is NaN is passed over.

A matrix is passed as `CSRArrays`: (data, indices, indptr), with sorted indices. A
dense matrix has its flattened values, and no indices.

Kernels fill the arrays that they are given. Numba turns a Ctrl-C that arrives while it
returns several new arrays into a SystemError, which a grid search would swallow.
"""

import numpy as np

from sklip._base.arrays import Matrix
from sklip._base.jit import jit, kernel_array

CSRArrays = tuple[np.ndarray, np.ndarray, np.ndarray]

NO_ROW = np.iinfo(np.int64).max
_RUN = 32


def csr_arrays(X: Matrix, dtype: type) -> CSRArrays:
    """Return a matrix as the kernels take it."""
    if isinstance(X, np.ndarray):
        starts = np.arange(len(X) + 1, dtype=np.int64) * X.shape[1]
        return kernel_array(X, dtype).ravel(), np.empty(0, dtype=np.int32), starts
    return (
        kernel_array(X.data, dtype),
        kernel_array(X.indices, np.int32),
        kernel_array(X.indptr, np.int64),
    )


@jit(inline="always")
def _is_before(distance: float, row: int, other: float, other_row: int) -> bool:
    return (distance < other) | ((distance == other) & (row < other_row))  # No branch.


@jit
def _replace_worst(
    distances: np.ndarray, rows: np.ndarray, size: int, distance: float, row: int
) -> None:
    slot = 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        other = min(child + 1, size - 1)
        child += _is_before(
            distances[child], rows[child], distances[other], rows[other]
        )
        if not _is_before(distance, row, distances[child], rows[child]):
            break
        distances[slot], rows[slot] = distances[child], rows[child]
        slot = child
    distances[slot], rows[slot] = distance, row


@jit
def _sort_heap(distances: np.ndarray, rows: np.ndarray) -> None:
    for size in range(len(rows) - 1, 0, -1):
        worst, worst_row = distances[0], rows[0]
        _replace_worst(distances, rows, size, distances[size], rows[size])
        distances[size], rows[size] = worst, worst_row


@jit
def _upper_bound(values: np.ndarray, count: int) -> float:
    """Return a value that `count` entries or a few more do not exceed, or infinity.

    It is the `count`-th smallest of the minima of interleaved groups, which takes no
    unpredictable branch and saves the heap most of its insertions. Among thousands of
    values, that is worth less than the extra pass over them.
    """
    size = 64 if count <= 32 else 128
    if 2 * count > size or not 2 * size <= len(values) <= size**2:
        return np.inf
    minima = values[:size].copy()
    for start in range(size, len(values), size):
        run = values[start : start + size]
        for j in range(len(run)):
            minima[j] = min(minima[j], run[j])
    bound = np.inf
    for value in minima:
        rank = np.int32(0)
        for j in range(size):
            rank = np.int32(rank + (minima[j] <= value))
        bound = min(bound, value if rank >= count else np.inf)
    return bound


@jit
def _fill_heap(
    values: np.ndarray, skip: int, distances: np.ndarray, rows: np.ndarray
) -> None:
    """Put the smallest `values`, but for the one at `skip`, in the heap."""
    distances[:] = _upper_bound(values, len(rows) + 1)
    rows[:] = NO_ROW
    for start in range(0, len(values), _RUN):
        # This test is vectorised, and skips most runs of values.
        run, worst, hit = values[start : start + _RUN], distances[0], False
        for j in range(len(run)):
            hit |= run[j] <= worst
        if not hit:
            continue
        for j in range(len(run)):
            if run[j] > worst:
                continue
            row = start + j
            if _is_before(run[j], row, distances[0], rows[0]) and row != skip:
                _replace_worst(distances, rows, len(rows), run[j], row)


@jit
def nearest_in_block(
    block: np.ndarray, skip: np.ndarray, distances: np.ndarray, rows: np.ndarray
) -> None:
    """Write each row's smallest entries and their columns, but for column `skip`."""
    for i in range(len(block)):
        _fill_heap(block[i], skip[i], distances[i], rows[i])
        _sort_heap(distances[i], rows[i])


@jit(inline="always")
def _row(matrix: CSRArrays, i: int) -> tuple[np.ndarray, np.ndarray]:
    data, indices, indptr = matrix
    return data[indptr[i] : indptr[i + 1]], indices[indptr[i] : indptr[i + 1]]


@jit
def _squared_distance(a: CSRArrays, i: int, b: CSRArrays, j: int) -> float:
    """Add up in column order, so that dense and sparse rows give the same bits."""
    (x, x_columns), (y, y_columns) = _row(a, i), _row(b, j)
    total = 0.0
    if len(x_columns) != len(x):  # Dense rows.
        for p in range(len(x)):
            total += (x[p] - y[p]) ** 2
        return total
    p = q = 0
    while p < len(x) and q < len(y):
        # Booleans as factors and strides spare a branch that is hard to predict.
        in_x, in_y = x_columns[p] <= y_columns[q], y_columns[q] <= x_columns[p]
        total += (x[p] * in_x - y[q] * in_y) ** 2
        p += in_x
        q += in_y
    for value in x[p:]:
        total += value**2
    for value in y[q:]:
        total += value**2
    return total


@jit
def nearest_euclidean(
    lower_bounds: np.ndarray,
    queries: CSRArrays,
    points: CSRArrays,
    scale: float,
    skip: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Write the exact squared distances and indices of each query's nearest points.

    `lower_bounds[i, j]` is at most `scale` times a squared distance, and is
    overwritten. Only points that it cannot rule out are measured.
    """
    k = rows.shape[1]
    distances[:] = np.inf
    rows[:] = NO_ROW
    lowest, likely = np.empty(k + 1, np.float32), np.empty(k + 1, dtype=np.int64)
    for i in range(len(lower_bounds)):
        lower, best, best_rows = lower_bounds[i], distances[i], rows[i]
        _fill_heap(lower, skip[i], lowest, likely)
        for j in likely[1:]:
            if j == NO_ROW:  # The query's group leaves fewer than k points.
                continue
            distance = _squared_distance(queries, i, points, j)
            _replace_worst(best, best_rows, k, distance, j)
            lower[j] = np.nan  # No comparison holds, so it is not measured again.
        limit = best[0] * scale
        if lowest[0] <= limit:  # The runner-up could be as near as the k-th.
            for j in range(len(lower)):
                if lower[j] <= limit and j != skip[i]:
                    if best[0] == 0 and j > best_rows[0]:  # Later copies lose the tie.
                        break
                    distance = _squared_distance(queries, i, points, j)
                    if _is_before(distance, j, best[0], best_rows[0]):
                        _replace_worst(best, best_rows, k, distance, j)
        _sort_heap(best, best_rows)


@jit
def nearest_among(
    queries: CSRArrays,
    points: CSRArrays,
    candidates: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Do as `nearest_euclidean`, among each query's candidates. -1 is no candidate."""
    distances[:] = np.inf
    rows[:] = NO_ROW
    for i in range(len(candidates)):
        for j in candidates[i]:
            if j >= 0:
                distance = _squared_distance(queries, i, points, j)
                if _is_before(distance, j, distances[i, 0], rows[i, 0]):
                    _replace_worst(distances[i], rows[i], rows.shape[1], distance, j)
        _sort_heap(distances[i], rows[i])


@jit
def _insert(distances: np.ndarray, rows: np.ndarray, distance: float, row: int) -> None:
    """Put a row in a sorted list, after its ties, and drop the last entry."""
    slot = len(rows) - 1
    while slot > 0 and distances[slot - 1] > distance:
        distances[slot], rows[slot] = distances[slot - 1], rows[slot - 1]
        slot -= 1
    distances[slot], rows[slot] = distance, row


@jit
def insert_from_block(
    block: np.ndarray, first: int, distances: np.ndarray, rows: np.ndarray
) -> None:
    """Insert in each sorted list the entries below its last, numbered from `first`."""
    for i in range(len(block)):
        for j in range(block.shape[1]):
            if block[i, j] < distances[i, -1]:
                _insert(distances[i], rows[i], block[i, j], first + j)


@jit
def insert_euclidean(
    lower_bounds: np.ndarray,
    queries: CSRArrays,
    points: CSRArrays,
    scale: float,
    first: int,
    distances: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Do as `insert_from_block`, given lower bounds as `nearest_euclidean` is."""
    for i in range(len(lower_bounds)):
        last = distances[i, -1]
        for j in range(lower_bounds.shape[1]):
            if lower_bounds[i, j] <= last * scale and last > 0:
                distance = _squared_distance(queries, i, points, j)
                if distance < last:
                    _insert(distances[i], rows[i], distance, first + j)
                    last = distances[i, -1]


@jit
def nan_euclidean(queries: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    """Write scikit-learn's "nan_euclidean" distances, from exact differences."""
    for i in range(len(queries)):
        for j in range(len(points)):
            total, n_shared = 0.0, 0
            for p in range(points.shape[1]):
                gap = queries[i, p] - points[j, p]
                square = gap * gap  # Another library's fastmath can reach `**`.
                total += square if square >= 0 else 0.0  # NaN fails the test.
                n_shared += square >= 0
            out[i, j] = np.sqrt(total * points.shape[1] / n_shared)


@jit
def add_sparse_product(left: CSRArrays, right: CSRArrays, total: np.ndarray) -> None:
    """Add the product of two sparse matrices to the dense `total`, in place.

    With SciPy's sparse result in between, a search on text takes twice as long.
    """
    for i in range(len(total)):
        out, (factors, inner) = total[i], _row(left, i)
        for p in range(len(inner)):
            factor, (values, columns) = factors[p], _row(right, inner[p])
            for q in range(len(columns)):
                # An unsigned index spares Numba's test for a negative one.
                out[np.uint32(columns[q])] += factor * values[q]
