"""Sums, softmax and ranking along the middle of three axes."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda import language
from hybridnet.cuda.language import (
    INFINITY,
    THREADS,
    WARP,
    ZERO,
    Divisor,
    Float,
    Kernel,
    Operands,
    Pointer,
    cuda,
    device_function,
    divide,
    float32,
    int32,
    specialised,
)
from hybridnet.cuda.steps import ENOUGH_THREADS, MOST_VALUES, Launch, Setting, kernel
from hybridnet.plan.lowering import lines_of
from hybridnet.plan.views import Call
from hybridnet.primitives import reduction
from hybridnet.rounding import ceil_div

_LONG_LINE = 64
_GATHERERS = 16
_PARTS = THREADS + _GATHERERS


class Lines(NamedTuple):
    total: int
    length: int
    inner: Divisor
    results: int  # From each line.
    has_y: bool  # These are for a sum.
    has_x_centre: bool
    has_y_centre: bool


@device_function
def combine(a: Float, b: Float, is_sum: bool) -> Float:
    return a + b if is_sum else max(a, b)


@device_function
def gather(values: Pointer, first: int, count: int, is_sum: bool) -> Float:
    result = values[first]
    for i in range(1, count):
        result = combine(result, values[first + i], is_sum)
    return result


@specialised
def along_lines(is_softmax: bool, team: int) -> Kernel:
    """A team, of one thread or of a whole block, takes each line."""
    share = team // _GATHERERS

    def reduce_lines(operands: Operands, p: Lines) -> None:
        out, x, y, x_centres, y_centres = operands
        parts = cuda.shared.array(_PARTS, float32)
        line, member = cuda.grid(1) // team, cuda.threadIdx.x % team
        outer, column = divide(int32(line), p.inner)
        start, length = outer * p.length * p.inner.value + column, p.length * (line < p.total)
        peak = result = ZERO
        x_centre = x_centres[line] if p.has_x_centre and length else ZERO
        y_centre = y_centres[line] if p.has_y_centre and length else ZERO
        for sweep in range(0 if is_softmax else 1, 2):  # The largest value, and then the sum.
            result = ZERO if sweep else -INFINITY
            for i in range(member, length, team):
                at = int32(start + i * p.inner.value)
                value = (x[at] - x_centre) * (y[at] - y_centre) if p.has_y else x[at] - x_centre
                value = language.exp(value - peak) if is_softmax and sweep else value
                result = combine(result, value, sweep == 1)
            if team > 1:
                parts[member] = result
                cuda.syncthreads()
                if member < _GATHERERS:
                    parts[THREADS + member] = gather(parts, member * share, share, sweep == 1)
                cuda.syncthreads()
                result = gather(parts, THREADS, _GATHERERS, sweep == 1)
            peak = peak if sweep else result
        if is_softmax:
            for i in range(member, length, team):
                at = int32(start + i * p.inner.value)
                out[at] = language.exp(x[at] - peak) / result
        elif member == 0 and line < p.total:
            out[line] = result

    return reduce_lines


def longest_sum(outer: int, inner: int) -> int:
    """Few long lines are summed in pieces, so that there are threads enough."""
    if outer * inner >= ENOUGH_THREADS:
        return MOST_VALUES
    return 16 * THREADS if inner < WARP else _LONG_LINE


def _lines(call: Call) -> Lines:
    (axis,) = call.value.attributes.get("axes") or [call.value.attributes["axis"]]
    outer, length, inner = lines_of(call.value.operands[0].shape, axis)
    y, x_centre, y_centre = (x is not None for x in [*call.operands, None, None, None][1:4])
    return Lines(
        outer * inner, length, Divisor.of(inner), call.out.shape[axis], y, x_centre, y_centre
    )


@kernel(reduction.reduce_sum, reduction.softmax)
def _along_axis(call: Call, setting: Setting) -> Iterator[Launch]:
    lines = _lines(call)
    # Many lines side by side are read best with a thread each.
    team = THREADS if lines.length >= _LONG_LINE and lines.inner.value < WARP else 1
    function = along_lines(call.value.op is reduction.softmax, team)
    operands = [call.out, *call.operands, None, None, None][:5]
    yield Launch(function, ceil_div(lines.total * team, THREADS), operands, lines)


@device_function
def rank_line(operands: Operands, p: Lines, line: int) -> None:
    """Each round finds the best (value, index) that is worse than that of the round before."""
    (out, x), (outer, column) = operands, divide(line, p.inner)
    last, last_index = INFINITY, p.length
    for rank in range(p.results):
        best, best_index = -INFINITY, int32(0)
        for i in range(p.length):
            value = x[int32((outer * p.length + i) * p.inner.value + column)]
            value = value if value > -INFINITY else -INFINITY  # NaN comes last.
            if value >= best and (value < last or (value == last and i < last_index)):
                best, best_index = value, int32(i)
        out[int32((outer * p.results + rank) * p.inner.value + column)] = float32(best_index)
        last, last_index = best, best_index


@kernel(reduction.top_k)
def _top_k(call: Call, setting: Setting) -> Iterator[Launch]:
    yield setting.for_each(rank_line, [call.out, *call.operands], _lines(call))
