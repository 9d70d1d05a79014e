"""Steps for ``pooling.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.plan.lowering import (
    ceil_div,
    window_of,
)
from hybridnet.plan.schedule import Call
from hybridnet.primitives import pooling


@kernel(pooling.pool)
def _pool(call: Call, threads: int) -> Iterator[Step]:
    batch, height, _, channels = call.out.shape
    # A global pool has too few rows to share out, so its channels are shared too.
    slices = min(ceil_div(2 * threads, batch * height), ceil_div(channels, 4 * core().lanes))
    average = call.value.attributes["average"]
    bound = core().pool({"window": window_of(call), "average": average, "slices": slices})
    yield Step(bound, batch * height * slices, [call.out, *call.operands])


@kernel(pooling.roi_pool)
def _roi_pool(call: Call, threads: int) -> Iterator[Step]:
    bound = core().roi_pool({"window": window_of(call), "scale": call.value.attributes["scale"]})
    yield Step(bound, call.out.shape[0] * call.out.shape[1], [call.out, *call.operands])
