"""Copies of a row count once, and the rows of a group are held out together."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import logit
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from sklip import IBLR, BRkNN, ECCkNN, MLkNN
from sklip.evaluation import label_log_loss
from tests.multilabel import reference
from tests.multilabel.reference import FORESTS, KERNEL, LINEAR, make_data

X, Y = make_data(400)
NEW = X[300:]
THRICE = np.random.default_rng(0).permutation(np.arange(180) // 3)
ONCE = THRICE[np.sort(np.unique(THRICE, return_index=True)[1])]
GROUPS = np.random.default_rng(0).integers(12, size=60)
CHAINS = ECCkNN(n_estimators=5, random_state=0)
EMBEDDINGS = {"forests": FORESTS, "linear": LINEAR, "kernel": KERNEL}
classifiers = pytest.mark.parametrize(
    "model", [MLkNN(5), BRkNN(), IBLR(), CHAINS], ids=lambda one: type(one).__name__
)
embeddings = pytest.mark.parametrize("embedding", EMBEDDINGS.values(), ids=EMBEDDINGS)


def assert_alike(one, other, rows=NEW):
    one = pickle.loads(pickle.dumps(one))
    assert_allclose(one.predict_proba(rows), other.predict_proba(rows))
    assert one.threshold_ == pytest.approx(other.threshold_)


@pytest.mark.parametrize("model", [MLkNN(5), BRkNN(), IBLR()], ids=str)
@pytest.mark.parametrize(
    "embedding", [None, *EMBEDDINGS.values()], ids=["plain", *EMBEDDINGS]
)
def test_copies_change_nothing(model, embedding):
    model = clone(model).set_params(embedding=embedding, threshold="cardinality")
    assert_alike(clone(model).fit(X[THRICE], Y[THRICE]), model.fit(X[ONCE], Y[ONCE]))


def test_chains_count_a_row_once():
    model = ECCkNN(5, n_estimators=5, smoothing=0, random_state=0)
    model.fit(X[THRICE], Y[THRICE])
    counts = model.sample_counts_[:, np.sort(np.unique(THRICE, return_index=True)[1])]
    votes = [
        reference.chain_votes(row, Y[ONCE], model.orders_, counts, 5)
        for row in cdist(NEW[:20], X[ONCE], "sqeuclidean")
    ]
    assert_allclose(model.predict_proba(NEW[:20]), np.array(votes) / 5, atol=1e-9)


@embeddings
def test_copies_share_the_held_out_embedding_of_their_row(embedding):
    expected = np.empty((60, 5 if embedding is KERNEL else 4))
    expected[ONCE] = clone(embedding).fit_transform(X[ONCE], Y[ONCE])
    found = clone(embedding).fit_transform(sparse.csr_array(X[THRICE]), Y[THRICE])
    assert_allclose(found, expected[THRICE], atol=1e-6)


def test_copies_are_found_among_texts_and_distances():
    model = MLkNN(5, metric="precomputed", threshold="cardinality")
    found = clone(model).fit(cdist(X[THRICE], X[THRICE]), Y[THRICE])
    found = pickle.loads(pickle.dumps(found)).predict_proba(cdist(NEW, X[THRICE]))
    assert_allclose(found, reference.mlknn(X[ONCE], Y[ONCE], NEW, 5))
    texts = np.array(
        [" ".join(f"w{i}" for i in (30 * row + 99).astype(int)) for row in X]
    )
    words = TfidfVectorizer(use_idf=False)
    model.set_params(metric="euclidean", embedding=make_pipeline(words, LINEAR))
    thrice, once = (clone(model).fit(list(texts[i]), Y[i]) for i in (THRICE, ONCE))
    assert_alike(thrice, once, texts[300:])


def test_kneighbors_lists_copies_and_rows_of_the_same_group():
    model = MLkNN(5).fit(X[THRICE], Y[THRICE], groups=GROUPS[THRICE])
    expected = [
        reference.neighbors(X[THRICE], X[r], 5, i) for i, r in enumerate(THRICE)
    ]
    assert_array_equal(model.kneighbors(return_distance=False), expected)


def test_a_few_repeated_rows_count_as_in_the_published_method():
    rows = np.r_[:300, :5]
    found = MLkNN(5).fit(X[rows], Y[rows]).predict_proba(NEW)
    assert_allclose(found, reference.mlknn(X[rows], Y[rows], NEW, 5))


@pytest.mark.parametrize("kind", [MLkNN, BRkNN, IBLR])
@pytest.mark.parametrize("y", [Y, Y[:, 0]], ids=["labels", "classes"])
def test_oversampling_multiplies_the_odds(kind, y):
    rows = np.arange(300).repeat(np.where(Y[:300, 0], 4, 1))
    plain, shifted = (
        logit(kind().fit(X[i], y[i]).predict_proba(NEW)[:, 2 - y.ndim])
        for i in (np.arange(300), rows)
    )
    assert_allclose(shifted - plain, np.log(4), atol=0.03)


@pytest.mark.parametrize("size", [1, 25])
@pytest.mark.parametrize("window", [None, 70])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_chunks_with_copies_give_the_model_of_one_fit(size, window, layout):
    model = MLkNN(5, max_samples=window, threshold="cardinality")
    rows, y = layout(X[THRICE]), Y[THRICE]
    whole = clone(model).fit(rows, y)
    for part in np.array_split(np.arange(180), 180 // size):
        model.partial_fit(rows[part], y[part])
    assert_alike(model, whole)


@pytest.mark.parametrize("window", [None, 70])
def test_each_row_of_a_later_chunk_is_its_own_group(window):
    model = MLkNN(5, max_samples=window, threshold="cardinality")
    whole = clone(model).fit(X[:90], Y[:90], groups=np.r_[GROUPS, 20:50])
    model.fit(X[:60], Y[:60], groups=GROUPS)
    assert_alike(model.partial_fit(X[60:90], Y[60:90]), whole)


@embeddings
@pytest.mark.parametrize("kind", [MLkNN, BRkNN])
def test_later_copies_of_an_embeddings_rows_change_nothing(kind, embedding):
    model = kind(5, embedding=embedding, threshold="cardinality").fit(X[:40], Y[:40])
    plain = pickle.loads(pickle.dumps(model)).partial_fit(X[40:60], Y[40:60])
    for rows in np.arange(40), np.arange(40, 60), np.arange(40, 60), THRICE:
        model.partial_fit(X[rows], Y[rows])
    assert_alike(model, plain)
    assert model.n_samples_seen_ == 300


@pytest.mark.parametrize("kind", [MLkNN, BRkNN])
def test_a_window_may_fill_with_copies_of_an_embeddings_rows(kind):
    model = kind(embedding=KERNEL, max_samples=20, threshold="cardinality")
    model.set_params(n_neighbors=10).fit(X[:40], Y[:40])
    rows = 32 + np.arange(20) % 8
    model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], Y[rows])))
    assert model.n_neighbors_ == (7 if kind is MLkNN else 8)
    assert np.isfinite(model.predict_proba(NEW)).all()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "precomputed"])
@pytest.mark.parametrize(
    "groups", [GROUPS, np.arange(60).clip(4, 5)], ids=["many", "two"]
)
def test_tables_are_counted_among_other_groups(metric, groups):
    rows, y = X[:60], Y[:60]
    apart = groups[:, None] != groups
    counts = [
        reference.counts(rows[m], y[m], rows[[i]], 5)[0] for i, m in enumerate(apart)
    ]
    expected = reference.mlknn(rows, y, NEW, 5, held_out=np.array(counts))
    train, new = (cdist(a, rows) if metric == "precomputed" else a for a in (rows, NEW))
    model = MLkNN(5, metric=metric).fit(train, y, groups=[f"g{g}" for g in groups])
    assert_allclose(model.predict_proba(new), expected)


def noise_in_groups():
    """Return near copies of rows with random labels, their groups, and new rows."""
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(500, 30)), rng.random((500, 2)) < 0.3
    groups = np.arange(400) % 100
    near = rows[groups] + rng.normal(0, 0.01, (400, 30))
    return near, y[groups], groups, rows[100:], y[100:]


@classifiers
@embeddings
def test_near_copies_in_groups_leave_noise_near_the_prior(model, embedding):
    rows, y, groups, new, truth = noise_in_groups()
    model = clone(model).set_params(embedding=embedding).fit(rows, y, groups=groups)
    of_prior = label_log_loss(truth, np.full(truth.shape, 0.3))
    assert label_log_loss(truth, model.predict_proba(new)) < 1.15 * of_prior


@embeddings
def test_groups_are_routed_through_a_pipeline(embedding):
    rows, y, groups, new, truth = noise_in_groups()
    with sklearn.config_context(enable_metadata_routing=True):
        steps = (
            one.set_fit_request(groups=True) for one in (clone(embedding), MLkNN())
        )
        pipeline = make_pipeline(*steps)
        grouped, naive = (
            label_log_loss(truth, pipeline.fit(rows, y, **given).predict_proba(new))
            for given in ({"groups": groups}, {})
        )
    assert grouped < 1.25 * label_log_loss(truth, np.full(truth.shape, 0.3)) < naive


@embeddings
def test_a_pipeline_is_sound_on_a_table_of_flags(embedding):
    rows, y = make_data(900, n_features=4, binary=True)
    piped, given = (
        label_log_loss(
            y[500:], model.fit(rows[:500], y[:500]).predict_proba(rows[500:])
        )
        for model in (
            make_pipeline(clone(embedding), MLkNN()),
            MLkNN(embedding=embedding),
        )
    )
    assert piped < 1.1 * given


@pytest.mark.parametrize("model", [MLkNN(5), KERNEL])
@pytest.mark.parametrize(
    ("groups", "cause"), [([0] * 60, "at least 2 groups"), ([0, 1], "groups has shape")]
)
def test_bad_groups_are_refused(model, groups, cause):
    with pytest.raises(ValueError, match=cause):
        clone(model).fit(X[:60], Y[:60], groups=groups)
