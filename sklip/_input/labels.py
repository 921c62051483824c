"""Class labels and label matrices: checking, coding and weighting.

`classes_` alone says what a classifier predicts. For plain classes it is the sorted
labels. For L labels it has shape (L, 2), each row [0, 1] in the dtype of `y`: the one
form that scikit-learn's scorers and `cross_val_predict` both accept beside (n, L)
probabilities.

    y = check_labels(y, n_samples)
    self.classes_ = find_classes(y)       # or stream_classes, in partial_fit
    codes = encode_labels(y, self.classes_)
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import assert_all_finite, column_or_1d

from sklip._base.params import Real, Rule, check_param, invalid_parameter
from sklip._input import frames
from sklip._input.inputs import MISSING_TARGET, check_n_rows, require_y

Labels: TypeAlias = np.ndarray | sparse.csr_array
ClassWeight = str | Mapping[Any, float] | Sequence[Mapping[Any, float]] | None

CLASS_WEIGHT = [
    None,
    "balanced",
    Rule("a dict, or a list of them", lambda w: isinstance(w, Mapping | list | tuple)),
]
_WEIGHT = Real(0, closed="left")
_TAG_LISTS = (list, tuple, set, frozenset, np.ndarray)
_BINARIZE = (
    "Turn lists of labels into a 0/1 matrix with "
    "sklearn.preprocessing.MultiLabelBinarizer."
)


def is_multilabel(classes: np.ndarray) -> bool:
    """Tell whether `classes` belongs to a label matrix."""
    return classes.ndim == 2


def check_labels(y: ArrayLike | None, n_samples: int) -> Labels:
    """Return `y` as a vector of classes, or as a 0/1 matrix (CSR if it was sparse)."""
    require_y(y)
    labels: Any = y
    if sparse.issparse(labels) and (labels.ndim == 1 or labels.shape[1] == 1):
        labels = labels.toarray()
    if sparse.issparse(labels):
        labels = sparse.csr_array(labels, copy=True)
        labels.sum_duplicates()
        labels.eliminate_zeros()
        _check_indicators(labels.data)
    else:
        labels = _to_array(labels)
        if labels.ndim == 2 and labels.shape[1] > 1:
            _check_indicators(labels, frames.column_names(y))
        else:
            labels = labels if labels.ndim == 1 else column_or_1d(labels, warn=True)
            _check_discrete(labels, "y")
    check_n_rows(labels.shape[0], n_samples)
    return labels


def _to_array(values: Any) -> np.ndarray:
    """Convert to an array, giving numbers held as objects their own dtype."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"y has rows of different lengths. {_BINARIZE}") from error
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        objects = np.array(values, dtype=object)  # NumPy has spelt a NaN as "nan".
        return objects if frames.missing_mask(objects).any() else array
    if array.dtype == object:
        if any(issubclass(kind, _TAG_LISTS) for kind in set(map(type, array.flat))):
            raise ValueError(f"y holds a collection of labels a row. {_BINARIZE}")
        return frames.unboxed(array)
    return array


def _check_indicators(values: np.ndarray, names: list[Any] | None = None) -> None:
    """Refuse the entries of a label matrix, unless all are 0 or 1, with the cause."""
    if values.dtype.kind in "biuf" and not ((values != 0) & (values != 1)).any():
        return
    flat = values.ravel()
    if (wrong := frames.missing_mask(flat)).any():
        advice = MISSING_TARGET
    else:
        listed = flat.tolist()
        distinct = set(map(str, listed))
        wrong = np.array([value not in (0, 1, "0", "1") for value in listed])
        if not wrong.any():
            wrong = np.array([not isinstance(value, int | float) for value in listed])
            advice = "Turn it into numbers, for example with y.astype(int)."
        elif len(distinct) <= 2:
            advice = (
                f"Mark the labels that are on, as in y == {max(listed, key=str)!r}."
            )
        else:
            advice = (
                "If its columns are targets with many classes each, fit a model to "
                "each with sklearn.multioutput.MultiOutputClassifier. If its rows list "
                "labels, use sklearn.preprocessing.MultiLabelBinarizer."
            )
    first = int(wrong.argmax())
    where = f" in column {names[first % len(names)]!r}" if names else ""
    raise ValueError(
        "A label matrix must hold only 0 and 1, but y holds "
        f"{flat[first : first + 1].tolist()[0]!r}{where}. {advice}"
    )


def _check_discrete(labels: np.ndarray, name: str) -> None:
    advice = f" {MISSING_TARGET}" if name == "y" else ""
    if labels.dtype.kind == "f":
        if np.isnan(labels).any():
            raise ValueError(f"Input {name} contains NaN.{advice}")
        assert_all_finite(labels, input_name=name)
        fractions = labels[labels != np.floor(labels)]
        if fractions.size:
            raise ValueError(
                f"Unknown label type: continuous. {name} holds {fractions[0]}, and a "
                "classifier needs discrete classes."
            )
    elif labels.dtype.kind not in "biuUS":
        odd = [label for label in labels.tolist() if not isinstance(label, str)]
        if odd:
            missing = [label for label in odd if frames.is_missing(label)]
            raise ValueError(
                f"Unknown label type: {name} holds {(missing or odd)[0]!r}. Classes "
                "must be all strings, all integers or all booleans, and none may be "
                f"missing.{advice if missing else ''}"
            )


def find_classes(y: Labels) -> np.ndarray:
    """Return `classes_` for the checked labels of a whole training set."""
    if y.ndim == 2:
        return np.tile(np.array([0, 1], dtype=y.dtype), (y.shape[1], 1))
    classes = np.unique(y)
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs at least 2 classes, but got {len(classes)} class: "
            f"{classes.tolist()}."
        )
    return classes


def stream_classes(
    y: Labels,
    classes: ArrayLike | None,
    fitted: np.ndarray | None,
    *,
    grow: bool = False,
) -> np.ndarray:
    """Return `classes_` for a chunk, given `classes` and the `classes_` so far, if any.

    A label matrix names its own labels, so `classes` is not read for one. With
    `grow`, `classes` may add to those so far; `moved_classes` then says where they are.
    """
    if y.ndim == 2:
        return find_classes(y) if fitted is None else fitted
    if classes is None:
        if fitted is None:
            raise ValueError(
                "classes must be passed on the first call to partial_fit. A call with "
                "no rows does not count."
            )
        return fitted
    listed = _to_array(list(classes) if isinstance(classes, set) else classes).ravel()
    _check_discrete(listed, "classes")
    listed = find_classes(listed)
    if fitted is None:
        return listed
    if is_multilabel(fitted) or listed.tolist() == fitted.tolist():
        return fitted
    if grow and set(fitted.tolist()) < set(listed.tolist()):
        return listed
    raise ValueError(
        f"classes={listed.tolist()} is not the same as on the last call to "
        f"partial_fit, which was {fitted.tolist()}."
        + (" Classes may be added, but none may be left out." if grow else "")
    )


def moved_classes(fitted: np.ndarray | None, classes: np.ndarray) -> np.ndarray | None:
    """Return the position in `classes` of each class so far, or None if none is new."""
    if fitted is None or len(fitted) == len(classes):
        return None
    return classes.searchsorted(fitted)


def encode_labels(y: Labels, classes: np.ndarray) -> Labels:
    """Return int32 positions in `classes`, or a uint8 matrix as sparse as `y`."""
    expected = f"{len(classes)} labels" if is_multilabel(classes) else "one column"
    found = f"{y.shape[1]} labels" if y.ndim == 2 else "one column"
    if found != expected:
        raise ValueError(f"y has {found}, but the model was fitted with {expected}.")
    if y.ndim == 2:
        return y.astype(np.uint8)
    if len(y) == 1 and y.item() in (listed := classes.tolist()):  # NumPy is slow here.
        return np.array([listed.index(y.item())], np.int32)
    if y.dtype.kind == classes.dtype.kind == "i" and y.size:
        is_range = classes[0] == 0 and classes[-1] == len(classes) - 1
        if is_range and y.min() >= 0 and y.max() < len(classes):  # No search is needed.
            return y.astype(np.int32)
    if (y.dtype.kind in "biuf") == (classes.dtype.kind in "biuf"):
        codes = np.minimum(classes.searchsorted(y), len(classes) - 1)
        unknown = y[classes[codes] != y]
        if not unknown.size:
            return codes.astype(np.int32)
        advice = ""
    else:
        unknown, advice = y, " Give y one dtype, text or numbers, in every chunk."
    raise ValueError(
        f"y holds {np.unique(unknown)[:10].tolist()}, which is not in classes "
        f"{classes.tolist()}.{advice}"
    )


def decode_labels(codes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return class positions, or a boolean matrix, in the user's own labels."""
    return codes.astype(classes.dtype) if is_multilabel(classes) else classes[codes]


def class_weight_table(
    class_weight: ClassWeight,
    classes: np.ndarray,
    codes: Labels,
    sample_weight: NDArray[np.float64],
    *,
    streaming: bool = False,
) -> NDArray[np.float64]:
    """Return a weight for each entry of `classes`: shape (K,), or (L, 2) for labels.

    A label matrix takes one dict over 0 and 1 for all labels, or a list of one each.
    Its `sample_weight` may have a column for each label.
    """
    if class_weight is None:
        return np.ones(classes.shape)
    if isinstance(class_weight, str) and class_weight == "balanced":
        if streaming:
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, since a "
                "chunk does not show the stream's class shares. Pass a dict, for "
                "example from sklearn.utils.class_weight.compute_class_weight."
            )
        return _balanced(classes, codes, sample_weight)
    if isinstance(class_weight, Mapping):
        if is_multilabel(classes):
            return np.tile(_from_dict(class_weight, [0, 1]), (len(classes), 1))
        return _from_dict(class_weight, classes.tolist())
    if (
        is_multilabel(classes)
        and isinstance(class_weight, list | tuple)
        and len(class_weight) == len(classes)
        and all(isinstance(one, Mapping) for one in class_weight)
    ):
        return np.array([_from_dict(one, [0, 1]) for one in class_weight])
    expected = "None, 'balanced', a dict or, for a label matrix, one dict a label"
    raise invalid_parameter("class_weight", expected, class_weight)


def _balanced(
    classes: np.ndarray, codes: Labels, sample_weight: NDArray[np.float64]
) -> NDArray[np.float64]:
    if is_multilabel(classes):
        weight = sample_weight.reshape(len(sample_weight), -1)
        on = (weight * codes).sum(axis=0)
        counts = np.column_stack([weight.sum(axis=0) - on, on])
    else:
        counts = np.bincount(codes, sample_weight.ravel(), minlength=len(classes))
    total = counts.sum(axis=-1, keepdims=True)
    present = counts > 1e-12 * total
    share = total / present.sum(axis=-1, keepdims=True).clip(1)
    return np.divide(share, counts, out=np.ones(counts.shape), where=present)


def _from_dict(weights: Mapping[Any, float], classes: list[Any]) -> NDArray[np.float64]:
    # As in scikit-learn, a spare key is allowed only if every class has its weight:
    # a fold may lack a class, but a misspelt key must not pass.
    unknown = [key for key in weights if key not in classes]
    if unknown and any(label not in weights for label in classes):
        raise ValueError(f"class_weight names {unknown}, not among classes {classes}.")
    return np.array(
        [
            check_param(f"class_weight[{c!r}]", weights.get(c, 1.0), _WEIGHT)
            for c in classes
        ]
    )


def entry_weights(
    table: NDArray[np.float64], codes: np.ndarray, sample_weight: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return class weight times sample weight, in the shape of the dense `codes`."""
    weight = sample_weight.reshape(len(codes), -1)
    if codes.ndim == 2:
        return np.where(codes, table[:, 1], table[:, 0]) * weight
    return table[codes] * weight[:, 0]
