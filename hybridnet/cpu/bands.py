"""Running a chain of ops one band of rows at a time, so that what lies between them stays in L2.

This is only a rewrite of the graph: each band is the same ops on a slice, and the arena gives
every band the same memory.
"""

import math

from hybridnet.cpu.packing import L2_FLOATS
from hybridnet.graph import Graph, Value
from hybridnet.plan.backend import Target
from hybridnet.plan.views import ALIGNMENT
from hybridnet.primitives.convolution import RESIDUAL, conv
from hybridnet.primitives.movement import concat, take
from hybridnet.primitives.pooling import pool
from hybridnet.primitives.reduction import lrn
from hybridnet.rounding import ceil_div

_SPILLING_FLOATS = L2_FLOATS * 3 // 2  # A thread's share of an image that is well beyond L2.
_BAND_FLOATS = L2_FLOATS * 3 // 4  # A thread's share of a band.
_CHEAP_PRODUCTS = 64  # Multiply-adds for each output, up to which rows may be computed twice.
_FEWEST_ROWS = 4
_MOST_BANDS = 512  # Each one adds to the time that planning takes.


def in_bands(graph: Graph, target: Target) -> Graph:
    threads = target.threads
    spilling = {x for x in graph.order if math.prod(x.shape[1:]) > threads * _SPILLING_FLOATS}
    if not spilling:
        return graph
    chains: dict[Value, list[Value]] = {}  # By their last op.
    for value in filter(_is_local, graph.order):
        x = value.operands[0]
        if x in chains and graph.readers[x] == 1 and x in spilling and _is_cheap(x):
            chains[value] = [*chains.pop(x), value]
        else:
            chains[value] = [value]

    def change(old: Value, value: Value) -> Value:
        chain = chains.get(old, [])
        return _banded(value, chain, threads) if len(chain) > 1 else value

    return graph.rebuilt(change)


def _banded(value: Value, chain: list[Value], threads: int) -> Value:
    batch, height = value.shape[:2]
    largest = max(math.prod(x.shape[1:]) for x in chain)
    count = ceil_div(largest, threads * _BAND_FLOATS)
    rows = ceil_div(height, count)
    if rows < _FEWEST_ROWS or not 0 < batch * count <= _MOST_BANDS:
        return value
    bands = [range(top, min(top + rows, height)) for top in range(0, height, rows)]
    images = [[_rows(value, len(chain), image, band) for band in bands] for image in range(batch)]
    return concat([concat(parts, 1) for parts in images], 0)


def _rows(value: Value, depth: int, image: int, rows: range) -> Value:
    """Return those rows of one image, computing only what they need of the last ``depth`` ops."""
    if depth == 0:
        return take(value, {0: range(image, image + 1), 1: rows})
    x, *rest = value.operands
    if value.op is lrn:
        return value.replace(_rows(x, depth - 1, image, rows))
    stride, (above, left, below, right) = value.attributes["stride"][0], value.attributes["pad"]
    start = rows.start * stride - above
    stop = min(rows[-1] * stride - above + _reach(value), x.shape[1] + below)
    x_rows = _rows(x, depth - 1, image, range(max(start, 0), min(stop, x.shape[1])))
    pad = (max(-start, 0), left, max(stop - x.shape[1], 0), right)
    if value.op is pool:
        return value.replace(x_rows, pad=pad, size=(len(rows), value.shape[2]))
    rest[RESIDUAL - 1] = rest[RESIDUAL - 1] and _rows(rest[RESIDUAL - 1], 0, image, rows)
    return value.replace(x_rows, *rest, pad=pad)


def _is_local(value: Value) -> bool:
    """Whether a band of the output comes from a band of the input, at no great extra cost."""
    if value.op not in (conv, pool):
        return value.op is lrn and len(value.shape) == 4
    if not _is_cheap(value) and _reach(value) > 1:
        return False  # Winograd wastes more on short bands than the cache saves.
    above, stride = value.attributes["pad"][0], value.attributes["stride"][0]
    last_start = (value.shape[1] - 1) * stride - above
    return bool(above < _reach(value) and last_start < value.operands[0].shape[1])


def _reach(value: Value) -> int:
    if value.op is pool:
        return int(value.attributes["kernel"][0])
    return int((value.operands[1].shape[2] - 1) * value.attributes["dilation"][0] + 1)


def _is_cheap(value: Value) -> bool:
    """Whether it waits for memory. With few channels, the wait is less than planning bands."""
    if value.op is not conv:
        return True
    fills_vectors = value.shape[3] >= ALIGNMENT
    return fills_vectors and math.prod(value.operands[1].shape[1:]) <= _CHEAP_PRODUCTS
