"""The steps that both mixins take with rows to learn from."""

from typing import Any

from sklip._input.frames import is_dask
from sklip._input.groups import check_groups
from sklip._input.partitions import collected_together
from sklip._input.schema import Schema
from sklip._input.tables import Table, read_table
from sklip._sgt.samples import Chunk, Samples
from sklip._sgt.settings import Settings
from sklip._sgt.stream import Stream
from sklip.trees._core.cluster import fit_partitions


def learn_table(model: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> Any:
    """Do a `fit`, and return `model`."""
    if is_dask(X) and X.ndim == 2 and hasattr(model, "_fits_partitions"):
        return fit_partitions(model, X, y, sample_weight, groups)
    params = model._tree_params()
    *rows, groups = collected_together(X, y, sample_weight, groups)
    chunk = model._read(*rows, params, is_whole=True)
    model._fit(chunk, params, check_groups(groups, chunk.rows.size))
    return model


def learn_chunk(model: Any, *rows: Any, respond: bool, **classes: Any) -> Any:
    """Learn `X`, `y` and weights. To `respond`, return raw outputs from before each."""
    params = model._tree_params()
    chunk = model._read(*collected_together(*rows), params, **classes)
    return model._partial_fit(chunk, params["n_jobs"], respond)


def read_X(
    model: Any, X: Any, sample_weight: Any, params: dict[str, Any], is_whole: bool
) -> tuple[Table, Schema, Stream | None]:
    """Encode rows to learn from. Also return the trees that they add to, if any."""
    trees = None if is_whole else getattr(model, "_stream", None)
    if not trees:
        model._forget_fit()
    table, schema = read_table(
        model,
        X,
        trees.schema if trees else None,
        learn="keeps_schema" not in params,
        weights=sample_weight,
        is_whole=is_whole,
        categorical_features=params["categorical_features"],
        may_widen=True,
    )
    if trees and schema.n_features > trees.schema.n_features:
        settings = trees.settings.widened(schema.n_features, params)
        model._add_columns(settings, schema)
        trees = model._stream
    return table, schema, trees


def first_chunk(
    rows: Samples,
    schema: Schema,
    task: str,
    n_columns: int,
    params: dict[str, Any],
    is_whole: bool,
) -> Chunk:
    """Return the rows that start a model, with the settings that they call for."""
    if not rows.weight.any():
        raise ValueError(
            "The first rows must have at least one weight that is not zero, in a row "
            "whose target is known."
        )
    return Chunk(
        rows, schema, Settings.start(task, n_columns, rows.X, params, is_whole)
    )
