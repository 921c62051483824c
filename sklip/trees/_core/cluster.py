"""Dask tables: reading one for `fit`, a partition at a time, and lazy predictions."""

import copy
import functools
from itertools import pairwise
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
from sklearn.base import clone, is_classifier

from sklip._base.saving import Named
from sklip._input import frames, inputs, labels
from sklip._input.outliers import usual_ranges
from sklip._input.schema import Schema
from sklip._input.tables import read_table
from sklip._input.targets import split_unknown
from sklip._sgt.fitting import count_epochs
from sklip._sgt.partitions import Partitions, as_matrix
from sklip._sgt.samples import Chunk
from sklip._sgt.settings import Settings

#: The `X`, `y` and weights of a partition.
Part = tuple[Any, Any, np.ndarray]

_SAMPLE_ROWS, _SAMPLE_VALUES = 50_000, 2**24
_N_ENDS = 100  # a side, and more than the rule for outliers looks at
# Trees travel in the graph, since data that is sent to a worker is lost with it.
_QUIET = {"distributed.admin.large-graph-warning-threshold": "1TB"}


def lazy(method: Named) -> Named:
    """Let a predicting `method` answer a Dask table with a Dask array."""

    @functools.wraps(method)
    def respond(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not frames.is_dask(X):
            return method(self, X, *args, **kwargs)
        import dask.array as da
        import pandas as pd
        from dask import delayed

        parts, names = _partitions(X), frames.column_names(X)
        no_rows = pd.DataFrame(np.empty((0, X.shape[1])), columns=names)
        like = method(self, no_rows if names else no_rows.to_numpy(), *args, **kwargs)
        # The answer is that of the model as it is now, whatever it learns later.
        task = getattr(delayed(copy.deepcopy(self)), method.__name__)
        sizes = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(parts)
        blocks = (
            da.from_delayed(
                task(part, *args, **kwargs), (n, *like.shape[1:]), meta=like
            )
            for part, n in zip(parts, sizes, strict=True)
        )
        return da.concatenate(list(blocks))

    return cast(Named, respond)


def fit_partitions(model: Any, X: Any, y: Any, weights: Any, groups: Any) -> Any:
    """Fit trees to a Dask table, of which this process sees only a sample."""
    from dask import compute, config, delayed

    inputs.require_y(y)
    if groups is not None:
        raise ValueError("groups is not supported for a Dask table. Compute it first.")
    params, tables = dict(model._tree_params()), _partitions(X)
    columns = _cut(y, "y", X, tables), _cut(weights, "sample_weight", X, tables)
    parts = list(map(delayed(_weighted), tables, *columns))
    found = compute(*(delayed(_survey)(part, is_classifier(model)) for part in parts))
    if not (parts := [part for part, one in zip(parts, found, strict=True) if one]):
        raise ValueError("X has no rows, or none with a weight that is not zero.")
    sizes, values, firsts, totals = zip(*filter(None, found), strict=True)
    starts, values = np.cumsum([0, *sizes]), np.concatenate(values)
    n_rows, size = int(starts[-1]), min(_SAMPLE_ROWS, _SAMPLE_VALUES // X.shape[1])
    rng = np.random.default_rng(inputs.draw_seed(params["random_state"]))
    at = np.sort(rng.choice(n_rows, min(size, n_rows), replace=False))
    if is_classifier(model) and values.ndim == 1:  # The sample must have every class.
        classes, first, codes = np.unique(values, True, True)
        at = np.union1d(at, np.concatenate(list(map(np.add, firsts, starts)))[first])
        by_class = labels.class_weight_table(
            params["class_weight"], classes, codes, np.concatenate(totals)
        )
        params["class_weight"] = dict(zip(classes.tolist(), by_class, strict=True))
    elif params.get("class_weight") == "balanced":
        raise ValueError("A Dask table of labels needs a dict for class_weight.")
    cuts = map(np.subtract, np.split(at, at.searchsorted(starts[1:-1])), starts)
    X, y, weights = map(
        _join, zip(*compute(*map(delayed(_take), parts, cuts)), strict=True)
    )
    if len(at) == n_rows:
        return model.fit(X, y, weights)
    named = {"named": None} if is_classifier(model) else {}
    given = {"sample_weight": weights, "params": params, "is_whole": True}
    sample, schema, settings = model._read(X, y, **given, **named)
    # The bags and passes for "auto" follow from the size of the whole table.
    whole = np.broadcast_to(0.0, (n_rows, schema.n_features))
    settings = Settings.start(settings.task, settings.n_columns, whole, params, True)
    params["max_epochs"] = params["max_epochs"] or count_epochs(n_rows, settings.n_bags)
    fitted = {name: one for name, one in vars(model).items() if name.endswith("_")}
    ranges = usual_ranges(values) if settings.clips_targets else None
    encode = functools.partial(_encode, clone(model), fitted, schema, params, ranges)
    parts = list(map(delayed(encode, "encode"), parts, starts))
    sample, at = sample.take(kept := sample.weighted()), at[kept]
    folder = TemporaryDirectory(dir=config.get("temporary-directory", None))
    with folder, config.set(_QUIET):
        table = Partitions.shuffle(parts, n_rows, sample, at, folder.name)
        model._fit(Chunk(sample, schema, settings), params, None, table)
    return model


def _partitions(data: Any) -> list[Any]:
    # Optimised apart, the columns of one table may be cut into different partitions.
    if not hasattr(data, "chunks"):
        return data.to_delayed(optimize_graph=False)
    data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    return list(data.to_delayed(optimize_graph=False).ravel())


def _cut(data: Any, name: str, X: Any, tables: list[Any]) -> list[Any]:
    """Return the rows of `data` for each of the partitions `tables` of `X`."""
    from dask import compute, delayed

    if (n_rows := inputs.count_rows(data)) is not None:
        is_known = inputs.count_rows(X) is not None
        sizes = X.chunks[0] if is_known else compute(*map(delayed(len), tables))
        inputs.check_n_rows(n_rows, sum(sizes))
        ends = pairwise(np.cumsum([0, *sizes]))
        return [inputs.take_rows(data, slice(*one)) for one in ends]
    parts = _partitions(data) if frames.is_dask(data) else [data] * len(tables)
    if len(parts) != len(tables):
        raise ValueError(
            f"{name} has {len(parts)} partitions, but X has {len(tables)}."
        )
    return parts


def _weighted(X: Any, y: Any, weights: Any) -> Part | None:
    if not isinstance(X, np.ndarray) and frames.as_frame(X) is None:
        raise ValueError(f"A Dask table must be dense, but X holds {type(X).__name__}.")
    inputs.check_n_rows(len(y), len(X))
    if not len(X):
        return None
    weights = inputs.check_sample_weight(weights, len(X), allow_all_zero=True)
    if weights.all():
        return X, y, weights
    return _take((X, y, weights), np.flatnonzero(weights)) if weights.any() else None


def _take(part: Part, at: np.ndarray) -> Part:
    return cast(Part, tuple(inputs.take_rows(one, at) for one in part))


def _join(pieces: tuple[Any, ...]) -> Any:
    import pandas as pd

    if not isinstance(first := pieces[0], pd.DataFrame | pd.Series):
        return np.concatenate([one for one in pieces if len(one)])
    joined = pd.concat([one for one in pieces if len(one)])
    if first.ndim == 1:
        return joined
    # Where the partitions' categories differ, pandas has dropped the dtype.
    return joined.astype(dict.fromkeys(first.select_dtypes("category"), "category"))


def _survey(part: Part | None, has_classes: bool) -> tuple[Any, ...] | None:
    """Return a partition's length, and what no sample can tell of its targets.

    That is their ends, or the classes with the first row and total weight of each.
    """
    if part is None:
        return None
    y, unknown = split_unknown(frames.for_numpy(part[1]))
    n_rows = len(weights := part[2])
    if not has_classes:
        y = inputs.check_real_targets(y, n_rows).reshape(n_rows, -1)
        y = np.sort(y if unknown is None else np.where(unknown, np.nan, y), axis=0)
        ranks, n_known = np.arange(n_rows)[:, None], (~np.isnan(y)).sum(axis=0)
        is_end = (ranks < n_known) & (np.minimum(ranks, n_known - ranks) < _N_ENDS)
        return n_rows, y[is_end.any(axis=1)], None, None
    if (y := labels.check_labels(y, n_rows)).ndim == 2:
        return n_rows, y[:0].copy(), None, None
    classes, first, codes = np.unique(y, True, True)
    return n_rows, classes, first, np.bincount(codes, weights)


def _encode(
    model: Any,
    fitted: dict[str, Any],
    schema: Schema,
    params: dict[str, Any],
    ranges: np.ndarray | None,
    part: Part,
    start: int,
) -> np.ndarray:
    """Read the features as `predict` does, and the targets as a first chunk's."""
    (X, y, weights), model = part, copy.copy(model)
    vars(model).update(fitted)
    table, _ = read_table(model, X, schema, learn=False)
    named = [model.classes_] if is_classifier(model) else []
    params = params | {"categorical_features": None}
    rows = model._read(table[:, :1], y, *named, weights, params).rows._replace(X=table)
    if ranges is not None:
        rows = rows._replace(y=rows.y.clip(*ranges))
    return as_matrix(rows, start + np.arange(rows.size))
