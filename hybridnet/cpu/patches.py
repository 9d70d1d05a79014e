"""Steps for ``patches.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES
from hybridnet.plan.lowering import window_of_columns
from hybridnet.plan.views import Call
from hybridnet.primitives import patches
from hybridnet.rounding import ceil_div


@kernel(patches.from_columns)
def _from_columns(call: Call, threads: int) -> Iterator[Step]:
    batch, channels, height, width = call.out.shape
    bands = min(height, ceil_div(height * width, ITEM_VALUES))
    bound = core().fold({"window": window_of_columns(call), "bands": bands})
    yield Step(bound, batch * channels * bands, [call.out, *call.operands])
