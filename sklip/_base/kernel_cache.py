"""A disk cache of compiled kernels that cannot go stale.

Numba compiles into a kernel the constants and the other kernels that it uses, but
stamps its cache with the kernel's own file alone, and pip leaves that cache behind.
Here a cache file is named by a digest of everything that goes into the kernel. It is
taken from the objects in memory, at the first call, so an import pays nothing for it.
"""

import contextlib
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.types.containers import BaseTuple

_PYTHON = "py{}{}".format(*sys.version_info)


class KernelCache(FunctionCache):
    """Keeps each signature of `kernel` in `module.name-code-signature.pyXY.*`."""

    def __init__(self, kernel: Any, function: FunctionType) -> None:
        super().__init__(function)
        self._kernel, self._function = kernel, function
        self._source = Path(inspect.getfile(function))
        self._prefix = f"{self._source.stem}.{function.__name__}-"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._select(sig)
        return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        current = self._select(sig)
        for path in Path(self.cache_path).glob(f"*.{_PYTHON}*.nb[ic]"):
            if self._is_outdated(path.name, current):
                with contextlib.suppress(OSError):  # Another process may be first.
                    path.unlink()
        super().save_overload(sig, data)

    def _select(self, sig: Any) -> str:
        """Turn to the files of `sig`, and return how all current files' names begin."""
        package = self._function.__module__.partition(".")[0]
        version = getattr(sys.modules.get(package), "__version__", None)
        current = self._prefix + _digest((version, self._kernel), package)
        name = f"{current}-{_digest(sig, package)}.{_PYTHON}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, name)
        return current

    def _is_outdated(self, file: str, current: str) -> bool:
        """Tell whether `file` is of this kernel's past, or of a kernel that is gone."""
        module, _, name = file.partition("-")[0].partition(".")
        if file.startswith(self._prefix):
            return not file.startswith(current)
        if module == self._source.stem:
            return name not in self._function.__globals__
        return self._source.exists() and not self._source.with_stem(module).exists()


def _digest(value: object, package: str) -> str:
    parts = "\0".join(_describe(value, package, set()))
    return hashlib.sha256(parts.encode()).hexdigest()[:16]


def _describe(value: Any, package: str, seen: set[int]) -> Iterator[str]:
    """Yield text that changes with `value`, or with what it uses inside `package`."""
    if isinstance(value, np.ndarray):
        yield f"{value.dtype!r}{value.shape}{value.tobytes().hex()}"
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, tuple | list | Mapping):
        yield f"{getattr(value, '_fields', '')}{len(value)}"
        for part in value.items() if isinstance(value, Mapping) else value:
            yield from _describe(part, package, seen)
    elif isinstance(value, BaseTuple):  # An argument's type, which omits field names.
        parts = getattr(value, "fields", None), value.types
        yield from _describe(parts, package, seen)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()}{value.co_names}{value.co_varnames}"
        yield from _describe(value.co_consts, package, seen)
    elif isinstance(value, ModuleType) or inspect.isclass(value) or _is_code(value):
        home = value.__name__ if isinstance(value, ModuleType) else value.__module__
        yield f"{home}.{value.__name__}"
        if home.partition(".")[0] == package and id(value) not in seen:
            seen.add(id(value))
            yield from _describe(_contents(value), package, seen)
    else:
        yield repr(value)


def _is_code(value: Any) -> bool:
    return callable(value) and isinstance(inspect.unwrap(value), FunctionType)


def _contents(value: Any) -> list[Any]:
    """Return what Numba can read of a module, a class, a kernel or a function."""
    if isinstance(value, ModuleType):
        return [item for item in vars(value).items() if not item[0].startswith("__")]
    if inspect.isclass(value):  # a named tuple or an enumeration
        keys = "_fields", "_field_defaults", "__members__"
        return [getattr(value, key, None) for key in keys]
    function = inspect.unwrap(value)
    names = sorted(_names(function.__code__) & function.__globals__.keys())
    return [
        # A kernel has options. A plain function is compiled by an `overload`, which
        # must be in its module.
        getattr(value, "targetoptions", None) or inspect.getmodule(function),
        function.__code__,
        function.__defaults__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        [function.__globals__[name] for name in names],
    ]


def _names(code: CodeType) -> set[str]:
    inner = (_names(one) for one in code.co_consts if isinstance(one, CodeType))
    return set(code.co_names).union(*inner)
