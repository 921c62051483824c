"""Dask tables: fitting to one, of which this process sees a sample, and predicting."""

import copy
import inspect
from functools import partial, wraps
from itertools import compress
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier

from sklip._base.saving import Named
from sklip._input import frames, inputs, labels
from sklip._input.partitions import aligned, join, load, partitions
from sklip._sgt.partitions import Partitions, as_matrix
from sklip._sgt.samples import Chunk
from sklip._sgt.settings import Settings
from sklip._sgt.stream import Stream

#: The `X`, `y` and weights of a partition. Rows with weight are numbered in order.
Part = tuple[Any, ...]

_SAMPLE_ROWS, _SAMPLE_VALUES = 50_000, 2**24
# Trees travel in the graph, since data that is sent to a worker is lost with it.
_QUIET = {"distributed.admin.large-graph-warning-threshold": "1TB"}


def lazy(method: Named) -> Named:
    """Let a predicting `method` answer a Dask table with a Dask array."""

    @wraps(method)
    def respond(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not frames.is_dask(X) or X.ndim != 2:
            return method(self, X, *args, **kwargs)
        import dask.array as da
        import pandas as pd
        from dask import delayed

        # The answer for no rows checks the columns, and gives the shape and dtype.
        empty, names = np.empty((0, X.shape[1])), frames.column_names(X)
        empty = pd.DataFrame(empty, columns=names) if names else empty
        like, parts = method(self, empty, *args, **kwargs), partitions(X)
        # The answer is that of the model as it is now, whatever it learns later.
        task = getattr(delayed(copy.deepcopy(self)), method.__name__)
        sizes = [np.nan] * len(parts) if names else X.chunks[0]
        blocks = [
            da.from_delayed(task(one, *args, **kwargs), (n, *like.shape[1:]), meta=like)
            for one, n in zip(parts, sizes, strict=True)
        ]
        return da.concatenate(blocks)

    return cast(Named, respond)


def fit_partitions(model: Any, X: Any, y: Any, weights: Any, groups: Any) -> Any:
    """Fit trees to a Dask table. A sample decides on the columns' kinds and bins."""
    from dask import base, compute, config, delayed

    inputs.require_y(y)
    if groups is not None:
        raise ValueError("groups is not supported for a Dask table. Compute it first.")
    params = dict(model._tree_params())
    scratch = TemporaryDirectory(dir=config.get("temporary-directory", None))
    # A cluster's scheduler is a method of its client.
    folder = None if inspect.ismethod(base.get_scheduler()) else scratch.name
    with scratch, config.set({} if folder else _QUIET):
        parts = [delayed(_weighted)(*one) for one in aligned(X, [y, weights], folder)]
        sizes = np.array(compute(*(delayed(len)(part[1]) for part in parts)))
        if not (n_rows := int(sizes.sum())):
            raise ValueError("X has no rows, or none with a weight that is not zero.")
        parts, starts = [*compress(parts, sizes)], (sizes.cumsum() - sizes)[sizes > 0]
        if n_rows <= (size := min(_SAMPLE_ROWS, _SAMPLE_VALUES // X.shape[1])):
            return model.fit(*_gather(parts, starts, np.arange(n_rows)))

        rng = np.random.default_rng(inputs.draw_seed(params["random_state"]))
        at = rng.choice(n_rows, size, replace=False)
        firsts = _survey_classes(parts, starts, params) if is_classifier(model) else []
        at = np.unique([*at, *firsts])
        sample, schema, own = model._read(*_gather(parts, starts, at), params, True)
        # The bags for "auto" follow from the size of the whole table.
        whole = np.broadcast_to(0.0, (n_rows, schema.n_features))
        settings = Settings.start(own.task, own.n_columns, whole, params, True)

        # Each task reads its partition as a later chunk, but learns no new category.
        fitted = {name: one for name, one in vars(model).items() if name.endswith("_")}
        fitted["_stream"] = Stream.start(settings, schema)
        encode = partial(_encode, clone(model), fitted, params | {"keeps_schema": True})
        parts = list(map(delayed(encode), parts, starts))
        sample, at = sample.take(kept := sample.weighted()), at[kept]
        table = Partitions.shuffle(parts, n_rows, sample, at, folder)
        model._fit(Chunk(sample, schema, settings), params, None, table)
    return model


def _weighted(X: Any, y: Any, weights: Any) -> Part:
    """Return those rows of a kept partition that have weight."""
    if sparse.issparse(X := load(X)) or sparse.issparse(y):
        raise ValueError("A Dask table and its y must be dense. Compute them first.")
    weights = inputs.check_sample_weight(weights, len(X), allow_all_zero=True)
    at = slice(None) if weights.all() else np.flatnonzero(weights)
    return _take((X, y, weights), at)


def _take(part: Part, at: slice | np.ndarray) -> Part:
    return tuple(inputs.take_rows(one, at) for one in part)


def _gather(parts: list[Any], starts: np.ndarray, at: np.ndarray) -> Part:
    """Bring the rows with the sorted numbers `at` to this process."""
    from dask import compute, delayed

    positions = map(np.subtract, np.split(at, at.searchsorted(starts[1:])), starts)
    pieces = compute(*map(delayed(_take), parts, positions))
    return tuple(map(join, zip(*pieces, strict=True)))


def _survey_classes(parts: list[Any], starts: np.ndarray, params: Any) -> Any:
    """Return a row of each class, lest the sample miss one; resolve `class_weight`."""
    from dask import compute, delayed

    found = compute(*map(delayed(_count_classes), parts, starts))
    if found[0] is None:
        if params["class_weight"] == "balanced":
            raise ValueError("A Dask table of labels needs a dict for class_weight.")
        return []
    values, numbers, totals = map(np.concatenate, zip(*found, strict=True))
    classes, first, codes = np.unique(values, return_index=True, return_inverse=True)
    weights = labels.class_weight_table(params["class_weight"], classes, codes, totals)
    params["class_weight"] = dict(zip(classes.tolist(), weights, strict=True))
    return numbers[first]


def _count_classes(part: Part, start: int) -> Part | None:
    """Return the classes, and the first row and weight of each; None for labels."""
    if np.shape(y := frames.for_numpy(part[1]))[1:] > (1,):
        return None
    y = labels.check_labels(y, len(weights := part[2]))
    classes, first, codes = np.unique(y, return_index=True, return_inverse=True)
    return classes, start + first, np.bincount(codes, weights)


def _encode(model: Any, fitted: Any, params: Any, part: Part, start: int) -> np.ndarray:
    vars(model := clone(model)).update(fitted)
    rows = model._read(*part, params).rows
    return as_matrix(rows, start + np.arange(rows.size))
