"""Laying a product's operands out for 128-bit loads."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda import language
from hybridnet.cuda.language import ZERO, Divisor, Operands, device_function, divide, int32, store4
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.walk import Axis, axes_of, locate
from hybridnet.graph import Value
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import merged_axes, round_up
from hybridnet.plan.schedule import Call
from hybridnet.primitives.movement import copied, pad, reshape, sliced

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
    origin: int  # Where the source begins, since negative strides reach back from there.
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
    origin = sum((1 - n) * step for n, step in zip(x.shape, x.strides, strict=True) if step < 0)
    axes = axes_of(merged_axes(call.out.narrowed(3, 0, 1), [x.narrowed(3, 0, 1)]))
    sizes = Widening(call.value.size // 4, axes, origin, x.shape[3], x.strides[3])
    yield setting.for_each(widen_pixel, [call.out, x._replace(offset=x.offset - origin)], sizes)


def in_bf16_pairs(weights: Value) -> Value:
    """Round each output's weights, and put values i and i + 8 of each 16 in word i of 8.

    A lane finds its activations in that order, and any order will do if both operands have it.
    """
    outputs, *window = weights.shape
    return bf16_pairs(weights, shape=(outputs, round_up(math.prod(window), 16) // 2))


class Pairing(NamedTuple):
    total: int
    depth: int
    words: Divisor


@device_function
def pair_weights(operands: Operands, p: Pairing, index: int) -> None:
    output, word = divide(index, p.words)
    k = int32(2 * word - (word & 7))
    at = int32(output * p.depth + k)
    low = operands[1][at] if k < p.depth else ZERO
    high = operands[1][int32(at + 8)] if k + 8 < p.depth else ZERO
    operands[0][index] = language.to_bf16_pair(low, high)


@kernel(bf16_pairs)
def _bf16_pairs(call: Call, setting: Setting) -> Iterator[Launch]:
    depth = math.prod(call.value.operands[0].shape[1:])
    sizes = Pairing(call.value.size, depth, Divisor.of(call.out.shape[1]))
    yield setting.for_each(pair_weights, [call.out, *call.operands], sizes)
