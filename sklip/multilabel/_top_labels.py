"""The best few labels of each row, by name."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklip._base.arrays import row_blocks
from sklip._base.params import BOOL, check_param
from sklip._base.ranking import best_columns, inner_model, label_scores
from sklip._base.saving import public
from sklip._input.inputs import take_rows


@public("sklip.multilabel")
def top_labels(
    model: BaseEstimator,
    X: Any,
    k: int,
    *,
    label_names: ArrayLike | None = None,
    return_scores: bool = False,
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Return each row's k likeliest labels, the likeliest first.

    Labels are ranked by `predict_proba` or, if the model has none, by
    `decision_function`. Of labels with equal scores, the earlier column comes first.
    Rows are scored in blocks, so memory does not grow with rows times labels.

    Parameters
    ----------
    model : estimator
        Any fitted classifier, or a pipeline or search that ends in one.
    X : array-like of shape (n_samples, n_features)
        The rows, in any form that `model` takes.
    k : int
        How many labels to return for each row.
    label_names : array-like of shape (n_labels,), default=None
        A name for each label, such as a ``MultiLabelBinarizer``'s `classes_`. None
        means the `label_names_in_` that a sklip classifier records from a frame `y`,
        or the classes of a plain classifier, or else the labels' positions.
    return_scores : bool, default=False
        Whether to return the labels' scores too.

    Returns
    -------
    labels : ndarray of shape (n_samples, k)
        The labels.
    scores : ndarray of shape (n_samples, k)
        Their probabilities or decision values. Only if `return_scores` is true.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklip import MLkNN
    >>> from sklip.multilabel import top_labels
    >>> X = [[0.0], [0.1], [0.2], [0.3], [1.0], [1.1], [1.2], [1.3]]
    >>> y = pd.DataFrame([[1, 0, 1]] * 4 + [[0, 1, 1]] * 4, columns=["a", "b", "c"])
    >>> top_labels(MLkNN(3).fit(X, y), [[0.15], [1.15]], 2).tolist()
    [['c', 'a'], ['c', 'b']]
    """
    check_is_fitted(model)
    check_param("return_scores", return_scores, BOOL)
    inner, columns, values = inner_model(model), [], []
    for block in _blocks(X, len(getattr(inner, "classes_", ()))):
        scores = label_scores(model, block)
        columns.append(best_columns(scores, k))
        values.append(np.take_along_axis(scores, columns[-1], axis=1))
    n_labels = scores.shape[1]
    if label_names is None:
        label_names = _known_names(inner, n_labels)
    if (names := np.asarray(label_names)).shape != (n_labels,):
        raise ValueError(f"label_names has {names.size} names for {n_labels} labels.")
    best = names[np.vstack(columns)]
    return (best, np.vstack(values)) if return_scores else best


def _blocks(X: Any, n_labels: int) -> Iterator[Any]:
    """Yield blocks of rows, or `X` itself if it is small or cannot be cut."""
    shape = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", (0,))
    blocks = list(row_blocks(shape[0], n_labels)) if isinstance(shape[0], int) else []
    X = X.tocsr() if sparse.issparse(X) else X
    return (take_rows(X, rows) for rows in blocks) if len(blocks) > 1 else iter([X])


def _known_names(model: Any, n_labels: int) -> np.ndarray:
    for attribute in "label_names_in_", "classes_":
        names = getattr(model, attribute, None)
        if isinstance(names, np.ndarray) and names.shape == (n_labels,):
            return names
    return np.arange(n_labels)
