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
