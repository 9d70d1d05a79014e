"""Pooling over sliding windows."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hybridnet.cuda.language import (
    ZEROS,
    Float,
    Operands,
    Pointer,
    Quad,
    add4,
    device_function,
    divide,
    float32,
    int32,
    store4,
)
from hybridnet.cuda.steps import Launch, Setting, are_aligned, kernel
from hybridnet.cuda.walk import load_run
from hybridnet.cuda.window import Window, corner_of, offset_of
from hybridnet.plan.lowering import window_of
from hybridnet.plan.views import Call
from hybridnet.primitives import pooling

LOWEST = np.finfo(float32).min
_PATCH = 3

Span = tuple[int, int]  # The far end is exclusive.


@device_function
def larger(a: Float, b: Float) -> Float:
    return b if b > a else a


@device_function
def larger4(a: Quad, b: Quad) -> Quad:
    """A NaN in ``b`` is passed over."""
    return larger(a[0], b[0]), larger(a[1], b[1]), larger(a[2], b[2]), larger(a[3], b[3])


@functools.cache
def area_pooling(is_sum: bool, width: int) -> Callable[..., Quad]:
    """For four channels at once, or for one: the compiler then drops the other three."""
    start = ZEROS if is_sum else (LOWEST,) * 4

    def pool_area(
        x: Pointer, w: Window, image: int, channel: int, rows: Span, columns: Span
    ) -> Quad:
        bottom, right = int32(min(rows[1], w.height)), int32(min(columns[1], w.width))
        result, top = start, int32(max(rows[0], 0))
        while top < bottom:
            left = int32(max(columns[0], 0))
            while left < right:
                # A patch has no branches, so that its loads all wait for memory together.
                for i in range(_PATCH * _PATCH):
                    row, column = int32(top + i // _PATCH), int32(left + i % _PATCH)
                    exists = (row < bottom) & (column < right)
                    row, column = min(row, int32(bottom - 1)), min(column, int32(right - 1))
                    at = offset_of(w, image, row, column, channel)
                    values = load_run(x, at, width == 4)
                    if is_sum:
                        result = add4(result, values if exists else ZEROS)
                    else:
                        result = larger4(result, values)
                left = int32(left + _PATCH)
            top = int32(top + _PATCH)
        return result

    return device_function(pool_area)


class Pooling(NamedTuple):
    total: int
    window: Window


@functools.cache
def _pooling(average: bool, width: int) -> Callable[[Operands, Pooling, int], None]:
    pool_area = area_pooling(average, width)

    def pool(operands: Operands, p: Pooling, index: int) -> None:
        w = p.window
        pixel, channel = divide(int32(width * index), w.out_channels)
        image, top, left = corner_of(w, pixel)
        bottom = int32(min(top + w.kernel[0], w.height + w.pad[2]))
        right = int32(min(left + w.kernel[1], w.width + w.pad[3]))
        x = pool_area(operands[1], w, image, channel, (top, bottom), (left, right))
        if average:
            area = float32(int32((bottom - top) * (right - left)))
            x = x[0] / area, x[1] / area, x[2] / area, x[3] / area
        if width == 4:
            store4(operands[0], pixel * w.out_pitch + channel, x)
        else:
            operands[0][int32(pixel * w.out_pitch + channel)] = x[0]

    pool.__name__ = f"{'average' if average else 'largest'}_of_{width}"
    return device_function(pool)


@kernel(pooling.pool)
def _pool(call: Call, setting: Setting) -> Iterator[Launch]:
    window, operands = Window.of(window_of(call)), [call.out, *call.operands]
    width = 4 if are_aligned(operands, window.channels, window.out_pitch) else 1
    body = _pooling(bool(call.value.attributes["average"]), width)
    yield setting.for_each(body, operands, Pooling(call.value.size // width, window))
