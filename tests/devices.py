"""A pytest plugin that gives tests a GPU: a real one, or else `PretendGPU`.

Torch is imported late, after conftest.py has set its threads.
"""

import contextlib

import pytest


def pytest_addoption(parser):
    text = "run every test where torch finds a pretend GPU"
    parser.addoption("--pretend-gpu", action="store_true", help=text)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: takes the `cuda` fixture")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in getattr(item, "fixturenames", ()):
            item.add_marker("gpu")


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("markexpr") == "gpu":
        import torch

        is_real = torch.cuda.is_available()
        found = torch.cuda.get_device_name() if is_real else "none, so a stand-in ran"
        terminalreporter.write_line(f"GPU: {found}")


def _some_gpu():
    import torch

    from tests.pretend_gpu import PretendGPU

    is_real = torch.cuda.is_available()
    return contextlib.nullcontext() if is_real else PretendGPU(tf32=True)


@pytest.fixture
def cuda():
    """Make device="cuda" work. `make gpu` runs the tests that ask for this."""
    with _some_gpu():
        yield


@pytest.fixture(autouse=True)
def _pretend_everywhere(request):
    is_wanted = request.config.getoption("--pretend-gpu")
    with _some_gpu() if is_wanted else contextlib.nullcontext():
        yield
