"""Steps for ``indexing.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES
from hybridnet.plan.lowering import indexing_of, tabled_resampling
from hybridnet.plan.views import Call
from hybridnet.primitives.indexing import gathered, scattered
from hybridnet.rounding import ceil_div


@kernel(gathered, scattered, tabled_resampling)
def _indexing(call: Call, threads: int) -> Iterator[Step]:
    assert call.value.op is not None
    sizes, lanes = indexing_of(call), core().lanes
    if call.value.op is tabled_resampling and sizes["inner"] == 1 and sizes["outer"] >= lanes:
        items, scratch = ceil_div(sizes["outer"], lanes), (sizes["length"] + lanes) * lanes
        bound = core().resampled_lines({**sizes, "shards": 1, "items": items})
        yield Step(bound, items, [call.out, *call.operands], scratch)
        return
    shards = ceil_div(threads, sizes["outer"]) if sizes["shares_indices"] else 1
    parts = sizes["outer"] * (shards if call.value.op is scattered else sizes["count"])
    items = min(parts, ceil_div(max(call.out.size, call.value.operands[1].size), ITEM_VALUES))
    bound = getattr(core(), call.value.op.name)({**sizes, "shards": shards, "items": items})
    yield Step(bound, items, [call.out, *call.operands])
