import logging
import os
import subprocess
import sys

import numba

from sklip._base import jit

PROGRAM = """
import numpy as np
from sklip._base.jit import jit

@jit(fastmath=True)
def careless(x):
    return (x[0] - x[2]) ** 2

@jit
def count_known(x):
    count = 0
    for value in x:
        count += (value - 1.0) ** 2 >= 0
    return count

x = np.array([1.0, np.nan, 3.0])
print(careless(x), count_known(x))
"""


def test_fast_math_in_one_kernel_leaves_nan_its_meaning_in_the_next(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output(
        [sys.executable, tmp_path / "program.py"], env=environment, text=True
    )
    assert printed.split() == ["4.0", "2"]


def test_a_compilation_is_announced_once_on_the_logger(caplog, monkeypatch):
    monkeypatch.setattr(jit._CompileNotice, "was_given", False)
    ours, others = (numba.njit(lambda x: x + 1) for _ in range(2))
    ours.py_func.__module__ = "sklip.example"
    with caplog.at_level(logging.INFO, "sklip"):
        others(1)
        assert not caplog.messages
        ours(1), ours(1.0)
    assert len(caplog.messages) == 1
    assert "NUMBA_CACHE_DIR" in caplog.messages[0]
