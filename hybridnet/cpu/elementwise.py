"""Steps for ``elementwise.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import walk
from hybridnet.plan.schedule import Call
from hybridnet.primitives import registry


@kernel(*(op for op in registry.values() if op.elementwise))
def _elementwise(call: Call, threads: int) -> Iterator[Step]:
    assert call.value.op is not None
    axes, items = walk(call.out, call.operands)
    bound = core().elementwise(call.value.op.name, axes, **call.value.attributes)
    yield Step(bound, items, [call.out, *call.operands])
