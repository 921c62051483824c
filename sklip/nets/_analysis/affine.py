"""Splits a fitted model into its net and the affine steps that come before it."""

import math
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn import decomposition, preprocessing, random_projection
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.nn import functional as F

from sklip._common import frames
from sklip._common.inputs import check_memory
from sklip.nets._core import BaseNet, FittedNet

# Exact classes, since a subclass may transform differently.
_DIVIDING = (
    preprocessing.StandardScaler,
    preprocessing.RobustScaler,
    preprocessing.MaxAbsScaler,
)
_PROJECTING = (
    decomposition.FastICA,
    decomposition.TruncatedSVD,
    random_projection.GaussianRandomProjection,
    random_projection.SparseRandomProjection,
)
_PRINCIPAL = (decomposition.PCA, decomposition.IncrementalPCA)


def _steps(model: Any) -> list[Any]:
    """Return the steps that `model` runs, through pipelines and searches."""
    if isinstance(model, Pipeline):
        return [inner for _, step in model.steps for inner in _steps(step)]
    if isinstance(model, FrozenEstimator):
        return _steps(model.estimator)
    if hasattr(model, "best_estimator_"):
        return _steps(model.best_estimator_)
    is_identity = type(model) is preprocessing.FunctionTransformer and not model.func
    return [] if is_identity or model in (None, "passthrough") else [model]


def split_model(model: Any, *, classifier: bool = False) -> tuple[list[Any], FittedNet]:
    """Return the transformers of a fitted model, and its net."""
    check_is_fitted(model)
    *transformers, last = _steps(model) or [model]
    name = type(last).__name__
    if not isinstance(last, BaseNet):
        raise TypeError(
            "The model must be one of sklip's nets, or a pipeline that ends in one. "
            f"Got {name}."
        )
    net = last._fitted()
    if not net.is_continuous:
        raise ValueError(
            f"{name} starts with trees, whose outputs jump. It is not differentiable, "
            "and has no Lipschitz bound."
        )
    if classifier and net.classes is None:
        raise TypeError(
            f"{name} is not a classifier. A regressor's predictions move by at most "
            "its lipschitz_bound() times the change in its input."
        )
    return transformers, net


def transform(transformers: list[Any], X: Any) -> Any:
    """Return `X` as the net after `transformers` sees it."""
    for transformer in transformers:
        X = transformer.transform(X)
    return X


def split_classifier(model: Any, X: Any) -> tuple["LinearPart", FittedNet, Any]:
    """Return the linear part of a classifier's transformers, its net, and its input."""
    transformers, net = split_model(model, classifier=True)
    if not transformers:
        identity = sparse.eye_array(math.prod(net.input_shape))
        return LinearPart(identity, net.input_shape), net, X
    columns = _fitted_columns(transformers[0], X)
    matrix = _product(transformers, columns.shape[0]) @ columns
    # A copy, which steps may overwrite. Centring in float32 would move a row by far
    # more than the net's own rounding.
    inputs = transform(transformers, frames.float64_copy(X))
    return LinearPart(matrix, net.input_shape), net, inputs


def _fitted_columns(step: Any, X: Any) -> Any:
    """Return the matrix from the columns of `X` to those that `step` was fitted on.

    A ColumnTransformer finds a frame's columns by name, wherever they stand.
    """
    if (names := frames.column_names(X)) and hasattr(step, "feature_names_in_"):
        places = {name: i for i, name in enumerate(names)}
        matrix = sparse.dok_array((len(step.feature_names_in_), len(names)))
        for row, name in enumerate(step.feature_names_in_):
            if name in places:
                matrix[row, places[name]] = 1
        if matrix.nnz:
            return matrix.tocsr()
    n_features = getattr(step, "n_features_in_", None) or np.shape(X)[-1]
    return sparse.eye_array(n_features, format="csr")


class LinearPart(nn.Module):
    """Maps a change of the user's features to the change of the net's input."""

    def __init__(self, matrix: Any, output_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.n_features, self.output_shape = matrix.shape[1], output_shape
        # No norm of a matrix exceeds its largest absolute row or column sum.
        self.largest_sum = max(float(abs(matrix).sum(axis).max()) for axis in (0, 1))
        if _is_diagonal(matrix):
            weight = matrix.diagonal()
        else:
            what = "The matrix of the pipeline's steps"
            check_memory(8 * np.prod(matrix.shape, dtype=float), what, _ADVICE)
            weight = matrix.toarray() if sparse.issparse(matrix) else matrix
        # Not a buffer: inputs take the type of the net's own parameters.
        self.weight = torch.tensor(weight, dtype=torch.float64)

    @property
    def is_identity(self) -> bool:
        return self.weight.ndim == 1 and bool((self.weight == 1).all())

    def preimage(self, changes: Tensor) -> Tensor:
        """Return changes of the features that come nearest to these flat ones."""
        if self.weight.ndim == 1:
            return (changes / self.weight).nan_to_num(0.0, 0.0, 0.0)
        return changes @ torch.linalg.pinv(self.weight).T

    def forward(self, change: Tensor) -> Tensor:
        wide, weight = change.double(), self.weight.to(change.device)
        image = wide * weight if weight.ndim == 1 else F.linear(wide, weight)
        return image.to(change.dtype).reshape(-1, *self.output_shape)


_ADVICE = (
    "To measure in the units that the net sees, pass the net alone, as in "
    "`pipeline[-1]` with `pipeline[:-1].transform(X)`."
)


def _is_diagonal(matrix: Any) -> bool:
    if not sparse.issparse(matrix) or matrix.shape[0] != matrix.shape[1]:
        return False
    return bool(matrix.count_nonzero() == np.count_nonzero(matrix.diagonal()))


def _product(steps: list[Any], n_features: int) -> Any:
    matrix = sparse.eye_array(n_features, format="csr")
    for step in steps:
        matrix = _matrix(step, matrix.shape[0]) @ matrix
    return matrix


def _matrix(step: Any, n_features: int) -> Any:
    """Return the (outputs, inputs) matrix of a transformer, or refuse it."""
    kind, identity = type(step), sparse.eye_array(n_features, format="csr")
    if kind in (*_DIVIDING, preprocessing.MinMaxScaler) and not getattr(
        step, "clip", False
    ):
        if step.scale_ is None or not getattr(step, "with_std", True):
            return identity
        scale = step.scale_.astype(np.float64)
        return sparse.diags_array(1 / scale if kind in _DIVIDING else scale).tocsr()
    if kind in _PROJECTING or (kind in _PRINCIPAL and not step.whiten):
        return step.components_.astype(np.float64)
    if kind in _PRINCIPAL:
        spread = np.sqrt(step.explained_variance_)
        spread = np.maximum(spread, np.finfo(spread.dtype).eps)
        return step.components_.astype(np.float64) / spread[:, None]
    if kind is LinearDiscriminantAnalysis:
        return step.scalings_.T[: len(step.get_feature_names_out())]
    if isinstance(step, SelectorMixin) and kind.transform is SelectorMixin.transform:
        return identity[step.get_support(indices=True)]
    if kind is FeatureUnion:
        return _side_by_side(
            step, [(*part, identity) for part in step.transformer_list]
        )
    if kind is ColumnTransformer:
        parts = [
            (name, part, identity[_positions(step, columns)])
            for name, part, columns in step.transformers_
        ]
        return _side_by_side(step, parts)
    clips = " with clip=True" if getattr(step, "clip", False) else ""
    raise ValueError(
        f"The step {kind.__name__}{clips} is not known to be affine, so distances "
        f"cannot be carried through it. {_ADVICE}"
    )


def _side_by_side(union: Any, parts: list[tuple[str, Any, Any]]) -> Any:
    weights = union.transformer_weights or {}
    blocks = [
        _product(_steps(part), columns.shape[0]) @ columns * weights.get(name, 1)
        for name, part, columns in parts
        if part != "drop" and columns.shape[0]
    ]
    return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")


def _positions(step: ColumnTransformer, columns: Any) -> np.ndarray:
    """Return the positions of columns given in any form that `step` accepts."""
    names = {name: i for i, name in enumerate(getattr(step, "feature_names_in_", ()))}
    everything = np.arange(step.n_features_in_)
    if isinstance(columns, slice):
        # A slice of names includes its end.
        stop = names[columns.stop] + 1 if columns.stop in names else columns.stop
        return everything[names.get(columns.start, columns.start) : stop : columns.step]
    return everything[[names.get(each, each) for each in np.ravel(columns).tolist()]]
