"""Torch's switches for TF32 and bfloat16."""

import os
import subprocess
import sys

import pytest
import torch

from sklip.lipschitz._layers import precision
from sklip.lipschitz._layers.precision import default_modes, without_tf32
from tests.pretend_gpu import _allows_tf32

GPU = torch.device("cuda", 0)


def test_blocks_that_overlap_keep_tf32_off_until_the_last_one_ends():
    first, second = without_tf32(GPU), without_tf32(GPU)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not _allows_tf32("conv2d")
    second.__exit__(None, None, None)
    assert torch.backends.cudnn.allow_tf32


def test_training_on_a_gpu_keeps_its_tf32():
    with default_modes():
        assert _allows_tf32("conv2d")


# Some settings cannot be undone, so each case has a forked process of its own.
SWITCHES = """
import os, runpy, sys, torch
own, b = runpy.run_path(sys.argv[1]), torch.backends
legacy = ["b.cudnn.allow_tf32", "b.cuda.matmul.allow_tf32"]
lines = ["pass", *(f"{name} = {on}" for name in legacy for on in (True, False))]
lines += [f"torch.set_float32_matmul_precision({v!r})" for v in ("high", "medium")]
names, later = [*legacy, "torch.get_float32_matmul_precision()"], ["pass"]
inside = dict(zip(names, [[False], [False], ["highest"]]))
if hasattr(b.cudnn, "conv"):
    gpu = ["b.cudnn.conv", "b.cudnn.rnn", "b.cuda.matmul"]
    cpu = ["b.mkldnn.conv", "b.mkldnn.rnn", "b.mkldnn.matmul"]
    parents = ["b", "b.cudnn"]
    assign = "{}.fp32_precision = {!r}".format
    inside = {f"{name}.fp32_precision": ["ieee", "none"] for name in gpu + cpu}
    names += [*inside, *(f"{name}.fp32_precision" for name in parents)]
    lines += [assign(name, "tf32") for name in parents + gpu]
    lines += [assign(name, "bf16") for name in ["b", *cpu]] + [assign("b", "ieee")]
    lines += [assign("b", "tf32") + "; " + assign("b.cudnn.conv", "tf32")]
    later += [assign(name, v) for name in parents for v in ("ieee", "tf32", "none")]

def read(name):
    try:
        return eval(name)
    except RuntimeError:  # The old switches are unreadable once the new ones differ.
        return None

def trace(line, with_block):
    exec(line)
    if with_block:
        with own["default_modes"](), own["without_tf32"](torch.device("cuda")):
            assert all(read(name) in inside[name] for name in inside), line
    return [exec(change) or list(map(read, names)) for change in later]

def forked(*case):
    source, sink = os.pipe()
    if not os.fork():
        try:
            os.write(sink, repr(trace(*case)).encode())
        finally:
            os._exit(0)
    os.close(sink)
    os.wait()
    return os.read(source, 2**16)

for line in lines:
    assert forked(line, True) == forked(line, False) != b"", line
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_switches_go_off_and_then_act_as_if_they_had_never_been_touched():
    subprocess.run([sys.executable, "-c", SWITCHES, precision.__file__], check=True)
