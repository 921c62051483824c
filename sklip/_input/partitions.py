"""Dask tables as partitions: read once, kept for later tasks, and cut alike.

Pass a kept partition to a task as an argument of its own: in a list, Dask loses it.
"""

import pickle
from itertools import compress, pairwise
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from scipy import sparse

from sklip._input import frames, inputs


def partitions(data: Any) -> list[Any]:
    """Return the delayed partitions of a Dask frame or array."""
    if hasattr(data, "chunks"):
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    # Optimised apart, X and y would each run their join, and get other orders of rows.
    parts = data.to_delayed(optimize_graph=False)
    return parts if isinstance(parts, list) else list(parts.flat)


def keep(tables: list[list[Any]], folder: str | None) -> tuple[Any, Any]:
    """Compute the partitions of `tables` together. Return them for `load`, and sizes.

    Without a `folder`, a cluster's workers hold them, and spill them to their disks.
    """
    from dask import compute, delayed, persist

    kept = [[delayed(_save)(part, folder) for part in parts] for parts in tables]
    sizes = [list(map(delayed(inputs.count_rows), parts)) for parts in tables]
    kept, sizes = persist(kept, sizes)
    return kept, compute(*sizes)


def _save(part: Any, folder: str | None) -> Any:
    if folder is None:
        return part
    (path := Path(folder, uuid4().hex)).write_bytes(pickle.dumps(part))
    return path


def load(part: Any) -> Any:
    """Open a kept partition, inside the task that uses it, so that it is soon freed."""
    return pickle.loads(part.read_bytes()) if isinstance(part, Path) else part


def aligned(X: Any, columns: list[Any], folder: str | None) -> list[tuple[Any, ...]]:
    """Keep `X`. Return each partition that has rows, with those rows of `columns`."""
    lazy = [partitions(one) for one in (X, *columns) if frames.is_dask(one)]
    kept = zip(*keep(lazy, folder), strict=True)
    tables, sizes = next(kept)
    spans, found = list(pairwise(np.cumsum([0, *sizes]))), [tables]
    for column in columns:
        if frames.is_dask(column):
            parts, own_sizes = next(kept)
            inputs.check_n_rows(sum(own_sizes), sum(sizes))
            starts = np.cumsum([0, *own_sizes])
            found.append([_cut(parts, starts, *span) for span in spans])
        elif (n_rows := inputs.count_rows(column)) is not None:
            inputs.check_n_rows(n_rows, sum(sizes))
            found.append([inputs.take_rows(column, slice(*span)) for span in spans])
        else:  # None, or one weight for all rows
            found.append([column] * len(spans))
    return list(compress(zip(*found, strict=True), sizes))


def _cut(parts: list[Any], starts: np.ndarray, first: int, stop: int) -> Any:
    """Return a task for a range of rows, from the partitions that overlap it."""
    from dask import delayed

    low, high = starts.searchsorted(first, "right") - 1, starts.searchsorted(stop)
    rows = slice(first - starts[low], stop - starts[low])
    return delayed(lambda *own: inputs.take_rows(join(own), rows))(*parts[low:high])


def join(parts: Any) -> Any:
    """Return partitions as one table. An empty one has no say in its dtypes."""
    import pandas as pd

    parts = [part for part in map(load, parts) if inputs.count_rows(part)] or parts
    if not isinstance(first := parts[0], pd.DataFrame | pd.Series):
        return (sparse.vstack if sparse.issparse(first) else np.concatenate)(parts)
    if first.ndim == 1:
        return pd.concat(parts)
    # Where the partitions' categories differ, pandas drops the dtype.
    categorical = dict.fromkeys(first.select_dtypes("category"), "category")
    return pd.concat(parts).astype(categorical)


def collected_together(*tables: Any) -> list[Any]:
    """Compute the Dask ones among `tables` in one go, so that their rows agree."""
    if not any(map(frames.is_dask, tables)):
        return list(tables)
    from dask import compute

    lazy = [partitions(one) for one in tables if frames.is_dask(one)]
    found = map(join, compute(*lazy))
    return [next(found) if frames.is_dask(one) else one for one in tables]
