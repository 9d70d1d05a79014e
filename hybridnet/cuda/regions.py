"""Pooling over regions of interest, and its gradient. A thread computes one value."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda.language import (
    ONE,
    ZERO,
    Divisor,
    Float,
    Operands,
    Pointer,
    device_function,
    divide,
    float32,
    int32,
)
from hybridnet.cuda.pooling import Span, area_pooling
from hybridnet.cuda.steps import Launch, Setting, kernel, refuse
from hybridnet.cuda.window import Window
from hybridnet.cuda.window_gradients import first_maximum
from hybridnet.plan.lowering import window_between
from hybridnet.plan.views import Call
from hybridnet.primitives.regions import roi_pool, roi_pool_gradient

_HALF, _NARROWEST, _FARTHEST = float32(0.5), float32(0.1), float32(1e9)
_largest_in, _sum_in = area_pooling(False, 1), area_pooling(True, 1)


class RoiPooling(NamedTuple):
    total: int
    window: Window  # Only its sizes are used.
    height: Divisor
    width: Divisor
    channels: Divisor
    regions: int
    scale: Float
    position_sensitive: bool
    call_number: Float


@device_function
def rounded(x: Float) -> int:
    """Halves go away from zero."""
    whole = int32(x)
    return int32(whole + (x >= float32(whole) + _HALF) - (x <= float32(whole) - _HALF))


@device_function
def bin_span(
    p: RoiPooling, corners: tuple[Float, Float], bins: int, position: int, size: int
) -> Span:
    if p.position_sensitive:
        start, first = int32(0), float32(rounded(corners[0])) * p.scale
        length = max((float32(rounded(corners[1])) + ONE) * p.scale - first, _NARROWEST)
    else:
        start, first = rounded(corners[0] * p.scale), ZERO
        length = float32(int32(max(rounded(corners[1] * p.scale) - start + 1, 1)))
    step = length / float32(bins)
    near, far = float32(position) * step + first, float32(int32(position + 1)) * step + first
    begin = start + int32(near) - (float32(int32(near)) > near)
    end = start + int32(far) + (float32(int32(far)) < far)
    return int32(max(begin, 0)), int32(min(end, size))


@device_function
def row_span(p: RoiPooling, regions: Pointer, at: int, row: int) -> Span:
    corners = regions[at + 2], regions[at + 4]
    return bin_span(p, corners, p.window.out_height.value, int32(row), p.window.height)


@device_function
def column_span(p: RoiPooling, regions: Pointer, at: int, column: int) -> Span:
    corners = regions[at + 1], regions[at + 3]
    return bin_span(p, corners, p.window.out_width.value, int32(column), p.window.width)


@device_function
def cells_in(rows: Span, columns: Span) -> Float:
    return float32(int32((rows[1] - rows[0]) * (columns[1] - columns[0])))


@device_function
def image_of(operands: Operands, p: RoiPooling, at: int) -> int:
    """Return a region's image, or -1 after refusing it."""
    regions = operands[2]
    is_valid = ZERO <= regions[at] < float32(p.window.batch)
    for i in range(1, 5):
        is_valid &= abs(regions[at + i] * p.scale) < _FARTHEST
    if not is_valid:
        refuse(operands[-1], p.call_number, regions[at])
    return int32(regions[at]) if is_valid else int32(-1)


@device_function
def is_near(p: RoiPooling, regions: Pointer, at: int, y: int, x: int) -> bool:
    """A quick test that no pixel of a bin fails, whichever way the corners were rounded."""
    slack, near = float32(2) * (ONE + abs(p.scale)), True
    for i, place in enumerate((float32(x), float32(y))):
        first, last = regions[at + 1 + i] * p.scale, regions[at + 3 + i] * p.scale
        near &= first - slack <= place <= max(first, last) + slack
    return near


@device_function
def roi_pool_value(operands: Operands, p: RoiPooling, index: int) -> None:
    (out, x, regions, _), w = operands, p.window
    pixel, channel = divide(index, w.out_channels)
    line, column = divide(pixel, w.out_width)
    region, row = divide(line, w.out_height)
    at = int32(5 * region)
    image = image_of(operands, p, at)
    if image < 0:
        return
    rows, columns = row_span(p, regions, at, row), column_span(p, regions, at, column)
    if rows[0] >= rows[1] or columns[0] >= columns[1]:
        out[index] = ZERO
    elif p.position_sensitive:
        own = int32((row * w.out_width.value + column) * w.out_channels.value + channel)
        out[index] = _sum_in(x, w, image, own, rows, columns)[0] / cells_in(rows, columns)
    else:
        out[index] = _largest_in(x, w, image, channel, rows, columns)[0]


@device_function
def roi_unpool_value(operands: Operands, p: RoiPooling, index: int) -> None:
    (out, dy, regions, images, _), w, total = operands, p.window, ZERO
    pixel, channel = divide(index, p.channels)
    line, x = divide(pixel, p.width)
    image, y = divide(line, p.height)
    own_bin, output = divide(channel, w.out_channels)
    top, left = divide(own_bin, w.out_width)
    bottom = int32(top + 1) if p.position_sensitive else w.out_height.value
    right = int32(left + 1) if p.position_sensitive else w.out_width.value
    for region in range(p.regions):
        at = int32(5 * region)
        if image_of(operands, p, at) != image or not is_near(p, regions, at, y, x):
            continue
        for row in range(top, bottom):
            rows = row_span(p, regions, at, row)
            for column in range(left, right if rows[0] <= y < rows[1] else left):
                columns = column_span(p, regions, at, column)
                if not columns[0] <= x < columns[1]:
                    continue
                cell = (region * w.out_height.value + row) * w.out_width.value + column
                value = dy[int32(cell * w.out_channels.value + output)]
                if p.position_sensitive:
                    total += value / cells_in(rows, columns)
                elif first_maximum(images, w, image, channel, rows, columns) == y * w.width + x:
                    total += value
    out[index] = total


@kernel(roi_pool, roi_pool_gradient)
def _roi_pool(call: Call, setting: Setting) -> Iterator[Launch]:
    is_forward, attributes = call.value.op is roi_pool, call.value.attributes
    images, bins = (call.operands[0], call.out) if is_forward else (call.out, call.operands[0])
    w = Window.of(window_between(images, bins, call))
    sizes = RoiPooling(
        total=call.value.size,
        window=w,
        height=Divisor.of(w.height),
        width=Divisor.of(w.width),
        channels=Divisor.of(w.channels),
        regions=call.value.operands[1].shape[0],
        scale=float32(attributes["scale"]),
        position_sensitive=attributes["position_sensitive"],
        call_number=float32(setting.call_number),
    )
    body = roi_pool_value if is_forward else roi_unpool_value
    yield setting.for_each(body, [call.out, *call.operands, setting.refusal], sizes)
