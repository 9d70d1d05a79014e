"""Steps for ``regions.pxi``."""

from collections.abc import Iterator
from typing import Any

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.plan.lowering import window_between
from hybridnet.plan.views import Call, View
from hybridnet.primitives import regions
from hybridnet.rounding import ceil_div


def _sizes(images: View | None, bins: View | None, call: Call) -> dict[str, Any]:
    window, count = window_between(images, bins, call), call.value.operands[1].shape[0]
    return {**call.value.attributes, "window": window, "regions": count}


@kernel(regions.roi_pool)
def _roi_pool(call: Call, threads: int) -> Iterator[Step]:
    bound = core().roi_pool(_sizes(call.operands[0], call.out, call))
    yield Step(bound, call.out.shape[0] * call.out.shape[1], [call.out, *call.operands])


@kernel(regions.roi_pool_gradient)
def _roi_pool_gradient(call: Call, threads: int) -> Iterator[Step]:
    sizes = _sizes(call.out, call.operands[0], call)
    (rows, columns), channels = sizes["size"], call.out.shape[3]
    shares = ceil_div(channels, core().pooled_channels)
    items = rows * columns if sizes["position_sensitive"] else shares
    yield Step(core().roi_pool_gradient(sizes), items, [call.out, *call.operands])
