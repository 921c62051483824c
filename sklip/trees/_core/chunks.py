"""The steps that both mixins take with rows to learn from."""

from typing import Any

from sklip._input.schema import Schema
from sklip._input.tables import Table, read_table
from sklip._sgt.samples import Chunk, Samples
from sklip._sgt.settings import Settings
from sklip._sgt.stream import Stream


def read_features(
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
