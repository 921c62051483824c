"""The plot of the experts' weights."""

import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from sklip import SGTClassifier
from sklip.streams import plot_expert_weights
from tests.streams.tools import plane, stack


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def last_points(ax):
    return {line.get_label(): line.get_xydata()[-1] for line in ax.get_lines()}


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_lines_end_at_the_weights_in_force(method):
    model = getattr(stack("regression"), method)(*plane("regression", 700))
    for later, weights in enumerate(
        [model.expert_weights_, model.later_expert_weights_]
    ):
        ends = last_points(plot_expert_weights(model, by="expert", later=bool(later)))
        assert list(ends) == list(model.expert_names_)
        assert_allclose(list(ends.values()), [(700, weight) for weight in weights])
    ax = plt.subplots()[1]
    ends = last_points(plot_expert_weights(model, ax=ax))
    assert ax.get_lines()
    assert ends["neighbours"][1] == pytest.approx(model.expert_weights_[-3:].sum())


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(TypeError, match="got SGTClassifier"):
        plot_expert_weights(SGTClassifier())
    with pytest.raises(NotFittedError):
        plot_expert_weights(stack("binary"))
    with pytest.raises(ValueError, match="by"):
        plot_expert_weights(stack("binary"), by="row")
