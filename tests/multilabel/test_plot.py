import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.metrics import silhouette_score

from sklip.multilabel import plot_embedding

POINTS = np.array([[0.0, 0], [1, 0], [2, 1], [3, 5]])
LABELS = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 1, 1]])


@pytest.fixture
def ax():
    return Figure().subplots()


def rows_by_name(ax):
    """Read the plot: the x coordinates that are drawn in each legend entry's colour."""
    legend = ax.get_legend()
    return {
        text.get_text(): sorted(
            x
            for dots in ax.collections
            if to_hex(dots.get_facecolor()[0]) == to_hex(handle.get_color())
            for x in dots.get_offsets()[:, 0]
        )
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True)
    }


def test_each_row_shows_each_of_its_labels(ax):
    assert plot_embedding(POINTS, sparse.csr_array(LABELS), max_labels=2, ax=ax) is ax
    expected = {"0": [0, 1], "1": [1, 3], "other labels": [3], "no label": [2]}
    assert rows_by_name(ax) == expected


def test_classes_name_themselves(ax):
    plot_embedding(POINTS, ["b", "a", "b", "a"], ax=ax)
    assert rows_by_name(ax) == {"a": [1, 3], "b": [0, 2]}


def test_names_are_shown_as_typed(ax):
    plot_embedding(POINTS, pd.DataFrame(LABELS, columns=["$a^$", "_é", "x\ny"]), ax=ax)
    ax.figure.draw_without_rendering()
    assert list(rows_by_name(ax))[:3] == [r"\$a^\$", "_é", "x\ny"]


def test_more_components_are_projected(ax):
    plot_embedding(np.column_stack([np.ones(4), POINTS]), [0, 0, 0, 0], ax=ax)
    assert pdist(ax.collections[0].get_offsets()) == pytest.approx(pdist(POINTS))


def test_a_wrong_number_of_names(ax):
    with pytest.raises(ValueError, match="2 names for 3 labels"):
        plot_embedding(POINTS, LABELS, label_names=["a", "b"], ax=ax)


def test_highlighted_labels_stand_out_from_the_rest(ax):
    plot_embedding(POINTS, LABELS, label_names="abc", highlight=["b"], ax=ax)
    assert rows_by_name(ax) == {"b": [1, 3], "other labels": [0], "no label": [2]}
    grey, *others = ax.collections
    assert all(grey.get_sizes() < dots.get_sizes() for dots in others)
    with pytest.raises(ValueError, match=r"\['z'\], which are not among"):
        plot_embedding(POINTS, LABELS, highlight=["z"], ax=ax)


def test_many_labels_stay_apart_in_the_plane(ax):
    classes = np.arange(120) % 15
    points = np.eye(15)[classes] + np.random.default_rng(0).normal(0, 0.1, (120, 15))
    plot_embedding(points, classes, ax=ax)
    drawn = [dots.get_offsets() for dots in ax.collections[1:]]
    assert len(drawn) == 10
    assert silhouette_score(np.vstack(drawn), np.arange(10).repeat(8)) > 0.6
