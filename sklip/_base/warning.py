"""Warnings that point at the user's line, from any depth."""

import inspect
import warnings

# These packages may lie between a user's call and the cause.
_BETWEEN = ("sklip", "sklearn", "joblib", "torch", "skorch", "contextlib")


def warn_user(message: str) -> None:
    """Give a `UserWarning` at the nearest line that is in no library."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _BETWEEN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
