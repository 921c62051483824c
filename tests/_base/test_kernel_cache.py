import errno
import importlib
import os
import subprocess
import sys

import pytest

from sklip._base import kernel_cache

FILES = {
    "__init__": "",
    "constants": """
from typing import NamedTuple
import numpy as np
STEP, UNUSED = 1, 7
TABLE = np.array([10, 20])
class Pair(NamedTuple):
    first: int
    second: int
""",
    "stubs": """
from numba.extending import overload
def bonus(): ...
@overload(bonus)
def _compile_bonus():
    return lambda: 100
""",
    "inner": """
from sklip._base.jit import jit
from toy import constants
from toy.constants import STEP
from toy.stubs import bonus
@jit(fastmath={"reassoc", "contract"})
def step(x):
    return x + STEP
@jit
def extras():
    return constants.TABLE[0] + bonus()
""",
    "outer": """
from sklip._base.jit import jit
from toy.inner import extras, step
@jit
def total(pair):
    return step(pair.first) + extras()
@jit
def stepped(x):
    return step(x)
""",
}


class Toy:
    """A package of kernels, imported afresh for each run."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name, source in FILES.items():
            (folder / f"{name}.py").write_text(source)

    def edit(self, name, old, new):
        path = self.folder / f"{name}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def run(self):
        importlib.invalidate_caches()
        kernel_cache._read.cache_clear()
        try:
            self.outer = importlib.import_module("toy.outer")
            self.outer.stepped(0)
            return self.outer.total(sys.modules["toy.constants"].Pair(1000, 2000))
        finally:
            for name in [name for name in sys.modules if name.split(".")[0] == "toy"]:
                del sys.modules[name]

    def cached(self):
        folder = self.outer.total.stats.cache_path
        return sorted(n.split("-")[2] for n in os.listdir(folder) if n.endswith(".nbc"))


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    toy = Toy(tmp_path / "toy")
    assert toy.run() == 1111
    return toy


def test_an_edit_in_any_file_reaches_the_kernel_and_leaves_no_litter(toy):
    files = toy.cached()
    for name, old, new, expected in [
        ("constants", "1, 7", "2, 7", 1112),
        ("constants", "[10, 20]", "[30, 20]", 1132),
        ("constants", "first: int\n    second", "second: int\n    first", 2132),
        ("stubs", "100", "500", 2532),
        ("inner", "x + STEP", "x - STEP", 2528),
    ]:
        toy.edit(name, old, new)
        assert toy.run() == expected, new
        assert toy.cached() == files


def test_an_edit_in_a_file_that_is_not_imported_compiles_nothing(toy):
    (toy.folder / "other.py").write_text("STEP = 3")
    toy.run()
    assert toy.outer.stepped.stats.cache_hits
    assert not toy.outer.stepped.stats.cache_misses


def test_kernels_run_uncached_on_a_full_disk(toy, monkeypatch):
    def fail(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(kernel_cache.IndexDataCacheFile, "_open_for_write", fail)
    toy.edit("outer", "+ extras()", "- extras()")
    assert toy.run() == 891
    assert "total" not in toy.cached()


def test_another_process_loads_what_this_one_compiled(toy):
    code = (
        "from toy.constants import Pair; from toy.outer import total\n"
        "print(total(Pair(0, 0)), len(total.stats.cache_hits))"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert output.split() == ["111", "1"]
