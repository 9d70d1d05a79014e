"""Steps for ``copy.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import walk
from hybridnet.plan.lowering import (
    padding_copies,
)
from hybridnet.plan.schedule import Call, View
from hybridnet.primitives import movement


def _copy(out: View, source: View | None) -> Iterator[Step]:
    if out.size:
        axes, items = walk(out, [source])
        yield Step(core().copy(axes), items, [out, source])


@kernel(movement.copied)
def _copied(call: Call, threads: int) -> Iterator[Step]:
    return _copy(call.out, call.operands[0])


@kernel(movement.padded)
def _padded(call: Call, threads: int) -> Iterator[Step]:
    for out, source in padding_copies(call):
        yield from _copy(out, source)
