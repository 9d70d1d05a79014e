"""Gradients of convolutions and matrix products, which are convolutions and products again.

Layers record these ops with no epilogue but a bias; only the planner adds the rest.
"""

import math
from typing import Any

from hybridnet.gradients.reverse import gradient_of
from hybridnet.graph import Value
from hybridnet.primitives.convolution import (
    NARROW_GROUPS,
    conv,
    convolve_to,
    linear,
    multiply_transposed,
    tap_products,
)
from hybridnet.primitives.deconvolution import deconvolve
from hybridnet.primitives.movement import permute, repeat, reshape, spread, take
from hybridnet.primitives.reduction import sum_over
from hybridnet.rounding import ceil_div

_BAND_PIXELS = 128  # Enough to dwarf a band's partial sums, and few enough to keep a GPU busy.


def _as_rows(x: Value) -> Value:
    return reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _transposed(x: Value) -> Value:
    return permute(x, (1, 0))


def _bias_gradient(dy: Value) -> Value:
    return reshape(sum_over(dy, range(len(dy.shape) - 1)), dy.shape[-1:])


@gradient_of(linear)
def _linear(dy: Value, _: Value, x: Value, weights: Value, *__: Any, **___: Any) -> list[Value]:
    return _product_gradients(dy, x, weights) if dy.size else []


def _product_gradients(dy: Value, x: Value, weights: Value) -> list[Value]:
    return [
        multiply_transposed(dy, _transposed(weights)),
        multiply_transposed(_transposed(_as_rows(dy)), _transposed(_as_rows(x))),
        _bias_gradient(dy),
    ]


@gradient_of(conv)
def _conv(
    dy: Value, _: Value, x: Value, weights: Value, *__: Any, low: float, high: float, **window: Any
) -> list[Value]:
    if not dy.size:
        return []
    if weights.shape[2:] == (1, 1) and window["groups"] == 1 and not any(window["pad"]):
        steps = (1, *window["stride"], 1)
        used = tuple(range(0, size, step) for size, step in zip(x.shape, steps, strict=True))
        dx, dw, db = _product_gradients(
            dy, take(x, dict(enumerate(used))), reshape(weights, weights.shape[:2])
        )
        return [spread(dx, used, x.shape), reshape(dw, weights.shape), db]
    inputs, outputs = weights.shape[1], weights.shape[0] // window["groups"]
    is_narrow = window["groups"] > 1 and (inputs == 1 or inputs == outputs in NARROW_GROUPS)
    weight_gradient = _narrow_weights if is_narrow else _weights
    return [
        deconvolve(dy, weights, None, size=x.shape[1:3], **window),
        weight_gradient(x, dy, weights.shape[2:], **window),
        _bias_gradient(dy),
    ]


def _weights(x: Value, dy: Value, kernel: Any, *, groups: int, **window: Any) -> Value:
    """Slide the gradient over the input, with samples and channels in each other's place."""
    batch, height, width, channels = x.shape
    if groups == 1:  # This stays a view, so that padding it makes the only copy.
        x = permute(x, (3, 1, 2, 0))
    else:
        x = permute(reshape(x, (batch, height, width, groups, channels // groups)), (4, 1, 2, 3, 0))
        x = reshape(x, (*x.shape[:3], groups * batch))
    swapped = {"stride": window["dilation"], "dilation": window["stride"], "groups": groups}
    taps = convolve_to(kernel, x, permute(dy, (3, 0, 1, 2)), before=window["pad"][:2], **swapped)
    return permute(taps, (3, 0, 1, 2))


def _narrow_weights(x: Value, dy: Value, kernel: Any, *, groups: int, **window: Any) -> Value:
    window |= {"rows": ceil_div(_BAND_PIXELS, dy.shape[2]), "width": x.shape[3] // groups}
    bands = tap_products(repeat(x, 3, dy.shape[3] // x.shape[3]), dy, kernel=kernel, **window)
    return permute(reshape(sum_over(bands, (0, 1)), bands.shape[2:]), (3, 2, 0, 1))
