"""Torch's switches for TF32."""

import subprocess
import sys

import pytest
import torch

from sklip.lipschitz._layers import without_tf32

GPU = torch.device("cuda", 0)


def test_blocks_that_overlap_keep_tf32_off_until_the_last_one_ends():
    first, second = without_tf32(GPU), without_tf32(GPU)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not torch.backends.cudnn.allow_tf32
    second.__exit__(None, None, None)
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="torch < 2.9")
def test_tf32_goes_off_and_back_by_whichever_switch_turned_it_on():
    code = """
import torch
from sklip.lipschitz._layers import without_tf32
b = torch.backends
read = lambda: [s.fp32_precision for s in (b.cudnn.conv, b.cudnn.rnn, b.cuda.matmul)]
for line in (
    "torch.set_float32_matmul_precision('medium')",
    "torch.set_float32_matmul_precision('highest'); b.cudnn.rnn.fp32_precision='ieee'",
    "b.cuda.matmul.fp32_precision = 'tf32'",
):
    exec(line)
    before = read()
    with without_tf32(torch.device("cuda")):
        assert "tf32" not in read(), line
    assert read() == before, line
"""
    subprocess.run([sys.executable, "-c", code], check=True)
