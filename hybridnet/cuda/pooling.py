"""Pooling over sliding windows and over regions of interest. A thread computes one value."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybridnet.cuda.language import (
    ZERO,
    Float,
    Operands,
    Pointer,
    device_function,
    divide,
    float32,
    int32,
)
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.window import Window, corner_of, offset_of
from hybridnet.plan.lowering import window_of
from hybridnet.plan.schedule import Call
from hybridnet.primitives import pooling

_LOWEST, _HALF, _FARTHEST = np.finfo(float32).min, float32(0.5), float32(1e9)

Span = tuple[int, int]  # The far end is exclusive.


@device_function
def pool_area(
    x: Pointer, w: Window, image: int, channel: int, rows: Span, columns: Span, is_sum: bool
) -> Float:
    result = ZERO if is_sum else _LOWEST
    for row in range(max(rows[0], 0), min(rows[1], w.height)):
        for column in range(max(columns[0], 0), min(columns[1], w.width)):
            value = x[offset_of(w, image, row, column, channel)]
            result = result + value if is_sum else value if value > result else result
    return result


class Pooling(NamedTuple):
    total: int
    window: Window
    average: bool


@device_function
def pool_value(operands: Operands, p: Pooling, index: int) -> None:
    w = p.window
    pixel, channel = divide(index, w.out_channels)
    image, top, left = corner_of(w, pixel)
    bottom = int32(min(top + w.kernel[0], w.height + w.pad[2]))
    right = int32(min(left + w.kernel[1], w.width + w.pad[3]))
    result = pool_area(operands[1], w, image, channel, (top, bottom), (left, right), p.average != 0)
    if p.average:
        result /= float32(int32((bottom - top) * (right - left)))
    operands[0][int32(pixel * w.out_pitch + channel)] = result


@kernel(pooling.pool)
def _pool(call: Call, setting: Setting) -> Iterator[Launch]:
    sizes = Pooling(call.value.size, Window.of(window_of(call)), call.value.attributes["average"])
    yield setting.for_each(pool_value, [call.out, *call.operands], sizes)


class RoiPooling(NamedTuple):
    total: int
    window: Window  # Only its sizes are used.
    scale: Float
    call_number: Float


@device_function
def rounded(x: Float) -> int:
    """Halves go away from zero."""
    whole = int32(x)
    return int32(whole + (x >= float32(whole) + _HALF) - (x <= float32(whole) - _HALF))


@device_function
def bin_span(first: Float, last: Float, bins: int, position: int, size: int) -> Span:
    start = rounded(first)
    step = float32(int32(max(rounded(last) - start + 1, 1))) / float32(bins)
    far = float32(int32(position + 1)) * step
    stop = start + int32(far) + (float32(int32(far)) < far)
    return int32(max(start + int32(float32(position) * step), 0)), int32(min(stop, size))


@device_function
def roi_pool_value(operands: Operands, p: RoiPooling, index: int) -> None:
    (out, x, regions, refusal), w = operands, p.window
    pixel, channel = divide(index, w.out_channels)
    line, column = divide(pixel, w.out_width)
    region, row = divide(line, w.out_height)
    at = int32(5 * region)
    is_valid = ZERO <= regions[at] < float32(w.batch)
    for i in range(1, 5):
        is_valid &= abs(regions[at + i] * p.scale) < _FARTHEST
    if not is_valid:
        refusal[0] = p.call_number
        return
    left, right = regions[at + 1] * p.scale, regions[at + 3] * p.scale
    top, bottom = regions[at + 2] * p.scale, regions[at + 4] * p.scale
    rows = bin_span(top, bottom, w.out_height.value, row, w.height)
    columns = bin_span(left, right, w.out_width.value, column, w.width)
    largest = pool_area(x, w, int32(regions[at]), channel, rows, columns, False)
    out[index] = largest if rows[0] < rows[1] and columns[0] < columns[1] else ZERO


@kernel(pooling.roi_pool)
def _roi_pool(call: Call, setting: Setting) -> Iterator[Launch]:
    scalars = float32(call.value.attributes["scale"]), float32(setting.call_number)
    sizes = RoiPooling(call.value.size, Window.of(window_of(call)), *scalars)
    yield setting.for_each(roi_pool_value, [call.out, *call.operands, setting.refusal], sizes)
