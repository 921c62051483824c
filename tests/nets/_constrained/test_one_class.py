"""A limit that leaves one class warns, and no other cause of one class does."""

import warnings

import numpy as np
import pytest

from sklip import (
    LCCMLPClassifier,
    LCCMLPClassifierCV,
    LCCNetClassifier,
    MaxGainMLPClassifier,
)
from tests.nets._constrained.reference import SMALL, X, y

RARE = X[:, 0] > 1


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (LCCMLPClassifier(max_norm=0.3), RARE, "max_norm=0.3.* one class.*Raise"),
        (LCCNetClassifier(max_norm=0.3), RARE, "max_norm=0.3.* one class.*Raise"),
        (MaxGainMLPClassifier(max_gain=0.2), X[:, :2] > 1, "max_gain=0.2.* one set"),
    ],
)
def test_one_class_for_every_row_warns(model, target, message):
    with pytest.warns(UserWarning, match=message) as caught:
        model.set_params(**SMALL).fit(X, target)
    assert [one.filename for one in caught] == [__file__]
    assert len(np.unique(model.predict(X), axis=0)) == 1


def test_no_warning_if_the_limit_is_not_to_blame():
    unlearnable = np.zeros_like(X)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        LCCMLPClassifier(**SMALL).fit(X, np.arange(len(X)) % 10 == 0)
        LCCMLPClassifierCV(max_norms=[0.3], **SMALL).fit(X, RARE)
        LCCMLPClassifier(max_norm=1.5, **SMALL).fit(X, y)
        LCCMLPClassifier(max_norm=50, **SMALL).fit(unlearnable, RARE)
        LCCMLPClassifier(max_norm=None, **SMALL).fit(unlearnable, RARE)
        LCCMLPClassifier(max_norm=0.3, **SMALL).partial_fit(X, RARE, [False, True])
