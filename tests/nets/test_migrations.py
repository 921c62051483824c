"""Saved parameters whose meaning has changed are converted to today's."""

import subprocess
import sys

import pytest

from tests.saved.files import FOLDER, load

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def saved(name):
    return load(FOLDER / "format_2", name)


@pytest.mark.parametrize("name", ["count", "count-stream"])
def test_a_count_of_limits_becomes_the_limits_that_were_scored_by_accuracy(name):
    model = saved(f"LCCMLPClassifierCV-{name}")
    assert (model.max_norms, model.scoring) == (model.max_norms_.tolist(), None)
    searched = saved("LCCMLPClassifierCV-auto")
    assert (searched.max_norms, searched.scoring) == ("auto", "auto")


def test_the_decay_keeps_its_value_and_the_memory_its_bytes():
    model = saved("SVMUpdateMLPClassifier-decay")
    assert model.decay_per_step == 0.1
    assert not hasattr(model, "weight_decay")
    assert saved("SGTNetwork-units").max_memory_mb * 10**6 == pytest.approx(2**20)
    settings = saved("parts/SGTNetwork-net_").settings_
    assert settings.max_memory_mb * 10**6 == pytest.approx(40 * 2**20)


def test_only_an_old_pickle_imports_the_migrations():
    code = """
import gzip, pickle, sys, sklip.nets
model = sklip.LCCMLPClassifier(2, max_epochs=1).fit([[0], [1]], [0, 1])
pickle.loads(pickle.dumps([model, model.net_]))
assert "sklip._migrations" not in sys.modules
pickle.load(gzip.open(sys.argv[1]))
assert "sklip._migrations" in sys.modules
"""
    file = FOLDER / "format_1/parts/LCCMLPClassifier-net_.pkl.gz"
    subprocess.run([sys.executable, "-c", code, file], check=True)
