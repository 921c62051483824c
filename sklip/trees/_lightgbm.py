"""Handing the trees over to LightGBM, and through it to SHAP, ONNX and compilers."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from sklip._base.optional import require
from sklip._base.saving import public
from sklip.trees._base import BaseSGT

if TYPE_CHECKING:
    import lightgbm


@public("sklip.trees")
def to_lightgbm(model: Any) -> lightgbm.Booster:
    """Return the trees, as they predict now, as a LightGBM booster.

    Its ``predict`` takes the same tables as `model`. It gives what a regressor's
    ``predict`` or a classifier's ``predict_proba`` gives; for two classes, the second
    column of that. ``raw_score=True`` gives logits. It needs the ``lightgbm`` extra.

    Parameters
    ----------
    model : SGTClassifier or SGTRegressor
        A fitted model. It is not changed, and may go on learning.

    Returns
    -------
    booster : lightgbm.Booster
        It has one more method, ``encode(X)``, which turns a table into the matrix of
        numbers that its ``save_model`` file or an ONNX copy takes.

    Raises
    ------
    ValueError
        If LightGBM cannot express the model: several Poisson targets, categories that
        are neither text nor numbers, or thresholds below 1e-35 in size.

    See Also
    --------
    sklip.nets.export_module : The counterpart for nets.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from sklip import SGTClassifier
    >>> from sklip.trees import to_lightgbm
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SGTClassifier(random_state=0).fit(X, y)
    >>> np.allclose(to_lightgbm(model).predict(X), model.predict_proba(X))
    True
    """
    if not isinstance(model, BaseSGT):
        advice = " Pass its last step." if hasattr(model, "steps") else ""
        raise TypeError(
            "Only the trees of an SGTClassifier or SGTRegressor can be exported to "
            f"LightGBM, but got {type(model).__name__}.{advice}"
        )
    model._fitted()
    require("to_lightgbm", "lightgbm")
    from sklip.trees._lightgbm_booster import Booster

    return Booster(copy.copy(model).drop_statistics())
