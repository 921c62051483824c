import pytest

from sklip.lipschitz._bounds import chains


@pytest.fixture
def brief_tuning(monkeypatch):
    monkeypatch.setattr(chains, "_MAX_EVALUATIONS", 4)
