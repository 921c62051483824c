import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import KNeighborsTransformer

from sklip import BRkNN, ECCkNN, MLkNN
from tests.multilabel.reference import make_data, ranked


def exact_squares(queries, X):
    return ((queries[:, None] - X) ** 2).cumsum(axis=2)[..., -1]


def awkward_rows(kind, rng, n=300):
    X = rng.normal(size=(n, 12))
    return {
        "plain": X,
        "ties": np.round(X / 2),
        "duplicates": X[rng.integers(15, size=n)],
        "offset": X + 1e9,
        "tiny": X * 1e-30,
        "huge": X * 1e30,
        "far clusters": X * 1e-4 + 1e4 * (X[:, :1] > 0),
        "outliers": X * np.where(rng.random((n, 1)) < 0.02, 1e25, 1),
        "rare and common columns": X
        * (rng.random(X.shape) < np.geomspace(0.01, 1, 12)),
        "mostly zero": X * (rng.random(X.shape) < 0.05),
        "all zero": 0 * X,
    }[kind]


@pytest.mark.parametrize("k", [1, 7, 40])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "kind",
    [
        *("plain", "ties", "duplicates", "offset", "tiny", "huge", "far clusters"),
        *("outliers", "rare and common columns", "mostly zero", "all zero"),
    ],
)
def test_euclidean_search_is_exact(kind, layout, k):
    rows = awkward_rows(kind, np.random.default_rng(k))
    X, queries = rows[:250], np.vstack([rows[250:], rows[:1] * 1e40])
    model = BRkNN(k).fit(layout(X), np.arange(250) % 2)

    squares = exact_squares(queries, X)
    for query_layout in np.asarray, sparse.csc_matrix:
        distances, indices = model.kneighbors(query_layout(queries))
        assert_array_equal(indices, ranked(squares, k))
        assert_allclose(distances**2, np.sort(squares)[:, :k], rtol=1e-14)

    squares = exact_squares(X, X)
    np.fill_diagonal(squares, np.inf)
    assert_array_equal(model.kneighbors(return_distance=False), ranked(squares, k))


def test_a_row_is_left_out_but_its_duplicates_stay():
    model = MLkNN(2).fit(np.ones((4, 3)), [0, 1, 0, 1])
    assert model.kneighbors()[1].tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]


def test_a_neighbours_graph_serves_as_precomputed_distances():
    X, y = make_data()
    graph = KNeighborsTransformer(n_neighbors=5).fit(X[:40])
    model = MLkNN(5, metric="precomputed").fit(graph.transform(X[:40]), y[:40])
    assert_array_equal(
        model.predict_proba(graph.transform(X[40:])),
        MLkNN(5).fit(X[:40], y[:40]).predict_proba(X[40:]),
    )
    with pytest.raises(ValueError, match="6 neighbours are needed.*only 5"):
        MLkNN(6, metric="precomputed").fit(graph.transform(X[:40]), y[:40])


def test_bad_precomputed_distances():
    X, y = make_data()
    model = MLkNN(metric="precomputed")
    with pytest.raises(ValueError, match=r"square.*\(60, 6\)"):
        model.fit(np.abs(X), y)
    with pytest.raises(ValueError, match="Negative"):
        model.fit(-pairwise_distances(X), y)


def test_blocks_and_threads_change_nothing(monkeypatch):
    X, y = make_data(200)
    expected = MLkNN().fit(X, y).predict_proba(X)
    monkeypatch.setattr("sklip.multilabel._search.search.BLOCK_ENTRIES", 400)
    assert_array_equal(MLkNN(n_jobs=2).fit(X, y).predict_proba(X), expected)


def test_chains_use_all_of_a_querys_row_in_an_uneven_graph():
    X, y = make_data()
    distances = pairwise_distances(X[40:], X[:40]) / 10
    model = ECCkNN(3, metric="precomputed", n_estimators=5, random_state=0)
    expected = model.fit(pairwise_distances(X[:40]), y[:40]).predict_proba(distances)
    distances[0, 3:] = 0
    proba = model.predict_proba(sparse.csr_array(distances))
    assert_array_equal(proba[1:], expected[1:])
