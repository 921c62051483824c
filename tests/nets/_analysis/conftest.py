import pytest

from sklip.lipschitz._bounds import chains


@pytest.fixture(autouse=True)
def brief_tuning(monkeypatch):
    monkeypatch.setattr(chains, "_MAX_EVALUATIONS", 8)
