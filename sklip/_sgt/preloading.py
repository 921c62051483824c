"""Compiling at the start of a stream those kernels that it first needs much later.

A service must not pause at its first split, category, drift or late class.
"""

import functools
from dataclasses import replace

import numpy as np

from sklip._input.outliers import usual_ranges
from sklip._sgt.drift import PageHinkley
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.params import TreeParams
from sklip._sgt.forest.records import N_OFFSETS
from sklip._sgt.forest.sharpening import HardRows
from sklip._sgt.late_classes import LateClasses
from sklip._sgt.losses import LOGISTIC, SOFTMAX, BuiltinLoss, predictions
from sklip._sgt.means import move_to_means
from sklip._sgt.offsets import GROUP, Offsets
from sklip._sgt.settings import Settings


def preload_kernels(settings: Settings) -> None:
    """Compile what a stream with these settings may need, or load it from the cache."""
    _call_kernels(settings.task == "regression", settings.has_offsets)


@functools.cache
def _call_kernels(is_regression: bool, has_offsets: bool) -> None:
    """Call each kernel once, on a few rows with which a tree splits and is rebinned."""
    X = np.column_stack([np.arange(64.0), np.arange(64) % 2])
    y, weight = X.T[1:].copy(), np.ones((1, 64))
    bins = Bins.fit(X, [1], 32)
    bins.lack_categories(X)
    forest = Forest.start(bins, np.ones((1, 2), bool), TreeParams(grace_period=8))
    leaves = forest.route(bins.rank_categories(X))
    raw = forest.outputs(leaves, 1)
    forest.update(X, leaves, *BuiltinLoss(LOGISTIC).derivatives(y, raw), weight)
    forest.rebin(replace(bins, categories={1: bins.categories[1][::-1]}))
    predicted = predictions(SOFTMAX, raw)
    if is_regression:
        move_to_means(forest.nodes, forest.stats, leaves, y, predicted, y, 1.0, 0.0)
    HardRows(n_rows=11).sharpened(bins, X, np.eye(1, 64), weight)
    LateClasses(np.zeros(2), np.ones(2)).until_arrival(y[0])
    PageHinkley().scan(y[0])
    usual_ranges(X)
    if has_offsets:
        forest.keep_offsets(True)
        offsets = Offsets(np.zeros((1, N_OFFSETS)), np.zeros(1, GROUP))
        offsets.follow(forest, LOGISTIC, 1, (leaves, raw, y, weight))
        offsets.add(forest, leaves, raw, 1)
