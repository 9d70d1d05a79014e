"""Windows with any number of spatial axes, by way of those with two."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from hybridnet.graph import Value
from hybridnet.limits import UNROLLED_STEPS, check_count
from hybridnet.primitives import patches
from hybridnet.primitives.convolution import convolve
from hybridnet.primitives.declaring import require
from hybridnet.primitives.deconvolution import deconvolve
from hybridnet.primitives.elementwise import scale_shift
from hybridnet.primitives.movement import concat, pad, permute, reshape, spread, take
from hybridnet.tensor import Shape


class Sliding(NamedTuple):
    """Each has a size for each spatial axis."""

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    @property
    def inner(self) -> "Sliding":
        return Sliding(*(sizes[1:] for sizes in self))

    @property
    def flat(self) -> patches.Window:
        """A line is an image of one row."""
        if len(self.kernel) == 2:
            return patches.Window(*self)  # type: ignore[arg-type]
        return patches.Window(*map(_as_pair, self, (1, 1, 0, 1)))

    def overhung(self, x: Value, first_axis: int) -> Value:
        """Caffe gives one window even if the kernel overhangs, by less than the stride."""
        if max(self.stride, default=1) == 1:
            return x
        sides = zip(x.shape[first_axis:], *self, strict=False)
        missing = [((k - 1) * d + 1 - n - 2 * margin, step) for n, k, step, margin, d in sides]
        return pad(
            x, {i: (0, n) for i, (n, step) in enumerate(missing, first_axis) if 0 < n < step}
        )

    def taps(self, positions: int) -> list[range]:
        """Return what each tap meets along the first axis, once that is padded."""
        check_count(math.prod(self.kernel[:-2]), UNROLLED_STEPS, "taps before its last two axes")
        starts = range(0, self.kernel[0] * self.dilation[0], self.dilation[0])
        return [range(x, x + (positions - 1) * self.stride[0] + 1, self.stride[0]) for x in starts]


def _as_pair(sizes: Shape, neutral: int) -> tuple[int, int]:
    return (neutral, neutral, *sizes)[-2:]  # type: ignore[return-value]


def _slices(x: Value, axis: int, window: Sliding) -> list[Value]:
    """Return what each tap of the window's first axis meets."""
    x = pad(x, {axis: (window.pad[0], window.pad[0])})
    room = x.shape[axis] - (window.kernel[0] - 1) * window.dilation[0] - 1
    require(room >= 0, f"the input is too small for a kernel of {window.kernel}.")
    return [take(x, {axis: tap}) for tap in window.taps(room // window.stride[0] + 1)]


def _in_two_axes(
    slide: Callable[..., Value],
    x: Value,
    weights: Value,
    bias: Value | None,
    window: Sliding,
    groups: int,
) -> Value:
    flat, size = window.flat, x.shape[1:-1]
    y = slide(
        reshape(x, (x.shape[0], *_as_pair(size, 1), x.shape[-1])),
        reshape(weights, (*weights.shape[:2], *flat.kernel)),
        bias,
        stride=flat.stride,
        pad=2 * flat.pad,
        dilation=flat.dilation,
        groups=groups,
    )
    return reshape(y, (y.shape[0], *y.shape[3 - len(size) :]))


def convolve_nd(
    x: Value, weights: Value, bias: Value | None, window: Sliding, groups: int
) -> Value:
    """``x`` is channels-last. The taps of the first axis become channels."""
    if len(window.kernel) <= 2:
        return _in_two_axes(convolve, x, weights, bias, window, groups)
    (outputs, inputs, taps, *kernel), (batch, _, *size, channels) = weights.shape, x.shape
    require(
        channels == inputs * groups, f"the input has {channels} channels, not {inputs * groups}."
    )
    slices = _slices(reshape(x, (*x.shape[:-1], groups, inputs)), 1, window)
    depth = slices[0].shape[1]
    x = reshape(concat(slices, len(x.shape)), (batch * depth, *size, taps * channels))
    weights = permute(weights, (0, 2, 1, *range(3, len(weights.shape))))
    weights = reshape(weights, (outputs, taps * inputs, *kernel))
    y = convolve_nd(x, weights, bias, window.inner, groups)
    return reshape(y, (batch, depth, *y.shape[1:]))


def deconvolve_nd(
    x: Value, weights: Value, bias: Value | None, window: Sliding, groups: int
) -> Value:
    """``x`` is channels-last. Each tap of the first axis stamps its own slices."""
    if len(window.kernel) <= 2:
        return _in_two_axes(deconvolve, x, weights, bias, window, groups)
    batch, depth, *rest = x.shape
    taps, stamps = window.taps(depth), []
    length, margin = taps[-1].stop, window.pad[0]
    require(length > 2 * margin, f"the padding leaves nothing of an input of {x.shape[1:-1]}.")
    for index, tap in enumerate(taps):
        own = reshape(
            take(weights, {2: range(index, index + 1)}), (*weights.shape[:2], *window.kernel[1:])
        )
        y = deconvolve_nd(reshape(x, (batch * depth, *rest)), own, None, window.inner, groups)
        ranges = (range(batch), tap, *map(range, y.shape[1:]))
        stamps.append(
            spread(reshape(y, (batch, depth, *y.shape[1:])), ranges, (batch, length, *y.shape[1:]))
        )
    y = take(
        functools.reduce(lambda a, b: scale_shift(a, 1, b), stamps),
        {1: range(margin, length - margin)},
    )
    return (
        y
        if bias is None
        else scale_shift(y, 1, reshape(bias, (*[1] * (len(y.shape) - 1), bias.size)))
    )


def to_columns_nd(x: Value, window: Sliding) -> Value:
    """``x`` is (batch, channels, ...), and the result is (batch, channels * taps, ...)."""
    batch, channels, *size = x.shape
    if len(size) <= 2:
        y = patches.to_columns(
            reshape(x, (batch, channels, *_as_pair(x.shape[2:], 1))), window=window.flat
        )
        return reshape(y, (*y.shape[:2], *y.shape[4 - len(size) :]))
    slices = _slices(reshape(x, (batch, channels, 1, *size)), 3, window)
    taps, depth = len(slices), slices[0].shape[3]
    y = to_columns_nd(
        reshape(concat(slices, 2), (batch * channels * taps, depth, *size[1:])), window.inner
    )
    inner_taps, positions = math.prod(window.kernel[1:]), y.shape[2:]
    y = permute(reshape(y, (y.shape[0], depth, inner_taps, math.prod(positions))), (0, 2, 1, 3))
    return reshape(y, (batch, channels * taps * inner_taps, depth, *positions))
