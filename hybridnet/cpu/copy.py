"""Steps for ``copy.pxi``."""

import math
from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import walk
from hybridnet.plan.schedule import Call, View
from hybridnet.primitives import movement


def _copy(out: View, source: View | None) -> Iterator[Step]:
    if math.prod(out.shape):
        strides = (0,) * len(out.shape) if source is None else source.strides
        axes, items = walk(out.shape, [out.strides, strides])
        yield Step(core().copy(axes), items, [out, source])


@kernel(movement.copied)
def _copied(call: Call, threads: int) -> Iterator[Step]:
    return _copy(call.out, call.operands[0])


@kernel(movement.padded)
def _padded(call: Call, threads: int) -> Iterator[Step]:
    inner = call.out
    for axis, (before, after) in enumerate(call.value.attributes["margins"]):
        end = inner.shape[axis] - after
        yield from _copy(inner.narrowed(axis, 0, before), None)
        yield from _copy(inner.narrowed(axis, end, after), None)
        inner = inner.narrowed(axis, before, end - before)
    yield from _copy(inner, call.operands[0])
