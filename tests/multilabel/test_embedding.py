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

from sklip import JaccardEmbedding
from sklip._common import inputs
from sklip.multilabel import _regression
from tests.multilabel.reference import jaccard, make_data, mean_loss


def small(method="nonlinear", **params):
    defaults = {"n_estimators": 4, "max_iter": 40, "random_state": 0}
    return JaccardEmbedding(method, 3, **defaults | params)


@pytest.fixture(params=["linear", "nonlinear"])
def embedding(request):
    return small(request.param)


def test_default_shapes_and_one_forest_a_component():
    X, y = make_data()
    assert JaccardEmbedding("linear").fit_transform(X, y).shape == (60, 32)
    model = JaccardEmbedding(n_estimators=2).fit(X, y)
    assert [type(r) for r in model.regressors_] == [RandomForestRegressor] * 16
    assert len({r.random_state for r in model.regressors_}) == 16
    assert model.loss_curve_.shape == (model.n_iter_,) == (300,)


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
    points = model.fit_transform(X, y)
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

        def submit(self, *args, **kwargs):
            Recording.n_tasks += 1
            return super().submit(*args, **kwargs)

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
    assert _regression.default_forest(X, 1).max_features == expected


def test_forests_that_cannot_fit_are_refused(monkeypatch):
    for module in inputs, _regression:
        monkeypatch.setattr(module, "memory_limit", lambda: 10**6)
    with pytest.raises(MemoryError, match="1,600 trees on 60 rows.*per_component"):
        JaccardEmbedding(max_iter=5, random_state=0).fit(*make_data())


@pytest.mark.parametrize(
    "params",
    [
        {"method": "cubic"},
        {"n_components": 0},
        {"regressor": Ridge},
        {"per_component": "no"},
        {"n_estimators": 0},
        {"label_metric": "nearby"},
        {"label_metric": "precomputed"},
        {"label_metric": lambda a, b: -1.0},
        {"max_iter": 0},
        {"learning_rate": 0},
        {"learning_rate": 1e200},
    ],
)
def test_a_bad_parameter_leaves_the_model_as_it_was(embedding, params):
    X, y = make_data()
    expected = embedding.fit_transform(X, y)
    with pytest.raises(ValueError, match=next(iter(params))):
        embedding.set_params(**params).fit(X[:, :2], y)
    assert_array_equal(embedding.transform(X), expected)


def test_a_saved_scaling_loads_if_it_is_whole():
    X, y = make_data(60)
    model = small().fit(100 * X + 1000, y)
    state = model.__getstate__() | {"_sklip_format": 1}
    loaded = small()
    loaded.__setstate__(state)
    assert_array_equal(loaded.transform(X + 1000), model.transform(X + 1000))
    offset, factor = state["_scaling"]
    for short in (offset[:-1], factor), (offset, factor[:-1]), (offset,):
        with pytest.raises(ValueError, match="truncated or damaged: its scaling"):
            small().__setstate__(state | {"_scaling": short})
