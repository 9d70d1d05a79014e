"""Pooling operators. What the op `pool` cannot do is done along one axis after another."""

import math
from collections.abc import Sequence

import numpy as np

from hybridnet.errors import ModelError
from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.layers.operators.arithmetic import where
from hybridnet.layers.operators.declaring import Kind, choice, operator
from hybridnet.layers.operators.indexing import as_line, picked
from hybridnet.layers.operators.sliding import Side, Sizes, plane_window, sliding_sides
from hybridnet.limits import UNROLLED_STEPS, check_count
from hybridnet.primitives.declaring import check_countable, require
from hybridnet.primitives.elementwise import absolute, greater, maximum, power, scale_shift
from hybridnet.primitives.indexing import Taps, resampled
from hybridnet.primitives.movement import channels_first, channels_last, constant, reshape
from hybridnet.primitives.pooling import pool
from hybridnet.primitives.reduction import mean_over


def _is_plain(sides: Sequence[Side]) -> bool:
    return [side.dilation for side in sides] == [1, 1]


def _pooled(x: Value, sides: Sequence[Side], taps: Sequence[Array], average: bool) -> Value:
    size, kernel = zip(*(places.shape for places in taps), strict=True)
    window = plane_window(sides) | {"kernel": kernel, "size": size}
    return channels_first(pool(channels_last(x), **window, average=average))


def _is_pixel(side: Side, places: Array) -> Array:
    inside = (places >= 0) & (places < side.length)
    require(inside.any(1).all(), "one of its windows holds nothing but padding.")
    return inside


def _summed(x: Value, axis: int, places: Array, weights: Array) -> Value:
    length = x.shape[axis]
    inside = (places >= 0) & (places < length)
    return resampled(x, axis=axis, taps=Taps(length, places * inside, weights * inside))


@operator("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    """What overhangs the padding never counts."""
    sides = sliding_sides(x, kernel_shape, strides, dilations, pads, auto_pad)
    taps = [side.taps(bool(ceil_mode)) for side in sides]
    is_plain = _is_plain(sides) and all(max(s.before, s.after) < s.kernel for s in sides)
    y = _pooled(x, sides, taps, average=True) if is_plain else x
    for axis, (side, places) in enumerate(zip(sides, taps, strict=True), 2):
        cells = (places < side.length + side.after).sum(1)
        counted = cells if count_include_pad else _is_pixel(side, places).sum(1)
        if count_include_pad and side.dilation > 1 and cells.min() < side.kernel:
            raise ModelError(
                "ONNX's tests and ONNX Runtime disagree on count_include_pad with dilations, in a "
                "window that ceil_mode adds."
            )
        if not is_plain:
            y = _summed(y, axis, places, 1 / counted[:, None])
        elif (cells != counted).any():
            y = scale_shift(y, constant(as_line(cells / counted, y, axis)))
    return y


@operator("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = None,
    p: int = 2,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Value:
    y = power(absolute(x), exponent=float(p))
    for axis, side in enumerate(
        sliding_sides(x, kernel_shape, strides, dilations, pads, auto_pad), 2
    ):
        y = _summed(y, axis, side.taps(bool(ceil_mode)), np.ones(1))
    return power(y, exponent=1 / p)


@operator("MaxPool", kind=Kind.SELECTS)
def max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    storage_order: int = 0,
    strides: Sizes = None,
    outputs: int = 1,
) -> list[Value]:
    """A second output has the place in the whole of ``x`` of each window's first maximum."""
    choice("storage_order", storage_order, 0, 1)
    sides = sliding_sides(x, kernel_shape, strides, dilations, pads, auto_pad)
    taps = [side.taps(bool(ceil_mode)) for side in sides]
    pixels = [_is_pixel(side, places) for side, places in zip(sides, taps, strict=True)]
    if outputs == 1 and _is_plain(sides):
        return [_pooled(x, sides, taps, average=False)]

    check_count(sum(kernel_shape), UNROLLED_STEPS, "taps in its kernel_shape")
    best = [x, *([_numbering(x, bool(storage_order))] if outputs > 1 else [])]
    for axis, places, inside in reversed(
        list(zip(range(2, len(x.shape)), taps, pixels, strict=True))
    ):
        # Each tap in the padding reads its window's first pixel, which changes no maximum.
        places = np.where(inside, places, np.take_along_axis(places, inside.argmax(1)[:, None], 1))
        best, *rivals = ([picked(y, axis, tap) for y in best] for tap in places.T)
        for rival in rivals:
            wins = greater(rival[0], best[0])
            numbers = (where(wins, *pair) for pair in zip(rival[1:], best[1:], strict=True))
            best = [maximum(rival[0], best[0]), *numbers]
    return best


def _numbering(x: Value, by_columns: bool) -> Value:
    check_countable(x.size)
    planes, size = x.shape[:2], x.shape[2:]
    within = np.arange(math.prod(size)).reshape(size, order="F" if by_columns else "C")
    firsts = np.arange(math.prod(planes)).reshape(*planes, *[1] * len(size)) * within.size
    return scale_shift(constant(within, len(x.shape)), 1, constant(firsts))


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return mean_over(x, range(2, len(x.shape)))


@operator("GlobalMaxPool", kind=Kind.SELECTS)
def global_max_pool(x: Value) -> Value:
    require(len(x.shape) > 2, f"{x.shape} has no axes to pool.")
    images = reshape(x, (*x.shape[:2], math.prod(x.shape[2:-1]), x.shape[-1]))
    (y,) = max_pool(images, kernel_shape=images.shape[2:])
    return reshape(y, (*x.shape[:2], *[1] * len(x.shape[2:])))


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return lp_pool(x, kernel_shape=x.shape[2:], p=p)
