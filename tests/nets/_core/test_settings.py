"""From an estimator's parameters to the settings of a run."""

from types import SimpleNamespace

import pytest

from sklip.nets._core import Settings


def read(streaming=False, **params):
    model = SimpleNamespace(verbose=True, **params)
    return Settings.of(model, streaming, {"batch_size": 7})


def test_auto_is_resolved_only_where_it_has_a_meaning():
    assert [read(batch_size=size).batch_size for size in ("auto", 9)] == [7, 9]
    with pytest.raises(ValueError, match="batch_size.*'auto' or a number"):
        read(batch_size="large")
    with pytest.raises(ValueError, match="max_epochs.*an int"):
        read(max_epochs="auto")


def test_a_chunk_is_one_epoch_but_its_parameters_are_checked():
    chunk = read(streaming=True, max_epochs=5, early_stopping=True)
    assert (chunk.max_epochs, chunk.early_stopping, chunk.verbose) == (1, False, False)
    with pytest.raises(ValueError, match="max_epochs"):
        read(streaming=True, max_epochs=0)
