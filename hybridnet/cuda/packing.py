"""Laying a product's operands out for 128-bit loads."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda import language
from hybridnet.cuda.language import (
    ZERO,
    ZEROS,
    Divisor,
    Operands,
    Pointer,
    Quad,
    device_function,
    divide,
    int32,
    load4,
    store4,
)
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.walk import Axis, axes_of, from_lowest, locate
from hybridnet.graph import Value
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import merged_axes
from hybridnet.plan.views import Call
from hybridnet.primitives.movement import copied, pad, reshape, sliced
from hybridnet.rounding import round_up

widened = backend_op("widened", reads_strided=True)
bf16_pairs = backend_op("bf16_pairs")


def in_fours(x: Value, groups: int) -> Value:
    """Make each group's channels start on a multiple of 16 bytes."""
    *pixels, channels = x.shape
    if channels < 4 and groups == 1:
        return widened(x, shape=(*pixels, 4))
    if missing := -(channels // groups) % 4:
        by_group = pad(reshape(x, (*pixels, groups, channels // groups)), {4: (0, missing)})
        return reshape(by_group, (*pixels, channels + groups * missing))
    source = x
    while source.op is not None and source.op.view and source.op is not sliced:
        source = source.operands[0]
    return copied(x) if source.op is sliced else x  # A slice may start anywhere.


class Widening(NamedTuple):
    total: int
    axes: tuple[Axis, ...]  # Of the pixels.
    origin: int
    channels: int
    channel_stride: int


@device_function
def widen_pixel(operands: Operands, p: Widening, index: int) -> None:
    """A picture's planes become whole quads in one pass, where padding writes each quad twice."""
    x, at = operands[1], int32(p.origin + locate(p.axes, index)[1])
    second = x[int32(at + p.channel_stride)] if p.channels > 1 else ZERO
    third = x[int32(at + 2 * p.channel_stride)] if p.channels > 2 else ZERO
    store4(operands[0], 4 * index, (x[at], second, third, ZERO))


@kernel(widened)
def _widened(call: Call, setting: Setting) -> Iterator[Launch]:
    (x,) = call.operands
    assert x is not None
    lowest, origin = from_lowest(x)
    axes = axes_of(merged_axes(call.out.narrowed(3, 0, 1), [x.narrowed(3, 0, 1)]))
    sizes = Widening(call.value.size // 4, axes, origin, x.shape[3], x.strides[3])
    yield setting.for_each(widen_pixel, [call.out, lowest], sizes)


def in_bf16_pairs(x: Value, axis: int) -> Value:
    """Round the lines that the axes from ``axis`` on make, two values to a word.

    Word i of each 8 has values i and i + 8 of each 16. A lane finds float32 activations in that
    order, and any order will do if both operands have it.
    """
    depth = math.prod(x.shape[axis:])
    return bf16_pairs(x, depth=depth, shape=(*x.shape[:axis], round_up(depth, 16) // 2))


@device_function
def paired_with(x: Pointer, line: int, depth: int, word: int) -> tuple[Quad, Quad]:
    """Return the values of a float32 line that go with the low and high halves of four words."""
    k = int32(2 * word - (word & 7))
    # Both loads happen in any case, so that a loop can have several on their way.
    low = load4(x, line * depth + min(k, int32(depth - 4)))
    high = load4(x, line * depth + min(int32(k + 8), int32(depth - 4)))
    return low if k < depth else ZEROS, high if k + 8 < depth else ZEROS


@device_function
def pair4(low: Quad, high: Quad) -> Quad:
    a, b = language.to_bf16_pair(low[0], high[0]), language.to_bf16_pair(low[1], high[1])
    return a, b, language.to_bf16_pair(low[2], high[2]), language.to_bf16_pair(low[3], high[3])


@device_function
def unpair4(words: Quad) -> tuple[Quad, Quad]:
    a, b = language.from_bf16_pair(words[0]), language.from_bf16_pair(words[1])
    c, d = language.from_bf16_pair(words[2]), language.from_bf16_pair(words[3])
    return (a[0], b[0], c[0], d[0]), (a[1], b[1], c[1], d[1])


class Pairing(NamedTuple):
    total: int
    depth: int
    words: Divisor


@device_function
def pair_values(operands: Operands, p: Pairing, index: int) -> None:
    line, word = divide(int32(4 * index), p.words)
    low, high = paired_with(operands[1], line, p.depth, word)
    store4(operands[0], 4 * index, pair4(low, high))


@kernel(bf16_pairs)
def _bf16_pairs(call: Call, setting: Setting) -> Iterator[Launch]:
    depth, words = call.value.attributes["depth"], Divisor.of(call.out.shape[-1])
    sizes = Pairing(call.value.size // 4, depth, words)
    yield setting.for_each(pair_values, [call.out, *call.operands], sizes)
