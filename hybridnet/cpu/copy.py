"""Steps for ``copy.pxi``."""

from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import walk
from hybridnet.plan.lowering import frame_of, padding_copies
from hybridnet.plan.views import Call, View
from hybridnet.primitives import movement
from hybridnet.primitives.sequence import copy_sequence


def copy_steps(out: View, source: View | None) -> Iterator[Step]:
    if out.size:
        axes, items = walk(out, [source], in_planes=True)
        yield Step(core().copy(axes), items, [out, source])


@kernel(movement.copied)
def _copied(call: Call, threads: int) -> Iterator[Step]:
    return copy_steps(call.out, call.operands[0])


@kernel(movement.padded)
def _padded(call: Call, threads: int) -> Iterator[Step]:
    for out, source in padding_copies(call):
        yield from copy_steps(out, source)


@kernel(copy_sequence)
def _copy_sequence(call: Call, threads: int) -> Iterator[Step]:
    (source, rest), attributes = call.operands, call.value.attributes
    *margins, window = frame_of(call.out, attributes["placed"])
    yield from copy_steps(window, source and frame_of(source, attributes["taken"])[-1])
    if rest is None or rest.place != call.out.place:
        for i, margin in enumerate(margins):
            yield from copy_steps(margin, rest and frame_of(rest, attributes["placed"])[i])
