import gc
import os
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from hybridnet import device, dispatch
from hybridnet.cpu import core

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def forget_build():
    for cached in (device.instruction_set, core, dispatch._plan):
        cached.cache_clear()


@pytest.fixture(params=device.instruction_sets())
def build(request, monkeypatch):
    """Run the test on each build of the kernels that this CPU can run."""
    with monkeypatch.context() as patch:
        patch.setenv("HYBRIDNET_ISA", request.param)
        forget_build()
        yield request.param
    forget_build()


def pytest_configure():
    # For the workers and the tests' own processes: its idle threads spin on the others' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(10_000)  # Recording a graph makes many objects, and next to no cycles.


def pytest_ignore_collect(collection_path):
    return True if collection_path.name == "gpu" and not find_spec("numba") else None


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use a real GPU in place of the emulator")


@pytest.fixture
def is_emulated(request):
    return not request.config.getoption("--gpu")


@pytest.fixture
def real_gpu(gpu, is_emulated):
    if is_emulated:
        pytest.skip("runs only on a real GPU")
    return gpu


@pytest.fixture
def gpu(is_emulated, monkeypatch):
    """The name of a GPU: an emulated one, unless pytest was given --gpu."""
    if is_emulated:
        pytest.importorskip("numba")
    from hybridnet import cuda

    if is_emulated:
        from tests.gpu import emulator

        monkeypatch.setattr(cuda, "_platform", emulator)
    yield "cuda:0"
    device.set_mode_cpu()
    dispatch._plan.cache_clear()
    if is_emulated:
        cuda.open_gpu.cache_clear()
