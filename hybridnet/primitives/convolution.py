"""Convolutions and matrix products. Images are channels-last: (batch, height, width, channels).

``conv`` and ``linear`` share their operands and an epilogue, into which the planner fuses what
follows them: add the bias, add the residual, then leak by ``slope`` or else clamp.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridnet.errors import ShapeError
from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.primitives import movement
from hybridnet.primitives.declaring import check_span, op, require
from hybridnet.primitives.elementwise import UNBOUNDED, prelu
from hybridnet.rounding import ceil_div
from hybridnet.tensor import Shape

Pair = tuple[int, int]
Pads = tuple[int, int, int, int]  # Top, left, bottom, right.

RESIDUAL = 3  # Its place among the operands.
NARROW_GROUPS = (1, 2, 4)  # Channels. Whole groups of these fill a vector of any length.


def _check_epilogue(
    out: Shape, bias: Shape | None, residual: Shape | None, slope: Shape | None
) -> Shape:
    for name, got, wanted in (
        ("bias", bias, out[-1:]),
        ("residual", residual, out),
        ("slope", slope, out[-1:]),
    ):
        if got not in (None, wanted):
            raise ShapeError(f"the {name} has shape {got}, not {wanted}.")
    return out


def _epilogue(y: Array, operands: Sequence[Array | None], bounds: Mapping[str, float]) -> Array:
    bias, residual, slope = operands
    y = y + sum(term for term in (bias, residual) if term is not None)
    if slope is not None:
        return prelu.definition(y, slope)
    return np.clip(y, bounds["low"], bounds["high"])


def _flops(value: Value) -> int:
    return 2 * value.size * math.prod(value.operands[1].shape[1:])


def _convolved(
    x: Shape,
    weights: Shape,
    *epilogue: Shape | None,
    stride: Pair,
    pad: Pads,
    dilation: Pair,
    groups: int,
    **_: float,
) -> Shape:
    return _check_epilogue(_slid(x, weights, stride, pad, dilation, groups), *epilogue)


@functools.lru_cache(256)  # Each rewrite of a convolution asks again.
def _slid(x: Shape, weights: Shape, stride: Pair, pad: Pads, dilation: Pair, groups: int) -> Shape:
    if not len(x) == len(weights) == 4:
        raise ShapeError(f"cannot convolve {x} with weights {weights}.")
    height, width = _reach(weights, stride, pad, dilation, groups)
    if x[3] != (expected := weights[1] * groups):
        raise ShapeError(f"the input has {x[3]} channels, but the weights take {expected}.")
    check_span(x[1:3], weights[2:], stride, pad, dilation)
    room = x[1] + pad[0] + pad[2] - height, x[2] + pad[1] + pad[3] - width
    if min(room) < 0:
        raise ShapeError(
            f"the input is {x[1]}x{x[2]}, too small for a kernel that spans {height}x{width}."
        )
    return (x[0], room[0] // stride[0] + 1, room[1] // stride[1] + 1, weights[0])


@functools.lru_cache(256)
def _reach(weights: Shape, stride: Pair, pad: Pads, dilation: Pair, groups: int) -> Shape:
    require(min(*stride, *dilation, *weights, groups) > 0, "sizes and strides must be positive.")
    require(min(pad) >= 0, f"the padding {pad} is negative.")
    require(weights[0] % groups == 0, f"{weights[0]} outputs do not split into {groups} groups.")
    return tuple((weights[2 + i] - 1) * dilation[i] + 1 for i in (0, 1))


def _windows(x: Array, kernel: Shape, stride: Pair, pad: Pads, dilation: Pair) -> Array:
    x = np.pad(x, [(0, 0), pad[0::2], pad[1::2], (0, 0)])
    reach = [(kernel[i] - 1) * dilation[i] + 1 for i in (0, 1)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, (1, 2))
    return windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


@op(_convolved, flops=_flops, writes_pitched=True, overwrites=RESIDUAL)
def conv(
    x: Array,
    weights: Array,
    *epilogue: Array | None,
    stride: Pair,
    pad: Pads,
    dilation: Pair,
    groups: int,
    **bounds: float,
) -> Array:
    """Cross-correlation with weights of shape (outputs, inputs / groups, height, width)."""
    windows = _windows(x, weights.shape[2:], stride, pad, dilation)
    pairs = zip(np.split(windows, groups, 3), np.split(weights, groups), strict=True)
    y = np.concatenate([np.tensordot(a, b, ((3, 4, 5), (1, 2, 3))) for a, b in pairs], 3)
    return _epilogue(y, epilogue, bounds)


def _multiplied(x: Shape, weights: Shape, *epilogue: Shape | None, **_: float) -> Shape:
    fit = len(weights) == 2 and x[-1:] == weights[1:] and min(weights) > 0
    require(fit, f"cannot multiply {x} by the transpose of {weights}.")
    return _check_epilogue((*x[:-1], weights[0]), *epilogue)


@op(_multiplied, flops=_flops, overwrites=RESIDUAL)
def linear(x: Array, weights: Array, *epilogue: Array | None, **bounds: float) -> Array:
    """x @ weights.T"""
    return _epilogue(x @ weights.T, epilogue, bounds)


def convolve(x: Value, weights: Value, bias: Value | None = None, **window: Any) -> Value:
    plain = {"stride": (1, 1), "pad": (0, 0, 0, 0), "dilation": (1, 1), "groups": 1}
    return conv(x, weights, bias, None, None, **plain | window, **UNBOUNDED)


def multiply_transposed(x: Value, weights: Value, bias: Value | None = None) -> Value:
    return linear(x, weights, bias, None, None, **UNBOUNDED)


def convolve_to(
    size: Sequence[int],
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    before: Sequence[int],
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Value:
    """Convolve to exactly that size, from a window that starts ``before`` the first pixel."""
    kept, margins = {}, []
    for i, length in enumerate(x.shape[1:3]):
        end = (size[i] - 1) * stride[i] + (weights.shape[2 + i] - 1) * dilation[i] + 1 - before[i]
        kept[1 + i] = range(length)[max(-before[i], 0) : max(end, 0)]
        above = min(max(before[i], 0), end + before[i])
        margins.append((above, end + before[i] - above - len(kept[1 + i])))
    pad = (margins[0][0], margins[1][0], margins[0][1], margins[1][1])
    window = {"stride": stride, "pad": pad, "dilation": dilation, "groups": groups}
    return convolve(movement.take(x, kept), weights, bias, **window)


def _tap_sums(x: Shape, dy: Shape, *, kernel: Pair, rows: int, width: int, **window: Any) -> Shape:
    require(width in NARROW_GROUPS, f"groups of {width} channels are not narrow.")
    out = _convolved(x, (x[3], width, *kernel), None, None, None, groups=x[3] // width, **window)
    require(dy == out, f"{dy} is not the result of convolving {x}.")
    return (dy[0], ceil_div(dy[1], rows), *kernel, width, dy[3])


@op(_tap_sums)
def tap_products(
    x: Array, dy: Array, *, kernel: Pair, rows: int, width: int, **window: Any
) -> Array:
    """What each band of ``rows`` output rows adds to the gradient of a convolution's weights.

    Each of its groups has ``width`` inputs and as many outputs.
    """
    windows = _windows(x, kernel, **window)
    inputs = windows.reshape(*dy.shape[:3], -1, width, *kernel).repeat(width, 3)
    products = np.einsum("nhwckij,nhwc->nhijkc", inputs, dy)
    return np.add.reduceat(products, range(0, dy.shape[1], rows), 1)
