"""Gathering, scattering and resampling along the middle axis of (outer, length, inner).

The operands are out, x, the indices or the table of taps, and the place for a refusal.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda.language import (
    ONE,
    ZERO,
    Divisor,
    Float,
    Operands,
    device_function,
    divide,
    float32,
    int32,
)
from hybridnet.cuda.steps import ENOUGH_THREADS, Launch, Setting, kernel, refuse
from hybridnet.plan.lowering import indexing_of, tabled_resampling
from hybridnet.plan.views import Call
from hybridnet.primitives.indexing import gathered, scattered
from hybridnet.rounding import ceil_div

_FARTHEST = float32(2**30)


class Indexing(NamedTuple):
    total: int
    length: int
    positions: Divisor  # The indices along the axis.
    inner: Divisor
    shares_indices: bool
    adds: bool
    taps: int
    shards: Divisor  # A scatter deals each line of targets out to this many threads.
    shard_length: int
    call_number: Float


@device_function
def index_at(operands: Operands, p: Indexing, place: int, position: int) -> int:
    """Return the whole part of an index, or -1 after refusing it."""
    index = operands[2][position if p.shares_indices else place]
    if -ONE < index < _FARTHEST and int32(index) < p.length:
        return int32(index)
    refuse(operands[3], p.call_number, index)
    return int32(-1)


@device_function
def gather_value(operands: Operands, p: Indexing, place: int) -> None:
    row, column = divide(place, p.inner)
    outer, position = divide(row, p.positions)
    index = index_at(operands, p, place, position)
    if index >= 0:
        operands[0][place] = operands[1][int32((outer * p.length + index) * p.inner.value + column)]


@device_function
def scatter_shard(operands: Operands, p: Indexing, thread: int) -> None:
    """Each target has one writer, which takes the values in order, so results repeat exactly."""
    out, inner = operands[0], p.inner.value
    row, column = divide(thread, p.inner)
    outer, shard = divide(row, p.shards)
    first, start = int32(shard * p.shard_length), outer * p.length * inner + column
    end = int32(min(first + p.shard_length, p.length))
    for index in range(first, end):
        out[int32(start + index * inner)] = ZERO
    for position in range(p.positions.value):
        place = int32((outer * p.positions.value + position) * inner + column)
        index = index_at(operands, p, place, int32(position))
        if first <= index < end:
            at = int32(start + index * inner)
            out[at] = out[at] + operands[1][place] if p.adds else operands[1][place]


@device_function
def resample_value(operands: Operands, p: Indexing, place: int) -> None:
    row, column = divide(place, p.inner)
    (outer, position), total = divide(row, p.positions), ZERO
    for tap in range(position * p.taps, (position + 1) * p.taps):
        source, weight = int32(operands[2][int32(2 * tap)]), operands[2][int32(2 * tap + 1)]
        if weight != ZERO:
            total += (
                weight * operands[1][int32((outer * p.length + source) * p.inner.value + column)]
            )
    operands[0][place] = total


_BODIES = {gathered: gather_value, scattered: scatter_shard, tabled_resampling: resample_value}


@kernel(*_BODIES)
def _indexing(call: Call, setting: Setting) -> Iterator[Launch]:
    assert call.value.op is not None
    sizes = indexing_of(call)
    lines, length = sizes["outer"] * sizes["inner"], sizes["length"]
    shard_length = max(ceil_div(length * lines, ENOUGH_THREADS), 16)
    shards = ceil_div(length, shard_length)
    parameters = Indexing(
        total=lines * shards if call.value.op is scattered else call.value.size,
        length=length,
        positions=Divisor.of(sizes["count"])._replace(value=sizes["count"]),
        inner=Divisor.of(sizes["inner"]),
        shares_indices=bool(sizes["shares_indices"]),
        adds=bool(sizes["adds"]),
        taps=sizes["taps"],
        shards=Divisor.of(shards),
        shard_length=shard_length,
        call_number=float32(setting.call_number),
    )
    operands = [call.out, *call.operands, setting.refusal]
    yield setting.for_each(_BODIES[call.value.op], operands, parameters)
