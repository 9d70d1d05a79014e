"""Convolutions and matrix products. Images are channels-last: (batch, height, width, channels).

``conv`` and ``linear`` share their operands and an epilogue, into which the planner fuses what
follows them: add the bias, add the residual, then leak by ``slope`` or else clamp.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.primitives import movement
from hybridnet.primitives.declaring import op, require
from hybridnet.primitives.elementwise import UNBOUNDED, prelu
from hybridnet.tensor import Shape

Pair = tuple[int, int]
Pads = tuple[int, int, int, int]  # Top, left, bottom, right.

RESIDUAL = 3  # Its place among the operands.


def _check_epilogue(
    out: Shape, bias: Shape | None, residual: Shape | None, slope: Shape | None
) -> Shape:
    for name, got, wanted in (
        ("bias", bias, out[-1:]),
        ("residual", residual, out),
        ("slope", slope, out[-1:]),
    ):
        require(got in (None, wanted), f"the {name} has shape {got}, not {wanted}.")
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
    require(len(x) == len(weights) == 4, f"cannot convolve {x} with weights {weights}.")
    require(min(*stride, *dilation, *weights, groups) > 0, "sizes and strides must be positive.")
    require(min(pad) >= 0, f"the padding {pad} is negative.")
    require(weights[0] % groups == 0, f"{weights[0]} outputs do not split into {groups} groups.")
    expected = weights[1] * groups
    require(x[3] == expected, f"the input has {x[3]} channels, but the weights take {expected}.")
    reach = [(weights[2 + i] - 1) * dilation[i] + 1 for i in (0, 1)]
    room = [x[1 + i] + pad[i] + pad[2 + i] - reach[i] for i in (0, 1)]
    require(
        min(room) >= 0,
        f"the input is {x[1]}x{x[2]}, too small for a kernel that spans {reach[0]}x{reach[1]}.",
    )
    out = (x[0], room[0] // stride[0] + 1, room[1] // stride[1] + 1, weights[0])
    return _check_epilogue(out, *epilogue)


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
    x = np.pad(x, [(0, 0), pad[0::2], pad[1::2], (0, 0)])
    reach = [(weights.shape[2 + i] - 1) * dilation[i] + 1 for i in (0, 1)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, (1, 2))
    windows = windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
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


def deconvolve(
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    stride: Pair,
    pad: Pads,
    dilation: Pair,
    groups: int,
) -> Value:
    """The transpose of ``conv``, with weights of shape (inputs, outputs / groups, height, width).

    The outputs that share a position modulo the stride are a plain convolution with a share of
    the taps. One convolution computes all those phases as channels, which are then interleaved.
    """
    require(len(weights.shape) == 4, f"cannot convolve with weights {weights.shape}.")
    inputs, per_group, *kernel = weights.shape
    require(inputs % groups == 0, f"{inputs} inputs do not split into {groups} groups.")
    reach = [(kernel[i] - 1) * dilation[i] + 1 for i in (0, 1)]
    size = [(x.shape[1 + i] - 1) * stride[i] + reach[i] - pad[i] - pad[2 + i] for i in (0, 1)]
    require(min(size) > 0, f"the padding leaves nothing of an input of {x.shape[1]}x{x.shape[2]}.")
    if stride != (1, 1):
        weights, dilation = _spread_taps(weights, dilation), (1, 1)

    taps = [-(-weights.shape[2 + i] // stride[i]) for i in (0, 1)]
    margins = {2 + i: (0, taps[i] * stride[i] - weights.shape[2 + i]) for i in (0, 1)}
    split = (groups, inputs // groups, per_group, taps[0], stride[0], taps[1], stride[1])
    phases = movement.reshape(movement.pad(weights, margins), split)
    phases = movement.permute(movement.flipped(phases, axes=(3, 5)), (0, 4, 6, 2, 1, 3, 5))
    phases = movement.reshape(phases, (math.prod(phases.shape[:4]), *phases.shape[4:]))
    if bias is not None:
        bias = movement.reshape(bias, (groups, 1, per_group))
        bias = movement.reshape(movement.repeat(bias, 1, math.prod(stride)), phases.shape[:1])

    full = [(taps[i] - 1) * dilation[i] for i in (0, 1)]
    y = convolve(x, phases, bias, pad=(*full, *full), dilation=dilation, groups=groups)
    batch, height, width, _ = y.shape
    y = movement.reshape(y, (batch, height, width, groups, *stride, per_group))
    y = movement.permute(y, (0, 1, 4, 2, 5, 3, 6))
    y = movement.reshape(y, (batch, height * stride[0], width * stride[1], groups * per_group))
    return movement.take(y, {1 + i: range(pad[i], pad[i] + size[i]) for i in (0, 1)})


def _spread_taps(weights: Value, dilation: Pair) -> Value:
    """Return the undilated kernel that has the same effect."""
    a, b, height, width = weights.shape
    spread = movement.reshape(weights, (a, b, height, 1, width, 1))
    spread = movement.pad(spread, {3: (0, dilation[0] - 1), 5: (0, dilation[1] - 1)})
    spread = movement.reshape(spread, (a, b, height * dilation[0], width * dilation[1]))
    return movement.take(
        spread, {2 + i: range(spread.shape[2 + i] - dilation[i] + 1) for i in (0, 1)}
    )
