"""From a parsed ARFF file to the `X` and `y` that estimators take."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sklip._base.memory import check_memory
from sklip._base.optional import require
from sklip._base.params import BOOL, check_param
from sklip._base.saving import public
from sklip.datasets._arff_labels import LabelSource, target_columns
from sklip.datasets._arff_parser import ArffFile, Attribute

_TRUTH = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


@public("sklip.datasets")
def load_arff(
    path: str | os.PathLike[str],
    labels: LabelSource = None,
    *,
    label_location: str = "auto",
    as_frame: bool | None = None,
) -> tuple[Any, Any]:
    r"""Read an ARFF file of Weka, Mulan or MEKA.

    The file may be dense or sparse, gzipped or not, in UTF-8, UTF-16, Windows-1252 or
    Latin-1. Relational attributes and row weights are refused, as is a gzip file that
    unpacks to more than 1 GiB. It needs pandas and charset-normalizer, which the
    ``arff`` extra installs.

    Parameters
    ----------
    path : str or path
        The file.
    labels : int, str, path or list of str, default=None
        The targets: their number, their names, or a Mulan XML file that lists them. By
        default they are those of MEKA's ``-C`` option in the relation's name or,
        without one, the last attribute.
    label_location : {"auto", "start", "end"}, default="auto"
        Where a number of labels stands. "auto" is the end, as in Mulan, unless ``-C``
        puts them at the start. A negative number means the end, as in MEKA. If
        Weka's filters may have outdated ``-C``, a warning says which side was taken.
    as_frame : bool, default=None
        Whether `X` is a data frame or a sparse matrix. By default it is a matrix if all
        rows are sparse and all features are numeric or declared ``{0, 1}``.

    Returns
    -------
    X : DataFrame or sparse matrix of shape (n_samples, n_features)
        Numeric attributes are float64, nominal ones are categories of strings in their
        declared order, and missing values are NaN. As in Weka, a two-digit year is
        put within 80 years before today and 20 after it.
    y : Series or DataFrame
        A series for one target. Several come as a frame in the file's order, where a
        0/1, true/false or yes/no label is uint8, or float if it has missing values.

    Raises
    ------
    ValueError
        If the file is broken, with the line and the cause.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklip.datasets import load_arff
    >>> text = (
    ...     "@relation 'songs: -C -2'\n@attribute tempo numeric\n"
    ...     "@attribute happy {0,1}\n@attribute calm {0,1}\n@data\n120,1,0\n?,0,1\n"
    ... )
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "songs.arff")
    ...     _ = path.write_text(text)
    ...     X, y = load_arff(path)
    >>> y
       happy  calm
    0      1     0
    1      0     1
    """
    require("load_arff", "pandas", "charset_normalizer")
    check_param("label_location", label_location, "auto", "start", "end")
    check_param("as_frame", as_frame, None, BOOL)
    file = ArffFile(Path(path).expanduser())
    targets = target_columns(file, labels, label_location)
    features = sorted(set(range(len(file.attributes))).difference(targets))

    other = [a.name for j in features if not _is_number(a := file.attributes[j])]
    if as_frame is None:
        as_frame = bool(other) or not file.is_sparse
    if other and not as_frame:
        raise ValueError(f"as_frame=False needs numeric features; {other[0]!r} is not.")
    X = _frame(file, features) if as_frame else _matrix(file, features)
    y = _frame(file, targets)
    return X, y.iloc[:, 0] if len(targets) == 1 else _label_frame(y)


def _is_number(attribute: Attribute) -> bool:
    return attribute.kind == "numeric" or (
        attribute.kind == "nominal" and attribute.values in (["0", "1"], ["0"])
    )


def _matrix(file: ArffFile, columns: list[int]) -> sparse.csr_array:
    part = file.cells[:, columns].sorted_indices()
    part.eliminate_zeros()
    # Many scikit-learn estimators refuse 64-bit indices.
    index = np.int32 if part.nnz < 2**31 else np.int64
    arrays = (part.data, part.indices.astype(index), part.indptr.astype(index))
    return sparse.csr_array(arrays, part.shape)


def _frame(file: ArffFile, columns: list[int]) -> Any:
    import pandas as pd

    check_memory(
        16 * file.cells.shape[0] * len(columns),
        "A dense frame of this file",
        "A sparse file of numeric features can be read with as_frame=False.",
    )
    data = {}
    for j, cells in zip(columns, file.cells[:, columns].toarray().T, strict=True):
        attribute = file.attributes[j]
        if attribute.kind == "nominal":
            codes = np.nan_to_num(cells, nan=-1).astype(int)
            cells = pd.Categorical.from_codes(codes, attribute.values)
        elif attribute.kind != "numeric":
            cells = [attribute.values[i] for i in np.nan_to_num(cells).astype(int)]
        data[attribute.name] = cells
    return pd.DataFrame(data)


def _label_frame(y: Any) -> Any:
    """Return `y` with its binary columns as numbers; other targets stay as they are."""
    for name, column in y.items():
        if column.dtype == "category":
            truth = [_TRUTH.get(value.lower()) for value in column.cat.categories]
            if None in truth:
                continue
            column = np.array([*truth, np.nan])[column.cat.codes]
        if np.isin(column, (0, 1)).all():
            column = column.astype(np.uint8)
        y[name] = column
    return y
