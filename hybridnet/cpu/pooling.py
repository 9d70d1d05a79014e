"""Steps for ``pooling.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.plan.lowering import window_between, window_of
from hybridnet.plan.views import Call
from hybridnet.primitives import pooling
from hybridnet.rounding import ceil_div


@kernel(pooling.pool, pooling.pool_positions)
def _pool(call: Call, threads: int) -> Iterator[Step]:
    batch, height, _, channels = call.out.shape
    # A global pool has too few rows to share out, so its channels are shared too.
    slices = min(ceil_div(2 * threads, batch * height), ceil_div(channels, 4 * core().lanes))
    locates = call.value.op is pooling.pool_positions
    mode = {"locates": locates, "average": not locates and call.value.attributes["average"]}
    bound = core().pool({"window": window_of(call), "slices": slices, **mode})
    yield Step(bound, batch * height * slices, [call.out, *call.operands])


@kernel(pooling.pool_gradient)
def _pool_gradient(call: Call, threads: int) -> Iterator[Step]:
    (batch, height, _, channels), (dy, positions) = call.out.shape, call.operands
    by_plane = channels == 1 and positions is not None
    bound = core().pool_gradient(window_between(call.out, dy, call), by_plane)
    yield Step(bound, batch if by_plane else batch * height, [call.out, dy, positions])
