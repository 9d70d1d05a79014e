"""Steps for ``noise.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES
from hybridnet.plan.lowering import ceil_div
from hybridnet.plan.schedule import Call
from hybridnet.primitives import noise


@kernel(noise.uniform)
def _uniform(call: Call, threads: int) -> Iterator[Step]:
    items, salt = ceil_div(call.out.size, ITEM_VALUES), call.value.attributes["salt"]
    sizes = {"size": call.out.size, "items": items, "salt": salt, "multipliers": noise.MULTIPLIERS}
    yield Step(core().uniform(sizes), items, [call.out, *call.operands])
