import warnings

import numpy as np
import pytest
from sklearn.svm import SVC

from sklip import PACBayesSVC
from sklip.pacbayes import certify
from tests.limits import refused
from tests.pacbayes.reference import two_gaussians

X, y = two_gaussians(100, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "poly", "degree": 10**9}, "degree"),
        ({"C": range(1, 10**12)}, "at most 100,000 values"),
        ({"C": range(1, 1000), "gamma": range(1, 1000)}, "List fewer settings"),
        ({"delta": 1e-323}, "delta"),
        *(
            ({name: 1e308}, name)
            for name in ("C", "posterior_C", "bias", "tau", "gamma")
        ),
    ],
)
def test_settings_beyond_reason_are_refused_at_once(options, message):
    with refused(message):
        PACBayesSVC(**options).fit(X, y)


def test_a_class_for_every_row_is_refused_at_once():
    with refused("100,000 classes"):
        PACBayesSVC().fit(np.arange(1e5)[:, None], np.arange(10**5))


def test_certify_has_the_same_limits():
    svc = SVC(kernel="poly", degree=10**9, gamma=1e-12, coef0=1).fit(X, y)
    with refused("degree"):
        certify(svc, X, y)
    with refused("delta"):
        certify(svc, X, y, n_candidates=10**400)


def test_idle_threads_are_not_started():
    assert PACBayesSVC(C=1, n_jobs=10**9, cache_size=1e308).fit(X, y).risk_bound_ < 1


@pytest.mark.parametrize(("kernel", "what"), [("rbf", "cache"), ("linear", "SVMs")])
def test_work_beyond_memory_is_refused(kernel, what, monkeypatch):
    monkeypatch.setattr("sklip._base.memory.memory_limit", lambda: 1000)
    with pytest.raises(MemoryError, match=f"{what} would take"):
        PACBayesSVC(kernel=kernel).fit(X, y)


def test_a_long_fit_gives_its_cost_first_and_the_cheaper_one_is_silent():
    rows, labels = two_gaussians(200_000, 0)
    with warnings.catch_warnings(action="error"):
        with pytest.raises(UserWarning, match=r"\d+ minutes.*kernel='linear'"):
            PACBayesSVC().fit(rows, labels)
        PACBayesSVC(kernel="linear", C=0.1, bias=0, posterior_C=0.01).fit(rows, labels)
