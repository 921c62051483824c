"""The steps that both mixins take with rows to learn from."""

from typing import Any, TypeVar

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sklip._base.estimator import transactional
from sklip._base.locks import writes
from sklip._input.frames import is_dask
from sklip._input.groups import check_groups
from sklip._input.partitions import collected_together
from sklip._input.schema import Schema
from sklip._input.tables import Table, read_table
from sklip._sgt.samples import Chunk, Samples
from sklip._sgt.settings import Settings
from sklip._sgt.stream import Stream
from sklip.trees._core.cluster import fit_partitions

Model = TypeVar("Model", bound=BaseEstimator)


@writes
@transactional
def fit(
    self: Model,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
) -> Model:
    """Learn a whole table afresh, in shuffled passes over its rows.

    Parameters
    ----------
    X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
        The rows. Values may be missing. For Dask, see :doc:`/guides/cluster`.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        A classifier's classes or 0/1 label matrix, or a regressor's targets. Among
        several labels or targets, NaN means not known.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row. A row without weight is left out.
    groups : array-like of shape (n_samples,), default=None
        The group of each row, such as a patient. Where rows are held out, as for a
        stack's weights, a group stays together, and so do copies of a row.

    Returns
    -------
    self : estimator
        This estimator.
    """
    if is_dask(X) and X.ndim == 2 and hasattr(self, "_fits_partitions"):
        return fit_partitions(self, X, y, sample_weight, groups)
    params = self._tree_params()
    *rows, groups = collected_together(X, y, sample_weight, groups)
    chunk = self._read(*rows, params, is_whole=True)
    self._fit(chunk, params, check_groups(groups, chunk.rows.size))
    return self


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
    settings = Settings.start(task, n_columns, rows.X, params, is_whole)
    return Chunk(rows, schema, settings)
