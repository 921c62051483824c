"""The public methods that the trees and the stack share.

A mixin reads the input into a `Chunk`, and turns raw outputs, of shape (n_outputs,
n_rows), into responses. In between, it uses these members of the estimator:

    _tree_params()                        The checked parameters of the trees.
    _stream                               Their `Stream`, once it is fitted.
    _fit(chunk, params, groups)           Learn a whole table afresh.
    _fits_partitions                      Present if `_fit` also takes `Partitions`.
    _partial_fit(chunk, n_jobs, respond)  Learn; give raw outputs from before each row.
    _raw_predict(X)                       Return raw outputs.
    _intervals                            A regressor's `Intervals`, if it has any.
    _add_classes(places, n_classes)       Swap the engine for a copy with more classes.
    _add_columns(settings, schema)        The same, with the late fields of dicts.
"""

from sklip.trees._core.classifier import OnlineClassifierMixin
from sklip.trees._core.regressor import OnlineRegressorMixin

__all__ = ["OnlineClassifierMixin", "OnlineRegressorMixin"]
