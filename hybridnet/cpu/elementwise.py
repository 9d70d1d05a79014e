"""Steps for ``elementwise.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import walk
from hybridnet.plan.schedule import Call
from hybridnet.primitives import registry
from hybridnet.primitives.movement import stretched_strides


@kernel(*(op for op in registry.values() if op.elementwise))
def _elementwise(call: Call, threads: int) -> Iterator[Step]:
    assert call.value.op is not None
    absent = (0,) * len(call.out.shape)
    strides = [
        absent if x is None else stretched_strides(x.shape, x.strides) for x in call.operands
    ]
    axes, items = walk(call.out.shape, [call.out.strides, *strides])
    bound = core().elementwise(call.value.op.name, axes, **call.value.attributes)
    yield Step(bound, items, [call.out, *call.operands])
