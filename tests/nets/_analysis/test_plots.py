"""The plots show the numbers that the models report."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from sklip import LCCMLPClassifier, MaxGainMLPRegressor
from sklip.nets import certified_radius, plot_certified_accuracy, plot_gains

X, y = load_iris(return_X_y=True)


def test_gains_of_both_sets_and_the_limit():
    net = MaxGainMLPRegressor(
        (5,), max_gain={"linear": 1.5}, batch_norm=True, max_epochs=2
    )
    model = make_pipeline(Normalizer(), net).fit(X[::2], y[::2])
    ax = plot_gains(model, X[::2], X[1::2], ax=Figure().subplots())
    quartiles = [
        np.percentile(gains, [25, 75])
        for rows in (X[::2], X[1::2])
        for gains in net.gains(model[0].transform(rows)).values()
    ]
    boxes = [box.get_path().get_extents().intervaly for box in ax.patches]
    np.testing.assert_allclose(boxes, quartiles)
    limits = [line.mean(axis=0).tolist() for line in ax.collections[0].get_segments()]
    assert limits == [[0, 1.5], [2, 1.5]]
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend == ["train", "test", "max_gain"]


@pytest.mark.parametrize("target", [y.astype(str), np.c_[y == 0, y > 1]], ids=[1, 2])
def test_certified_accuracy_counts_right_rows_beyond_each_radius(target):
    model = LCCMLPClassifier((5,), max_epochs=8, random_state=0).fit(X, target)
    given = sparse.csr_array(target) if target.ndim == 2 else target
    ax = plot_certified_accuracy(
        model, X, given, 1, label="$a$", ax=Figure().subplots()
    )
    right = (model.predict(X) == target).reshape(len(X), -1).all(axis=1)
    radius, (places, shares) = model.certified_radius(X, 1), ax.lines[0].get_data()
    assert 0 < shares[0] == model.score(X, target) < 1
    for place in np.linspace(1e-9, radius.max() * 1.1, 9):
        drawn = shares[np.searchsorted(places, place) - 1]
        assert drawn == pytest.approx(np.mean(right & (radius > place)))
    assert ax.get_legend().get_texts()[0].get_text() == r"\$a\$"
    with pytest.raises(ValueError, match="shape"):
        plot_certified_accuracy(model, X, np.eye(3)[y], ax=ax)


@pytest.mark.parametrize("target", [y == 0, np.c_[y == 0, y > 0]], ids=[1, 2])
def test_the_floor_is_drawn_once_and_some_columns_may_stay_fixed(target):
    model = LCCMLPClassifier((), max_epochs=8, random_state=0).fit(X, target)
    options = {"features": [2], "scales": {2: 0.1}}
    ax = plot_certified_accuracy(model, X, target, ax=Figure().subplots())
    plot_certified_accuracy(model, X, target, ax=ax, **options)
    _, floor, curve = ax.lines
    np.testing.assert_allclose(floor.get_ydata(), 2 / 3)
    right = (model.predict(X) == target).reshape(len(X), -1).all(axis=1)
    radius = certified_radius(model, X, **options)
    np.testing.assert_array_equal(curve.get_xdata()[1:], np.sort(radius[right]))


def test_the_floor_takes_classes_that_are_on_a_gpu(cuda):
    model = LCCMLPClassifier((), max_epochs=1, random_state=0).fit(X, y)
    on_gpu = torch.tensor(y).cuda()
    ax = plot_certified_accuracy(model, X, on_gpu, ax=Figure().subplots())
    np.testing.assert_allclose(ax.lines[1].get_ydata(), 1 / 3)
