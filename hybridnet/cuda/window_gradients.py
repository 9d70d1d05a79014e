"""The gradients of pooling and of depthwise weights. Each thread gathers, so none needs atomics."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda.language import (
    ZERO,
    Divisor,
    Operands,
    Pointer,
    device_function,
    divide,
    float32,
    int32,
)
from hybridnet.cuda.pooling import LOWEST, Pooling, Span
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.window import Window, corner_of, is_inside, offset_of
from hybridnet.plan.lowering import window_between, window_of
from hybridnet.plan.views import Call
from hybridnet.primitives.convolution import tap_products
from hybridnet.primitives.pooling import pool_gradient, pool_positions


@device_function
def first_maximum(
    x: Pointer, w: Window, image: int, channel: int, rows: Span, columns: Span
) -> int:
    """Return the number of a pixel in its image, or -1."""
    best, position = LOWEST, int32(-1)
    for row in range(max(rows[0], 0), min(rows[1], w.height)):
        for column in range(max(columns[0], 0), min(columns[1], w.width)):
            value = x[offset_of(w, image, row, column, channel)]
            if value > best:
                best, position = value, int32(row * w.width + column)
    return position


@device_function
def locate_maximum(operands: Operands, p: Pooling, index: int) -> None:
    w = p.window
    pixel, channel = divide(index, w.out_channels)
    image, top, left = corner_of(w, pixel)
    rows, columns = (top, int32(top + w.kernel[0])), (left, int32(left + w.kernel[1]))
    operands[0][index] = float32(first_maximum(operands[1], w, image, channel, rows, columns))


@kernel(pool_positions)
def _pool_positions(call: Call, setting: Setting) -> Iterator[Launch]:
    sizes = Pooling(call.value.size, Window.of(window_of(call)))
    yield setting.for_each(locate_maximum, [call.out, *call.operands], sizes)


class Unpooling(NamedTuple):
    total: int
    window: Window
    height: Divisor
    width: Divisor
    strides: tuple[Divisor, ...]
    has_positions: bool


@device_function
def windows_over(place: int, side: int, stride: Divisor, count: int) -> Span:
    """Return the windows that cover a place on a padded axis."""
    first = divide(int32(max(place - side + stride.value, 0)), stride)[0]
    return first, int32(min(divide(int32(place), stride)[0] + 1, count))


@device_function
def unpool_value(operands: Operands, p: Unpooling, index: int) -> None:
    w, total = p.window, ZERO
    pixel, channel = divide(index, w.out_channels)
    line, x = divide(pixel, p.width)
    image, y = divide(line, p.height)
    rows = windows_over(y + w.pad[0], w.kernel[0], p.strides[0], w.out_height.value)
    columns = windows_over(x + w.pad[1], w.kernel[1], p.strides[1], w.out_width.value)
    for row in range(rows[0], rows[1]):
        for column in range(columns[0], columns[1]):
            window = (image * w.out_height.value + row) * w.out_width.value + column
            at = int32(window * w.channels + channel)
            if not p.has_positions:
                tall = min(w.kernel[0], w.height + w.pad[0] + w.pad[2] - row * w.stride[0])
                wide = min(w.kernel[1], w.width + w.pad[1] + w.pad[3] - column * w.stride[1])
                total += operands[1][at] / float32(int32(tall * wide))
            elif int32(operands[2][at]) == y * w.width + x:
                total += operands[1][at]
    operands[0][index] = total


@kernel(pool_gradient)
def _pool_gradient(call: Call, setting: Setting) -> Iterator[Launch]:
    dy, positions = call.operands
    w = Window.of(window_between(call.out, dy, call))
    height, width, *strides = map(Divisor.of, (w.height, w.width, *w.stride))
    sizes = Unpooling(call.value.size, w, height, width, tuple(strides), positions is not None)
    yield setting.for_each(unpool_value, [call.out, dy, positions], sizes)


class TapProducts(NamedTuple):
    total: int
    window: Window
    rows: int  # In a band.
    bands: Divisor
    kernel_height: Divisor
    kernel_width: Divisor
    group: Divisor  # Its channels.


@device_function
def sum_tap(operands: Operands, p: TapProducts, index: int) -> None:
    (out, images, dy), w, total = operands, p.window, ZERO
    rest, channel = divide(index, w.out_channels)
    rest, member = divide(rest, p.group)
    source = int32(channel - divide(channel, p.group)[1] + member)
    rest, j = divide(rest, p.kernel_width)
    rest, i = divide(rest, p.kernel_height)
    image, band = divide(rest, p.bands)
    for row in range(band * p.rows, min((band + 1) * p.rows, w.out_height.value)):
        y = int32(row * w.stride[0] + i * w.dilation[0] - w.pad[0])
        for column in range(w.out_width.value):
            x = int32(column * w.stride[1] + j * w.dilation[1] - w.pad[1])
            if is_inside(w, y, x):
                pixel = (image * w.out_height.value + row) * w.out_width.value + column
                value = images[offset_of(w, image, y, x, source)]
                total += value * dy[int32(pixel * w.channels + channel)]
    out[index] = total


@kernel(tap_products)
def _tap_products(call: Call, setting: Setting) -> Iterator[Launch]:
    x, dy = call.operands
    window, rows = Window.of(window_between(x, dy, call)), call.value.attributes["rows"]
    sizes = TapProducts(call.value.size, window, rows, *map(Divisor.of, call.out.shape[1:5]))
    yield setting.for_each(sum_tap, [call.out, x, dy], sizes)
