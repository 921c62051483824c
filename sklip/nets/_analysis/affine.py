"""scikit-learn's fitted transformers as matrices. Nothing here needs any rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import decomposition, impute, preprocessing, random_projection
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import FeatureUnion

from sklip._base.arrays import to_dense
from sklip._base.memory import check_memory
from sklip._base.overrides import library_class, overridden_method

_PROJECTING = (
    decomposition.TruncatedSVD,
    random_projection.GaussianRandomProjection,
    random_projection.SparseRandomProjection,
)
_PRINCIPAL = (decomposition.PCA, decomposition.IncrementalPCA)
# By name, since scikit-learn does not let its experimental imputer be imported freely.
_IMPUTERS = ("SimpleImputer", "KNNImputer", "IterativeImputer", "MissingIndicator")


@dataclass(frozen=True)
class Affine:
    """The map ``matrix @ (x - centre) + shift``. None stands for zeros."""

    #: A dense or CSR array of shape (n_outputs, n_inputs), in float64.
    matrix: Any
    centre: np.ndarray | None = None
    shift: np.ndarray | None = None
    #: Whether the step subtracts before it multiplies, which rounds far less.
    centres_first: bool = True
    #: Whether it only picks columns, which does not round at all.
    is_exact: bool = False


@dataclass(frozen=True)
class Branch:
    """One of the transformers whose outputs are concatenated."""

    transformer: Any
    #: Positions among the fitted columns. One int passes a column as a vector, and
    #: None passes the whole input.
    columns: np.ndarray | int | None
    weight: float


def selection(positions: Any, n_columns: int) -> Any:
    """Return the matrix that picks the columns at `positions`."""
    return sparse.eye_array(n_columns, format="csr")[np.asarray(positions, dtype=int)]


def as_weight(matrix: Any, advice: str) -> np.ndarray:
    """Return the diagonal of a sparse diagonal matrix, and any other as a dense one."""
    is_square = sparse.issparse(matrix) and matrix.shape[0] == matrix.shape[1]
    if is_square and matrix.count_nonzero() == np.count_nonzero(matrix.diagonal()):
        return matrix.diagonal()
    n_bytes = 16 * math.prod(matrix.shape)  # torch takes a copy
    check_memory(n_bytes, "The matrix of the pipeline's steps", advice)
    return to_dense(matrix)


def is_imputer(step: Any) -> bool:
    """Tell whether `step` fills in missing values, or marks them."""
    return library_class(step).__name__ in _IMPUTERS


def affine_form(step: Any) -> Affine | None:
    """Return what a single step computes, or None if it is not known to be affine.

    An imputer's form holds for rows without missing values.
    """
    kind = library_class(step)
    if overridden_method(step) or getattr(step, "clip", False):
        return None
    if isinstance(step, SelectorMixin):
        kept = step.get_support()
        return Affine(selection(np.flatnonzero(kept), len(kept)), is_exact=True)
    if is_imputer(step):
        return Affine(_imputer_matrix(step), is_exact=True)
    if kind is LinearDiscriminantAnalysis:
        matrix = step.scalings_.T[: len(step.get_feature_names_out())]
        return Affine(_double(matrix), step.xbar_ if step.solver == "svd" else None)
    if kind in _PROJECTING:
        return Affine(_double(step.components_))
    if kind is decomposition.FastICA:
        return Affine(_double(step.components_), step.mean_ if step.whiten else None)
    if kind in _PRINCIPAL:
        matrix = _double(step.components_)
        if step.whiten:
            spread = np.sqrt(step.explained_variance_)
            matrix = matrix / np.maximum(spread, np.finfo(spread.dtype).eps)[:, None]
        return Affine(matrix, step.mean_, centres_first=False)
    return _scaler_form(step, kind)


def _double(matrix: Any) -> Any:
    convert = sparse.csr_array if sparse.issparse(matrix) else np.asarray
    return convert(matrix, dtype=float)


def _scaler_form(step: Any, kind: type) -> Affine | None:
    if kind is preprocessing.MinMaxScaler:
        return Affine(diagonal(step.scale_), shift=step.min_)
    if kind is preprocessing.StandardScaler:
        divides, centre = step.with_std, step.mean_ if step.with_mean else None
    elif kind is preprocessing.RobustScaler:
        divides = step.with_scaling
        centre = step.center_ if step.with_centering else None
    elif kind is preprocessing.MaxAbsScaler:
        divides, centre = True, None
    else:
        return None
    scale = _double(step.scale_) if divides else np.ones(step.n_features_in_)
    return Affine(diagonal(1 / scale), centre)


def diagonal(factors: np.ndarray) -> Any:
    """Return a diagonal matrix. NaN, as for a column with no values, counts as 0."""
    return sparse.diags_array(np.nan_to_num(_double(factors))).tocsr()


def _imputer_matrix(step: Any) -> Any:
    """Return the columns that an imputer keeps, over a zero row for each indicator."""
    n_inputs, outputs = step.n_features_in_, step.get_feature_names_out()
    marker = step if isinstance(step, impute.MissingIndicator) else step.indicator_
    n_indicators = 0 if marker is None else len(marker.features_)
    names = getattr(step, "feature_names_in_", [f"x{i}" for i in range(n_inputs)])
    kept = np.flatnonzero(np.isin(names, outputs[: len(outputs) - n_indicators]))
    indicators = sparse.csr_array((n_indicators, n_inputs))
    return sparse.vstack([selection(kept, n_inputs), indicators], format="csr")


def branches(step: Any) -> list[Branch] | None:
    """Return the branches of a ColumnTransformer or FeatureUnion, else None."""
    if overridden_method(step):
        return None
    if isinstance(step, FeatureUnion):
        listed = [(name, part, None) for name, part in step.transformer_list]
    elif isinstance(step, ColumnTransformer):
        listed = [
            (name, part, _positions(step, columns))
            for name, part, columns in step.transformers_
        ]
    else:
        return None
    weights = step.transformer_weights or {}
    return [
        Branch(part, columns, weights.get(name, 1))
        for name, part, columns in listed
        if part != "drop" and (columns is None or np.size(columns))
    ]


def _positions(step: ColumnTransformer, columns: Any) -> Any:
    """Return the positions of columns given in any form that `step` accepts."""
    names = {name: i for i, name in enumerate(getattr(step, "feature_names_in_", ()))}
    everything = np.arange(step.n_features_in_)
    if isinstance(columns, slice):
        # A slice of names includes its end.
        stop = names[columns.stop] + 1 if columns.stop in names else columns.stop
        return everything[names.get(columns.start, columns.start) : stop : columns.step]
    found = everything[[names.get(each, each) for each in np.ravel(columns).tolist()]]
    return found if np.ndim(columns) else int(found[0])
