"""Checking that a loaded model's arrays fit together, since kernels check no index."""

from scipy import sparse

from sklip._common.formats import damaged

#: For each attribute, the names of its leading axes. It can serve as `_fitted_keys`.
Axes = dict[str, tuple[str, ...]]


def check_axes(model: object, axes: Axes, **lengths: int) -> None:
    """Refuse a loaded `model` unless axes of one name have one length, or that given.

    An attribute that is absent or None is passed over.
    """
    owner = type(model).__name__
    for key, names in axes.items():
        array = getattr(model, key, None)
        for name, length in zip(names, getattr(array, "shape", ()), strict=False):
            if lengths.setdefault(name, length) != length:
                raise damaged(owner, f"{key} has {length} {name}, not {lengths[name]}")
        if array is not None and sparse.issparse(array):
            try:
                array.check_format(full_check=True)
            except ValueError as error:
                raise damaged(owner, f"in {key}, {error}") from error
