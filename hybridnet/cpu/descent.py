"""Steps for ``descent.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES
from hybridnet.plan.views import Call
from hybridnet.primitives.descent import descended
from hybridnet.rounding import ceil_div


@kernel(descended)
def _descend(call: Call, threads: int) -> Iterator[Step]:
    size, items = call.out.size, ceil_div(call.out.size, ITEM_VALUES)
    bound = core().descend({**call.value.attributes["how"]._asdict(), "size": size, "items": items})
    yield Step(bound, items, [call.out, *call.operands])
