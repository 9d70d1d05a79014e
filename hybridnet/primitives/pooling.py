"""Pooling over sliding windows, on channels-last images."""

import enum
from collections.abc import Iterator
from typing import Any

import numpy as np

from hybridnet.errors import ShapeError
from hybridnet.host_memory import Array
from hybridnet.primitives.convolution import Pads, Pair
from hybridnet.primitives.declaring import EXACT_UP_TO, check_span, op, require
from hybridnet.rounding import ceil_div
from hybridnet.tensor import Shape

LOWEST = np.finfo(np.float32).min
Area = tuple[slice, slice]


class Rounding(enum.Enum):
    """In place of a ``size``: as many windows as fit, or one more to cover what is left over."""

    DOWN = enum.auto()
    UP = enum.auto()


Size = Pair | Rounding


def _counts(x: Shape, kernel: Pair, stride: Pair, pad: Pads, size: Size) -> Shape:
    if not isinstance(size, Rounding):
        return size
    counts = []
    for i, length in enumerate(x[1:3]):
        room = length + pad[i] + pad[2 + i] - kernel[i]
        last = ceil_div(room, stride[i]) if size is Rounding.UP else room // stride[i]
        # Caffe drops a window that starts past the input, but only if either axis has a pad.
        counts.append(last if any(pad) and last * stride[i] >= length + pad[i] else last + 1)
    return tuple(counts)


def _pooled(x: Shape, *, kernel: Pair, stride: Pair, pad: Pads, size: Size, **_: bool) -> Shape:
    if len(x) != 4:
        raise ShapeError(f"cannot pool {x}.")
    require(min(*kernel, *stride) > 0 and min(pad) >= 0, "sizes and strides must be positive.")
    if min(counts := _counts(x, kernel, stride, pad, size)) <= 0:
        raise ShapeError(
            f"the input is {x[1]}x{x[2]}, too small for a window of {kernel[0]}x{kernel[1]}."
        )
    check_span(x[1:3], kernel, stride, pad, (1, 1))
    return (x[0], *counts, x[3])


def _windows(
    x: Shape, kernel: Pair, stride: Pair, pad: Pads, size: Size
) -> Iterator[tuple[Pair, Area, int]]:
    """Yield each window's place, its pixels, and its cells: padding counts, overhang does not."""
    for row, column in np.ndindex(_counts(x, kernel, stride, pad, size)):
        top, left = row * stride[0] - pad[0], column * stride[1] - pad[1]
        bottom = min(top + kernel[0], x[1] + pad[2])
        right = min(left + kernel[1], x[2] + pad[3])
        area = slice(max(top, 0), bottom), slice(max(left, 0), right)
        yield (row, column), area, (bottom - top) * (right - left)


@op(_pooled, writes_pitched=True)
def pool(x: Array, *, average: bool, **window: Any) -> Array:
    """The maximum or the mean of ``size`` windows each way."""
    out = np.empty(_pooled(x.shape, **window), x.dtype)
    for place, area, cells in _windows(x.shape, **window):
        pixels = x[:, *area]
        out[:, *place] = (
            pixels.sum((1, 2)) / cells
            if average
            else np.fmax.reduce(pixels, (1, 2), initial=LOWEST)
        )
    return out


def check_numbered(x: Shape) -> None:
    fits = x[1] * x[2] <= EXACT_UP_TO
    require(fits, f"a float cannot number the pixels of a {x[1]}x{x[2]} image.")


def _located(x: Shape, **window: Any) -> Shape:
    out = _pooled(x, **window)
    check_numbered(x)
    return out


def pixel_numbers(x: Shape) -> Array:
    return np.arange(x[1] * x[2]).reshape(x[1:3])


def first_maximum(x: Array, area: Area) -> Array:
    """Return the number of a pixel for each image and channel; -1 if none is above the lowest."""
    numbers = np.array([-1, *pixel_numbers(x.shape)[area].flat])
    pixels = np.fmax(x[:, *area], LOWEST).reshape(len(x), len(numbers) - 1, x.shape[3])
    return np.asarray(numbers[np.insert(pixels, 0, LOWEST, 1).argmax(1)])


@op(_located)
def pool_positions(x: Array, **window: Any) -> Array:
    """Where in its image each window's first maximum lies."""
    out = np.empty(_pooled(x.shape, **window), x.dtype)
    for place, area, _ in _windows(x.shape, **window):
        out[:, *place] = first_maximum(x, area)
    return out


def _unpooled(dy: Shape, positions: Shape | None, *, shape: Shape, **window: Any) -> Shape:
    fits = dy == _pooled(shape, **window) and positions in (None, dy)
    require(fits, f"{dy} is not the result of pooling {shape}.")
    return shape


@op(_unpooled)
def pool_gradient(dy: Array, positions: Array | None, *, shape: Shape, **window: Any) -> Array:
    """Send each window's value to its position; without positions, share it out evenly."""
    dx = np.zeros(shape, dy.dtype)
    for place, area, cells in _windows(shape, **window):
        if positions is None:
            share = 1 / max(cells, 1)
        else:
            share = pixel_numbers(shape)[area][..., None] == positions[:, *place, None, None]
        dx[:, *area] += dy[:, *place, None, None] * share
    return dx
