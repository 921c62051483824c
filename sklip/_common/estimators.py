"""Steps that suit any scikit-learn estimator, a user's included."""

from typing import Any

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted


def is_fitted(estimator: Any) -> bool:
    """Tell whether `check_is_fitted` passes."""
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Return a clone with `seed` for each unset `random_state`, at any depth."""
    estimator = clone(estimator)
    params = estimator.get_params()
    unset = [k for k in params if k.endswith("random_state") and params[k] is None]
    # A frozen step lists no parameters of its own, and so is left alone.
    return estimator.set_params(**dict.fromkeys(unset, seed)) if unset else estimator
