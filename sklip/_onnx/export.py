"""`to_onnx`: it puts a graph together, and checks it against the model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sklip._base.arrays import row_blocks
from sklip._base.decision import proba_to_codes
from sklip._base.locks import reads
from sklip._base.optional import require
from sklip._base.saving import public
from sklip._base.wrappers import THRESHOLDS, unwrap
from sklip._input import frames
from sklip._input.labels import is_multilabel
from sklip.trees import SGTClassifier, SGTRegressor

if TYPE_CHECKING:
    import onnx

    from sklip._onnx.columns import Columns
    from sklip._onnx.graph import Answer

_TREES = SGTClassifier, SGTRegressor
_CELLS_AT_ONCE = 2**18


@public("sklip")
def to_onnx(model: Any, X: Any) -> onnx.ModelProto:
    """Return one ONNX graph from raw columns to the model's answers.

    The graph is run on `X` in ONNX Runtime, and is returned only if it answers as the
    model does. It needs the ``onnx`` extra. See the :doc:`guide </guides/shipping>`.

    Parameters
    ----------
    model : estimator
        Fitted trees, a dense net or an SGT network; or a search or pipeline around one,
        with the steps that :func:`sklip.nets.export_module` takes.
    X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
        Rows to check the graph on, in the form that it is to take.

    Returns
    -------
    graph : onnx.ModelProto
        For a frame or dicts, it has an input of shape (n,) for each column, by name.
        Text categories are strings, with "" for a gap. The rest are doubles, with NaN
        for a gap, and times in seconds since 1970. For an array it has one matrix of
        doubles, ``X``. The outputs are ``label`` and ``probabilities``, or
        ``prediction``, in the shapes that the model gives.

    Examples
    --------
    >>> import onnxruntime
    >>> from sklearn.datasets import load_iris
    >>> from sklip import SGTClassifier, to_onnx
    >>> X, y = load_iris(return_X_y=True)
    >>> graph = to_onnx(SGTClassifier(random_state=0).fit(X, y), X)
    >>> session = onnxruntime.InferenceSession(graph.SerializeToString())
    >>> session.run(["label"], {"X": X[::50]})[0].tolist()
    [0, 1, 2]
    """
    steps, estimators = unwrap(model)
    for one in estimators:
        if isinstance(one, THRESHOLDS):
            raise TypeError(
                f"{type(one).__name__} cannot be exported. Export the classifier in "
                "it, and apply the threshold to the probabilities."
            )
    last = estimators[-1]
    if not (isinstance(last, _TREES) or hasattr(last, "_trainer")):
        raise TypeError(
            f"{type(last).__name__} cannot be exported: to_onnx takes SGTClassifier, "
            "SGTRegressor and sklip's nets. Save it with pickle."
        )
    require("to_onnx", "onnx", "onnxruntime")
    # Under the lock, or another thread could train the model before it is checked.
    return reads(_export)(last, model, steps, frames.collected(X))


def _export(last: Any, model: Any, steps: list[Any], X: Any) -> onnx.ModelProto:
    from sklip._onnx import graph, trees
    from sklip._onnx.columns import Columns

    fitted, classes = last._fitted(), getattr(last, "classes_", None)
    predicted = model.predict(X)  # It refuses rows that do not suit the model.
    if not len(predicted):
        raise ValueError("X needs at least one row to check the graph on.")
    if getattr(X, "ndim", 2) > 2:
        raise ValueError(
            "X has more than two dimensions, but to_onnx takes a table. For images, "
            "pass sklip.nets.export_module(model) to torch.onnx.export."
        )
    if steps and fitted.schema and fitted.schema.categories:
        raise ValueError(
            "Categories cannot be exported through a pipeline's steps. Export the last "
            "step alone, and apply the others beforehand."
        )
    columns = Columns(X, None if steps else fitted.schema)
    g = graph.Graph([*columns.names, "X"])
    table = columns.build(g)
    if steps or not isinstance(last, _TREES):  # Only these load torch.
        require("to_onnx", "onnxscript")
        from sklip._onnx import nets

        table = nets.run_steps(g, steps, table) if steps else table
    if isinstance(last, _TREES):
        answer = trees.stream_answer(g, fitted, table)
    else:
        answer = nets.net_answer(g, last, table)
    width = predicted.shape[1:]
    if classes is None:
        g.output("prediction", g("Reshape", answer.name, [-1, *width]), float, *width)
        [found] = _run(result := g.finish(), columns)
        _check(found, predicted, answer)
        return result
    cut = getattr(last, "threshold", 0.5) if is_multilabel(classes) else None
    names = _class_names(classes[0] if is_multilabel(classes) else classes)
    chosen = g("Gather", names, graph.likeliest(g, answer.name, len(classes), cut))
    g.output("label", chosen, names.dtype, *width)
    g.output("probabilities", answer.name, float, len(classes))
    label, found = _run(result := g.finish(), columns)
    _check(found, proba := model.predict_proba(X), answer)
    # Where rounding alone breaks a tie, either label is right.
    is_tie = proba_to_codes(found, cut) != proba_to_codes(proba, cut)
    _refuse_unless((label == predicted) | is_tie, label, predicted)
    return result


def _class_names(classes: np.ndarray) -> np.ndarray:
    names = np.array(classes.tolist()) if classes.dtype == object else classes
    if names.dtype.kind not in "biufU":
        raise ValueError(
            f"The class {classes[0]!r} cannot be exported, since a graph gives only "
            "text and numbers. Convert y to text, and fit again."
        )
    return classes.astype(object) if names.dtype.kind == "U" else names


def _run(graph: onnx.ModelProto, columns: Columns) -> list[np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    blocks = row_blocks(columns.table.shape[0], columns.table.shape[1], _CELLS_AT_ONCE)
    parts = [session.run(None, columns.feeds(rows)) for rows in blocks]
    return list(map(np.concatenate, zip(*parts, strict=True)))


def _check(found: np.ndarray, expected: np.ndarray, answer: Answer) -> None:
    is_close = np.isclose(found, expected, answer.rtol, answer.atol)
    _refuse_unless(is_close, found, expected)


def _refuse_unless(is_same: np.ndarray, found: np.ndarray, expected: Any) -> None:
    if len(rows := np.unique(np.nonzero(~is_same)[0])):
        raise ValueError(
            f"The graph differs from the model on {len(rows):,} of {len(found):,} rows"
            f", so it is not returned. For row {rows[0]} it gives {found[rows[0]]}, "
            f"and the model {expected[rows[0]]}."
        )
