"""Sums, softmax and response normalisation along the middle axis of (outer, length, inner)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda import language
from hybridnet.cuda.language import (
    INFINITY,
    THREADS,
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
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import ceil_div
from hybridnet.plan.schedule import Call
from hybridnet.primitives import reduction

# Neighbours read each other's values, so unlike the CPU's it cannot work in place.
separate_lrn = backend_op("lrn")

_LONG_LINE = 64
_GATHERERS = 16
_PARTS = THREADS + _GATHERERS


class Lines(NamedTuple):
    total: int
    length: int
    inner: Divisor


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
        out, x = operands
        parts = cuda.shared.array(_PARTS, float32)
        line, member = cuda.grid(1) // team, cuda.threadIdx.x % team
        outer, column = divide(int32(line), p.inner)
        start, length = outer * p.length * p.inner.value + column, p.length * (line < p.total)
        peak = result = ZERO
        for sweep in range(0 if is_softmax else 1, 2):  # The largest value, and then the sum.
            result = ZERO if sweep else -INFINITY
            for i in range(member, length, team):
                value = x[int32(start + i * p.inner.value)]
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


@kernel(reduction.reduce_sum, reduction.softmax)
def _along_axis(call: Call, setting: Setting) -> Iterator[Launch]:
    shape, axis = call.value.operands[0].shape, call.value.attributes["axis"]
    inner = math.prod(shape[axis + 1 :])
    lines = Lines(math.prod(shape[:axis]) * inner, shape[axis], Divisor.of(inner))
    # Many lines side by side are read best with a thread each.
    team = THREADS if lines.length >= _LONG_LINE and inner < 32 else 1
    function = along_lines(call.value.op is reduction.softmax, team)
    yield Launch(function, ceil_div(lines.total * team, THREADS), [call.out, *call.operands], lines)


class ResponseNorm(NamedTuple):
    total: int
    channels: Divisor
    reach: int
    alpha: Float
    beta: Float
    k: Float


@device_function
def normalise_response(operands: Operands, p: ResponseNorm, index: int) -> None:
    out, x = operands
    channel, squares = divide(index, p.channels)[1], ZERO
    for i in range(-min(p.reach, channel), min(p.reach + 1, p.channels.value - channel)):
        squares += x[index + i] * x[index + i]
    out[index] = x[index] * language.power(p.k + p.alpha * squares, -p.beta)


@kernel(separate_lrn)
def _lrn(call: Call, setting: Setting) -> Iterator[Launch]:
    attributes = call.value.attributes
    scalars = (float32(attributes[key]) for key in ("alpha", "beta", "k"))
    channels, reach = Divisor.of(call.out.shape[-1]), attributes["window"] // 2
    parameters = ResponseNorm(call.value.size, channels, reach, *scalars)
    yield setting.for_each(normalise_response, [call.out, *call.operands], parameters)
