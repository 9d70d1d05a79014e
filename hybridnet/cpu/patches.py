"""Steps for ``patches.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, ceil_div, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES
from hybridnet.cpu.window import window_struct
from hybridnet.plan.schedule import Call
from hybridnet.primitives import patches


@kernel(patches.from_columns)
def _from_columns(call: Call, threads: int) -> Iterator[Step]:
    batch, channels, height, width = call.out.shape
    window = call.value.attributes["window"]
    sizes = window_struct(
        (batch, height, width, channels),
        (batch, *window.positions(call.out.shape), channels),
        {**window._asdict(), "pad": 2 * window.pad},
    )
    bands = min(height, ceil_div(height * width, ITEM_VALUES))
    bound = core().fold({"window": sizes, "bands": bands})
    yield Step(bound, batch * channels * bands, [call.out, *call.operands])
