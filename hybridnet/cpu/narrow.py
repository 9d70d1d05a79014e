"""Steps for ``narrow.pxi``: values in bf16 or in bytes, packed into words along their last axis."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES
from hybridnet.graph import Value
from hybridnet.plan.backend import backend_op
from hybridnet.plan.views import Call
from hybridnet.rounding import ceil_div


class Narrowing(NamedTuple):
    """See the struct of this name."""

    per_word: int
    scale: float = 1
    shift: float = 0
    low: float = 0
    high: float = 0


NONE, BF16, SIGNED_BYTES = Narrowing(1), Narrowing(2), Narrowing(4, low=-127, high=127)

narrowed = backend_op("narrowed", writes_pitched=True)


def narrow(x: Value, to: Narrowing) -> Value:
    return narrowed(x, narrowing=to, shape=(*x.shape[:-1], ceil_div(x.shape[-1], to.per_word)))


@kernel(narrowed)
def _narrowed(call: Call, threads: int) -> Iterator[Step]:
    *outer, width = call.value.operands[0].shape
    rows = math.prod(outer)
    items = min(rows, ceil_div(rows * max(width, core().lanes), ITEM_VALUES))
    sizes = {"rows": rows, "width": width, "out_pitch": call.out.strides[-2], "items": items}
    bound = core().narrow(sizes | {"to": call.value.attributes["narrowing"]._asdict()})
    yield Step(bound, items, [call.out, *call.operands])
