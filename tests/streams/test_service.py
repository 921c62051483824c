import subprocess
import sys
from pathlib import Path


def test_no_kernel_is_compiled_after_the_first_calls():
    # In this process, other tests have compiled them all.
    command = [sys.executable, "-m", "tests.streams.service"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert printed.splitlines() == ["[]"] * 5
