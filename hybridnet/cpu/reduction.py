"""Steps for ``reduction.pxi``."""

import math
from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import (
    ceil_div,
    round_up,
)
from hybridnet.plan.schedule import Call
from hybridnet.primitives import reduction

dot = backend_op("dot")  # Of each row with one vector.


@kernel(reduction.reduce_sum, dot, reduction.softmax)
def _along_axis(call: Call, threads: int) -> Iterator[Step]:
    shape, axis = call.value.operands[0].shape, call.value.attributes["axis"]
    inner = math.prod(shape[axis + 1 :])
    strips = math.prod(shape[:axis]) * ceil_div(inner, core().lanes)
    items = min(strips, 1 + strips * max(shape[axis], core().lanes) // ITEM_VALUES)
    lines = {"length": shape[axis], "inner": inner, "strips": strips, "items": items}
    bind = core().softmax if call.value.op is reduction.softmax else core().reduce_sum
    yield Step(bind(lines), items, [call.out, *call.operands])


@kernel(reduction.lrn)
def _lrn(call: Call, threads: int) -> Iterator[Step]:
    *outer, channels = call.out.shape
    pixels, lanes = math.prod(outer), core().lanes
    window = min(call.value.attributes["window"], 2 * channels + 1)  # Any wider sees only zeros.
    margin = round_up(window // 2, lanes)
    pitch = margin + round_up(channels, lanes)
    items = min(pixels, ceil_div(pixels * pitch, ITEM_VALUES // 2))
    sizes = {"pixels": pixels, "channels": channels, "items": items, "margin": margin}
    bound = core().lrn({**call.value.attributes, **sizes, "window": window})
    yield Step(bound, items, [call.out, *call.operands], ceil_div(pixels, items) * pitch + margin)
