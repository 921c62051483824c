import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier

from sklip.evaluation import label_log_loss, label_log_loss_scorer

rng = np.random.default_rng(0)
Y, P, W = rng.integers(2, size=(40, 3)), rng.random((40, 3)), rng.random(40)


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, lambda y: y > 0])
def test_equals_binary_log_losses(form):
    each = [log_loss(Y[:, j], P[:, j], sample_weight=W) for j in range(3)]
    expected = {"raw_values": each, "sum": sum(each), "uniform_average": np.mean(each)}
    for mode, value in expected.items():
        loss = label_log_loss(form(Y), P, sample_weight=W, multioutput=mode)
        assert loss == pytest.approx(value)


def test_predicting_every_label_is_costly_but_finite():
    assert label_log_loss([[1, 0]], [[1.0, 1.0]]) == pytest.approx(52 * np.log(2))


@pytest.mark.parametrize(
    ("y", "proba", "message"),
    [(Y[:, 0], P, "label matrix"), (2 * Y, P, "holds 2"), (Y, P + 1, "probabilities")],
)
def test_bad_input(y, proba, message):
    with pytest.raises(ValueError, match=message):
        label_log_loss(y, proba)


def test_scorer_reads_lists_with_constant_labels():
    y = np.column_stack([Y[:, 0], np.zeros(40, int), np.ones(40, int)])
    model = KNeighborsClassifier(15).fit(P, y)
    expected = -log_loss(y[:, 0], model.predict_proba(P)[0])
    assert label_log_loss_scorer(model, P, y) == pytest.approx(expected)
