import warnings

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklip import BRkNN, JaccardEmbedding
from sklip._base import memory as memory_checks
from sklip.multilabel._embeddings import regression
from tests.limits import refused
from tests.multilabel.reference import jaccard, make_data, mean_loss


def small(method="nonlinear", **params):
    defaults = {
        "n_estimators": 4,
        "max_iter": 40,
        "random_state": 0,
        "cross_fit": False,
    }
    return JaccardEmbedding(method, 3, **defaults | params)


@pytest.fixture(params=["linear", "nonlinear", "kernel"])
def embedding(request):
    return small(request.param)


def test_default_shapes_and_one_forest_a_component():
    X, y = make_data()
    model = JaccardEmbedding(n_estimators=2).fit(X, y)
    assert [type(r) for r in model.regressors_] == [RandomForestRegressor] * 16
    assert len({r.random_state for r in model.regressors_}) == 16
    assert model.loss_curve_.shape == (model.n_iter_,) == (300,)


@pytest.mark.parametrize(
    ("method", "n_components", "sizes"),
    [
        ("linear", "auto", [32, 40, 256]),
        ("kernel", "auto", [5, 41, 256]),
    ],
)
def test_the_default_size_follows_the_labels(method, n_components, sizes):
    model = JaccardEmbedding(method, n_components, max_iter=1)
    for n_labels, size in zip([4, 40, 520], sizes, strict=True):
        assert model.fit_transform(*make_data(9, n_labels=n_labels)).shape == (9, size)


@pytest.mark.parametrize("per_component", [True, False])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_default_forests_are_bounded_and_predict_as_scikit_learn(per_component, layout):
    X, y = make_data(200)
    model = small(max_leaf_nodes=9, per_component=per_component).fit(layout(X), y)
    assert {t.get_n_leaves() for f in model.regressors_ for t in f} == {9}
    rows = regression.tree_input(X, model._scaling)
    expected = np.column_stack([forest.predict(rows) for forest in model.regressors_])
    assert_array_equal(model.transform(layout(X)), expected)
    model.set_params(max_leaf_nodes=None).fit(X, y)
    assert min(t.get_n_leaves() for f in model.regressors_ for t in f) > 20


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("origin", "wild"), [(0, 999_999), (0, -1e300), (1.7e9, 0), (1.7e9, 1e30)]
)
def test_one_outlier_does_no_harm(embedding, layout, origin, wild):
    X = np.random.default_rng(0).normal(size=(500, 3))
    y = np.c_[X[:, 0] > 0, X[:, 0] > 1]
    X[:, 0] += origin
    model = BRkNN(embedding=embedding.set_params(learning_rate=0.05), smoothing=1)
    clean = model.fit(layout(X[:250]), y[:250]).score(X[250:], y[250:])
    X[7, 0] = wild
    harmed = model.fit(layout(X[:250]), y[:250]).score(X[250:], y[250:])
    assert harmed > clean - 0.02 > 0.8


def test_linear_map_lowers_the_true_loss():
    X, y = make_data()
    model = JaccardEmbedding("linear", random_state=0).fit(X, y)
    assert_allclose(model.transform(X), X @ model.components_.T, atol=1e-12)
    assert model.loss_curve_[-1] == pytest.approx(
        mean_loss(model.transform(X), y), 1e-4
    )
    assert model.loss_curve_[-1] < model.loss_curve_[0] - 0.4


@pytest.mark.parametrize(
    "metric", ["jaccard", "hamming", lambda a, b: (a != b).any() / 2]
)
def test_squared_distances_match_the_label_metric(metric):
    X, y = make_data(n_labels=3)
    model = JaccardEmbedding(
        regressor=KNeighborsRegressor(1),
        per_component=False,
        label_metric=metric,
        random_state=0,
    )
    points = model.fit(X, y).transform(X)
    expected = cdist(y, y, jaccard if metric == "jaccard" else metric)
    assert_allclose(cdist(points, points, "sqeuclidean").clip(0, 1), expected, atol=0.1)


def test_classes_are_sets_of_one_label(embedding):
    X, _ = make_data()
    codes = X[:, :3].argmax(axis=1)
    expected = embedding.fit_transform(X, np.eye(3)[codes])
    assert_allclose(embedding.fit_transform(X, np.array(list("abc"))[codes]), expected)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_matrix])
def test_units_and_origins_do_not_matter(embedding, layout):
    X, y = make_data()
    units, origins = np.array([1e-12, 1e40, 1, 1, 3, 0.1]), [0, 0, 1e6, -1e6, 0, 0]
    expected = embedding.fit_transform(X, y)
    points = embedding.fit_transform(layout(X * units + origins), y)
    assert_allclose(points - points[0], expected - expected[0], atol=1e-6)


def test_constant_columns_are_ignored(embedding):
    X, y = make_data()
    X[:, 0], X[:, 1] = 7, np.where(y[:, 0], 0.1 + 0.2, 0.3)
    expected = embedding.fit_transform(X, y)
    X[:, :2] = 1e6
    assert_array_equal(embedding.transform(X), expected)
    assert np.ptp(embedding.fit_transform(np.ones_like(X), y), axis=0).max() == 0


def test_a_row_is_embedded_alike_in_any_batch(embedding):
    X, y = make_data(n_features=40)
    whole = embedding.fit_transform(X, y)
    assert_array_equal(np.vstack([embedding.transform([x]) for x in X[:9]]), whole[:9])


@pytest.mark.parametrize("per_component", [True, False])
def test_one_seed_gives_one_model_with_any_workers(per_component):
    X, y = make_data()
    expected = small(per_component=per_component).fit_transform(X, y)
    model = small(per_component=per_component, n_jobs=2)
    assert_array_equal(model.fit_transform(X, y), expected)
    assert not np.allclose(
        model.set_params(random_state=1).fit_transform(X, y), expected
    )


def test_forests_go_to_the_users_joblib_backend():
    class Recording(joblib.parallel.ThreadingBackend):
        supports_sharedmem = uses_threads = False
        n_tasks = 0

        def get_nested_backend(self):  # Every joblib asks once for each task.
            Recording.n_tasks += 1
            return super().get_nested_backend()

    with joblib.parallel_config(backend=Recording(), n_jobs=2):
        small().fit(*make_data())
    assert Recording.n_tasks == 3


def test_any_regressor_is_cloned_and_seeded():
    X, y = make_data()
    regressor = make_pipeline(StandardScaler(), ExtraTreesRegressor(3))
    model = small(regressor=regressor, per_component=False).fit(X, y)
    assert_array_equal(model.transform(X + 1), model.regressors_[0].predict(X + 1))
    assert_array_equal(model.transform(X + 1), clone(model).fit(X, y).transform(X + 1))
    assert regressor[-1].random_state is None


def test_out_of_bag_rows_match_scikit_learn():
    X, y = make_data()
    model = small(regressor=RandomForestRegressor(25, oob_score=True)).fit(X, y)
    expected = np.column_stack([f.oob_prediction_ for f in model.regressors_])
    assert_allclose(model.oob_embedding_, expected)
    assert not hasattr(model.set_params(regressor=Ridge()).fit(X, y), "oob_embedding_")


@pytest.mark.parametrize(("n_words", "expected"), [(900, "sqrt"), (10, 180), (1, 300)])
def test_short_texts_get_more_features_a_split(n_words, expected):
    X = np.zeros((5, 900))
    X[:, :n_words] = 1
    assert regression.default_forest(X, 1, None).max_features == expected


def test_slow_forests_are_announced_before_the_work(monkeypatch):
    monkeypatch.setattr(regression, "_SLOW_TREE_ROWS", 1600 * 60)
    cost = r"1,600 trees on 60 rows will take about \d+ min.* MiB.*method='kernel'"
    with warnings.catch_warnings(action="error"), pytest.raises(Warning, match=cost):
        JaccardEmbedding(max_iter=10**6).fit(*make_data())


@pytest.mark.parametrize(
    ("params", "shape", "cause"),
    [
        ({"n_components": 10**6}, (60, 6), "n_components"),
        ({"n_estimators": 10**7}, (60, 6), "n_estimators"),
        ({"n_estimators": 10**5}, (60, 6), "n_estimators"),
        ({"max_iter": 10**12}, (60, 6), "max_iter"),
        ({"method": "linear", "n_components": 4000}, (60, 10**5), "n_components"),
        ({"method": "kernel", "n_centers": 10**6}, (30_000, 6), "n_centers"),
    ],
)
def test_huge_sizes_are_refused(params, shape, cause):
    X, y = sparse.eye_array(*shape, format="csr"), np.arange(shape[0]) % 2
    with refused(cause):
        JaccardEmbedding(**params).fit(X, y)


def test_forests_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr(memory_checks, "memory_limit", lambda: 3 * 10**6)
    with pytest.raises(MemoryError, match="1,600 trees on 60 rows.*per_component"):
        JaccardEmbedding(max_iter=5, random_state=0).fit(*make_data())


@pytest.mark.parametrize(
    "params",
    [
        {"method": "cubic"},
        {"n_components": 0},
        {"n_components": None},
        {"regressor": Ridge},
        {"per_component": "no"},
        {"n_estimators": 0},
        {"label_metric": "nearby"},
        {"label_metric": "precomputed"},
        {"label_metric": lambda a, b: -1.0},
        {"max_iter": 0},
        {"learning_rate": 0},
        {"cross_fit": "yes"},
        {"n_centers": 0},
        {"max_leaf_nodes": 1},
    ],
)
def test_a_bad_parameter_leaves_the_model_as_it_was(embedding, params):
    X, y = make_data()
    expected = embedding.fit_transform(X, y)
    with pytest.raises(ValueError, match=next(iter(params))):
        embedding.set_params(**params).fit(X[:, :2], y)
    assert_array_equal(embedding.transform(X), expected)


@pytest.mark.parametrize("method", ["linear", "nonlinear"])
def test_a_rate_that_diverges_is_named(method):
    with pytest.raises(ValueError, match="Lower learning_rate"):
        small(method, learning_rate=1e200).fit(*make_data())


def test_a_new_method_leaves_nothing_of_the_last():
    X, y = make_data()
    model = small("kernel").fit(X, y).set_params(method="linear").fit(X, y)
    assert_array_equal(model.transform(X), small("linear").fit_transform(X, y))


def test_an_old_scaling_loads_if_it_is_whole():
    X, y = make_data(60)
    X[:, 0] = 1
    model = small().fit(100 * X + 1000, y)
    offset, factor = model._scaling.offset, model._scaling.factor
    state = model.__getstate__() | {"_sklip_format": 1}
    del state["_kernel"]
    loaded = small()
    loaded.__setstate__(state | {"_scaling": (offset, factor)})
    for rows in 100 * X + 1000, 1e300 * X:
        assert_array_equal(loaded.transform(rows), model.transform(rows))
    cuts = (offset[:-1], factor), (offset, factor[:-1]), (offset[:-1], factor[:-1])
    for short in *cuts, (offset,):
        with pytest.raises(ValueError, match="truncated or damaged"):
            small().__setstate__(state | {"_scaling": short})


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("method", "size"), [("linear", 32), ("nonlinear", 16)])
def test_an_old_model_with_no_size_keeps_the_one_it_had(version, method, size):
    model = JaccardEmbedding(method, max_iter=1, n_estimators=1)
    old = {"n_components": None, "_sklip_format": version}
    model.__setstate__(model.__getstate__() | old)
    assert model.fit_transform(*make_data(9, n_labels=40)).shape == (9, size)


@pytest.mark.parametrize("regressor", [None, RandomForestRegressor(3)])
def test_sparse_rows_may_have_wide_indices(regressor):
    X, y = make_data()
    wide = sparse.csr_array(X)
    wide.indices, wide.indptr = wide.indices.astype("i8"), wide.indptr.astype("i8")
    model = small(regressor=regressor)
    assert_array_equal(model.fit_transform(wide, y), model.fit_transform(X, y))
    with refused("limited to"):
        model.fit(sparse.csr_array((60, 2**32)), y)
