"""The one way that kernels are compiled and fed."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


@overload
def jit(function: Kernel, /) -> Kernel: ...
@overload
def jit(**options: Any) -> Callable[[Kernel], Kernel]: ...
def jit(function: Any = None, /, **options: Any) -> Any:
    """Compile a serial, cached, GIL-free kernel; `options` go to `numba.njit`.

    Kernels are serial because Numba's threading layers clash with fork and with torch.
    The cache misses edits to a kernel in another file, so kernels that call each other
    share a module.
    """
    if function is None:
        return lambda function: jit(function, **options)
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No cache folder is writable.
        return numba.njit(**options)(function)


def kernel_array(array: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """Return a writable C array, since any other layout would be compiled anew."""
    result = np.ascontiguousarray(array, dtype=dtype)
    return result if result.flags.writeable and result.flags.aligned else result.copy()
