"""From an estimator's parameters to the settings of its trainer."""

import pytest

from sklip import LCCMLPClassifier, SVMUpdateMLPClassifier
from tests.nets._core.models import X, small, y


def test_auto_is_resolved_only_where_it_has_a_meaning():
    sizes = [small(batch_size=size).fit(X, y).net_.batch_size for size in ("auto", 9)]
    assert sizes == [32, 9]
    with pytest.raises(ValueError, match="batch_size.*'auto' or an int"):
        small(batch_size="large").fit(X, y)
    with pytest.raises(ValueError, match="max_epochs.*an int"):
        small(SVMUpdateMLPClassifier, max_epochs="auto").fit(X, y)
    with pytest.raises(ValueError, match="batch_size.*an int"):
        small(SVMUpdateMLPClassifier, batch_size="auto").fit(X, y)


def test_a_chunk_is_one_silent_epoch_but_its_parameters_are_checked(capsys):
    model = small(LCCMLPClassifier, max_epochs=5, early_stopping=True, verbose=True)
    (epoch,) = model.partial_fit(X, y, classes=[0, 1, 2]).net_.history
    assert "valid_loss" not in epoch
    assert not capsys.readouterr().err
    with pytest.raises(ValueError, match="max_epochs"):
        model.set_params(max_epochs=0).partial_fit(X, y)
