"""The one way that kernels are compiled and fed."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numba
import numpy as np
from numba.core import event
from numpy.typing import ArrayLike, DTypeLike

from sklip._base.kernel_cache import KernelCache

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# What `fastmath=True` means here: every liberty but to assume that values are finite.
# Numba compiles helpers such as an integer power once a process, with the flags of the
# first kernel that needs them, so that assumption would reach kernels that meet NaN.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
#: For `fastmath`: only lets sums be reordered, so that they can be vectorised.
REORDER_SUMS = {"reassoc", "contract"}
#: Its multiples, modulo 1, serve as evenly spread draws that need no generator.
GOLDEN_RATIO = 0.6180339887498949
#: To pass on in a kernel. Numba compiles a helper anew for each plain int constant.
ZERO: Any = np.int64(0)


class _CompileNotice(event.Listener):
    """Explains the wait, once a process, when a kernel is not in the cache."""

    was_given = False

    def on_start(self, event: Any) -> None:
        module = event.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("sklip.") and not self.was_given:
            _CompileNotice.was_given = True
            logging.getLogger("sklip").info(
                "Compiling kernels, which may take half a minute. They are cached for "
                "later runs; set NUMBA_CACHE_DIR to choose where."
            )

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


@overload
def jit(function: Kernel, /) -> Kernel: ...
@overload
def jit(**options: Any) -> Callable[[Kernel], Kernel]: ...
def jit(function: Any = None, /, **options: Any) -> Any:
    """Compile a serial, cached, GIL-free kernel; `options` go to `numba.njit`.

    Kernels are serial because Numba's threading layers clash with fork and with torch.
    """
    if function is None:
        return lambda function: jit(function, **options)
    options = {"nogil": True, "error_model": "numpy", **options}
    if options.get("fastmath") is True:
        options["fastmath"] = _FAST_MATH
    kernel: Any = numba.njit(**options)(function)
    with contextlib.suppress(RuntimeError, OSError):  # No source or writable folder.
        kernel._cache = KernelCache(function)
    return kernel


def kernel_array(array: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """Return a writable C array, since any other layout would be compiled anew."""
    result = np.ascontiguousarray(array, dtype=dtype)
    return result if result.flags.writeable and result.flags.aligned else result.copy()
