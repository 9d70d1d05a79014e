"""Steps for ``elementwise.pxi``."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from hybridnet.cpu.packing import L2_FLOATS
from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES, walk
from hybridnet.plan.chains import MOST_INPUTS, Link, chain, links_of
from hybridnet.plan.views import Buffer, Call, View, aligned
from hybridnet.primitives import registry

_FIRST_BLOCK = 1 + MOST_INPUTS  # Places are the output, the inputs, and then blocks of scratch.
_ANYWHERE = Buffer(0)


@kernel(chain, *(op for op in registry.values() if op.elementwise))
def _chain(call: Call, threads: int) -> Iterator[Step]:
    operands = [call.out, *filter(None, call.operands)]
    layouts = [View(_ANYWHERE, 0, x.shape, x.strides) for x in operands]
    bound, items, scratch = _bound(core(), links_of(call.value), *layouts)
    yield Step(bound, items, operands, scratch)


@functools.lru_cache(256)  # Folding a net's BatchNorms asks for a few dozen, many times over.
def _bound(build: Any, links: tuple[Link, ...], out: View, *inputs: View) -> tuple[Any, int, int]:
    """Return the kernel, its items and its scratch."""
    places = list(_places(links, len(inputs)))
    blocks = max(0, *(place[0] + 1 - _FIRST_BLOCK for place in places))
    axes, items = walk(out, inputs, ITEM_VALUES // 4 if blocks else ITEM_VALUES)
    size = aligned(axes[0][1] * axes[1][1])

    streams = [i for i, x in enumerate([out, *inputs]) if x.size == out.size and x.is_dense]
    streams = streams if blocks and out.size > L2_FLOATS // 4 else []
    fetches = ((streams[i :: len(links)] * 2 or [-1, -1])[:2] for i in reversed(range(len(links))))
    formulas = [
        (x.op.name, x.attributes, *rest) for x, *rest in zip(links, places, fetches, strict=True)
    ]
    return build.chain(axes, size, formulas), items, blocks * size


def _places(links: Sequence[Link], inputs: int) -> Iterator[list[int]]:
    """Yield where each link's result and operands are. A block is reused once nothing needs it."""
    places: dict[int | None, int] = {None: -1} | {i: 1 + i for i in range(inputs)}
    blocks = set(range(_FIRST_BLOCK, _FIRST_BLOCK + len(links)))
    for index, link in enumerate(links):
        later = links[index + 1 :]
        needed = {places.get(source) for other in later for source in other.sources}
        places[inputs + index] = min(blocks - needed) if later else 0
        yield [places[x] for x in (inputs + index, *link.sources)]
