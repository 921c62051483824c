"""Handing the trees over to LightGBM, and through it to SHAP and to compilers."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from sklip._base.optional import require
from sklip._base.params import Int, check_param
from sklip._base.saving import public
from sklip._base.wrappers import THRESHOLDS, unwrap
from sklip.trees._base import BaseSGT

if TYPE_CHECKING:
    import lightgbm


@public("sklip.trees")
def to_lightgbm(model: Any, *, output: int | None = None) -> lightgbm.Booster:
    """Return the trees, as they predict now, as a LightGBM booster.

    Its ``predict`` takes the same tables as `model`. It gives what a regressor's
    ``predict`` or a classifier's ``predict_proba`` gives; for two classes, the second
    column of that. ``raw_score=True`` gives logits. It needs the ``lightgbm`` extra.

    Parameters
    ----------
    model : SGTClassifier or SGTRegressor
        A fitted model, or a search around one. It may go on learning.
    output : int, default=None
        Export only the raw score of the class, label or target at this position. SHAP
        needs that for interactions, where it would add the outputs up.

    Returns
    -------
    booster : lightgbm.Booster
        It has one more method, ``encode(X)``, which turns a table into the matrix of
        numbers that its ``save_model`` file and SHAP take.

    Raises
    ------
    ValueError
        If LightGBM cannot express the model: several Poisson targets, categories that
        are neither text nor numbers, or thresholds below 1e-35 in size.

    See Also
    --------
    sklip.to_onnx : A checked graph that takes the raw columns.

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
    steps, estimators = unwrap(model)
    other = next((one for one in estimators if isinstance(one, THRESHOLDS)), None)
    if steps or other or not isinstance(estimators[-1], BaseSGT):
        advice = " Pass its last step." if steps else ""
        raise TypeError(
            "Only the trees of an SGTClassifier or SGTRegressor can be exported to "
            f"LightGBM, but got {type(model).__name__}.{advice}"
        )
    settings = (model := estimators[-1])._fitted().settings
    n_outputs = settings.n_classes or settings.n_columns
    output = check_param("output", output, None, Int(0, n_outputs - 1))
    require("to_lightgbm", "lightgbm")
    from sklip.trees._lightgbm_booster import Booster

    return Booster(copy.copy(model).drop_statistics(), output)
