"""A disk cache of compiled kernels that cannot go stale.

Numba compiles into a kernel the constants and kernels of other files, but stamps its
cache with the kernel's own file alone. Here a cache file is named by a hash of the
sources of the kernel's module and of every module that it imports from its package.

Numba has no public hook for this, so pyproject.toml bounds its version.
"""

import contextlib
import functools
import hashlib
import re
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_PYTHON = "py{}{}".format(*sys.version_info)


class KernelCache(FunctionCache):
    """Keeps a kernel in `module-sources-name-signature.pyXY.*`.

    With a file for each signature, two processes cannot mix up one index.
    """

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        source = Path(function.__code__.co_filename)
        package = function.__module__.partition(".")[0]
        root = source.parents[function.__module__.count(".")]
        self._module, self._kernel = source.stem, function.__name__
        self._prefix = f"{source.stem}-{_hash(_sources(source, root, package))}-"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._select(sig)
        return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        self._select(sig)
        with contextlib.suppress(OSError):  # On a full disk, kernels run uncached.
            for path in Path(self.cache_path).glob(f"{self._module}-*.{_PYTHON}*.nb?"):
                if not path.name.startswith(self._prefix):
                    path.unlink(missing_ok=True)
            super().save_overload(sig, data)

    def _select(self, sig: Any) -> None:
        name = f"{self._prefix}{self._kernel}-{_hash(sig)}.{_PYTHON}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, name)


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _sources(path: Path, root: Path, package: str) -> list[str]:
    """Return the hashes of a file and of all that it imports, directly or not."""
    files = [path]
    for file in files:  # The list grows as it is read.
        files += [one for one in _read(file, root, package)[1] if one not in files]
    return [_read(file, root, package)[0] for file in files]


@functools.cache
def _read(path: Path, root: Path, package: str) -> tuple[str, list[Path]]:
    """Return the hash of a file, and the files of `package` that it imports."""
    text, imported = path.read_text("utf-8"), set()
    pattern = rf"^from ({package}[\w.]*) import (\([^)]*|.*)"
    for module, names in re.findall(pattern, text, re.MULTILINE):
        stem = root.joinpath(*module.split("."))
        for name in re.findall(r"\w+", names):
            places = stem / f"{name}.py", stem / "__init__.py", stem.with_suffix(".py")
            imported.update([one for one in places if one.is_file()][:1])
    return _hash(text), sorted(imported)
