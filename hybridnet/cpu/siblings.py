"""Computing narrow convolutions of one input together, such as a detector's scores and boxes.

Each alone would leave most of a tile's vectors or lanes idle, and would read the input again.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable

from hybridnet.cpu.packing import tile_width
from hybridnet.graph import Graph, Value
from hybridnet.primitives.convolution import conv
from hybridnet.primitives.movement import concat, joined, take


def with_siblings_merged(graph: Graph) -> Graph:
    # One that is joined to others already writes straight to its place.
    placed = {x for value in graph.order if value.op is joined for x in value.operands}
    families: dict[Hashable, list[Value]] = defaultdict(list)
    for value in graph.order:
        is_sibling = value.op is conv and graph.readers[value.operands[0]] > 1
        if is_sibling and value not in placed and _is_narrow(value):
            x, kernel, *epilogue = value.operands
            families[x, kernel.shape[1:], value.signature, *map(bool, epilogue)].append(value)
    places: dict[Value, tuple[list[Value | None], range]] = {}
    for family in (family for family in families.values() if len(family) > 1):
        parts = zip(*(x.operands[1:] for x in family), strict=True)
        weights = [part[0] and concat(part, 0) for part in parts]
        ends = itertools.accumulate(x.shape[3] for x in family)
        for x, end in zip(family, ends, strict=True):
            places[x] = weights, range(end - x.shape[3], end)

    def change(old: Value, value: Value) -> Value:
        if old not in places:
            return value
        weights, channels = places[old]
        return take(value.replace(value.operands[0], *weights), {3: channels})

    return graph.rebuilt(change) if places else graph


def _is_narrow(value: Value) -> bool:
    _, weights, bias, residual, slope = value.operands
    is_plain = value.attributes["groups"] == 1 and residual is None
    is_narrow = is_plain and value.shape[3] <= tile_width() // 2
    return is_narrow and all(x.is_constant for x in (weights, bias, slope) if x)
