"""The plot of a search shows the figures that the model holds."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklip import LCCMLPClassifier, LCCMLPClassifierCV
from sklip.nets import plot_limit_search
from tests.nets._constrained.reference import SMALL, X, y


def lines_of(model):
    ax = plot_limit_search(model, ax=Figure().subplots())
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


def test_folds_show_losses_or_else_scores():
    label = "held-out rows, mean of the folds"
    model = LCCMLPClassifierCV(max_norms=2, cv=2, **SMALL)
    lines = lines_of(make_pipeline(StandardScaler(), model).fit(X, y))
    assert_array_equal(lines[label][1], -model.scores_.mean(axis=0))
    assert lines[f"chosen: {model.max_norm_:g}"][0, 0] == model.max_norm_
    lines = lines_of(model.set_params(max_norms=[3, np.inf, 1], scoring=None).fit(X, y))
    means = model.scores_.mean(axis=0)
    assert_array_equal(lines[label], [[1, 3], means[[2, 0]]])
    assert lines["no limit"][1, 0] == means[1]


def test_a_model_without_a_search_says_so():
    with pytest.raises(ValueError, match="has not searched"):
        plot_limit_search(LCCMLPClassifier(max_norm=2, **SMALL).fit(X, y))
