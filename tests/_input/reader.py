"""The least estimator that the table reader needs."""

import pickle

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sklip._base.plain import from_plain, to_plain
from sklip._input.schema import Schema
from sklip._input.tables import read_table


class Reader(BaseEstimator):
    def __init__(self, categorical_features="from_dtype"):
        self.categorical_features = categorical_features


def stream(*columns, listed="from_dtype"):
    """Learn each column as a chunk, and return all values and the last schema."""
    reader, schema, parts = Reader(listed), None, []
    for column in columns:
        if isinstance(column, list):
            column = pd.Series(column, dtype=object)
        if isinstance(column, np.ndarray):
            X = column[:, None]
        else:
            X = (
                nw.from_native(column, series_only=True)
                .alias("c")
                .to_frame()
                .to_native()
            )
        table, schema = read_table(reader, X, schema, learn=True)
        np.testing.assert_array_equal(
            read_table(reader, X, schema, learn=False)[0], table
        )
        schema = from_plain(Schema, pickle.loads(pickle.dumps(to_plain(schema))))
        parts.append(table[:, 0])
    return np.concatenate(parts), schema
