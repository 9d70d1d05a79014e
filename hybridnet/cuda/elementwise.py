"""Element-wise maths. Each kernel states only its formula; the loop is shared."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hybridnet.cuda import language
from hybridnet.cuda.language import (
    ONE,
    ZERO,
    ZEROS,
    Float,
    Operands,
    device_function,
    float32,
    int32,
    store4,
)
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.walk import Axis, axes_of, load_run, locate, run_width
from hybridnet.graph import Op
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import merged_axes
from hybridnet.plan.schedule import Call
from hybridnet.primitives import elementwise

_ONES = (ONE,) * 4
_UNIT = float32(2**-23)

rounded_to_tf32 = backend_op("rounded_to_tf32")


class Elementwise(NamedTuple):
    total: int
    axes: tuple[Axis, ...]
    has_y: bool  # An absent y is 1, and an absent z is 0.
    has_z: bool
    low: Float
    high: Float
    exponent: Float


@device_function
def clamp(x: Float, low: Float, high: Float) -> Float:
    """NaN passes through."""
    return low if x < low else high if x > high else x


@device_function
def leak(x: Float, slope: Float) -> Float:
    return x if x > ZERO else x * slope


@device_function
def sigmoid(x: Float) -> Float:
    return ONE / (ONE + language.exp(-x))


@device_function
def softplus(x: Float) -> Float:
    """The last term gives log(1 + small) back what rounding the sum has lost."""
    small = language.exp(-abs(x))
    whole = ONE + small
    return max(x, ZERO) + (language.log(whole) + (small - (whole - ONE)))


@device_function
def mixed(bits: int, key: Float) -> int:
    """The masks make the shifts those of an unsigned number."""
    bits = int32(bits + int32(float32(key).view(np.int32)))
    bits = int32((bits ^ (bits >> 16 & 0xFFFF)) * 0x85EBCA6B)
    bits = int32((bits ^ (bits >> 13 & 0x7FFFF)) * 0xC2B2AE35)
    return int32(bits ^ (bits >> 16 & 0xFFFF))


@device_function
def scrambled(x: Float, y: Float, z: Float) -> Float:
    bits = mixed(mixed(int32(float32(z).view(np.int32)), x), y)
    return (float32(int32(bits >> 9 & 0x7FFFFF)) + float32(0.5)) * _UNIT


FORMULAS: dict[Op, Callable[[Float, Float, Float, Elementwise], Float]] = {
    elementwise.affine: lambda x, y, z, p: clamp(x * y + z, p.low, p.high),
    elementwise.prelu: lambda x, y, z, p: leak(x, y),
    elementwise.maximum: lambda x, y, z, p: x if x > y else y,
    elementwise.greater: lambda x, y, z, p: ONE if x > y else ZERO,
    elementwise.gate: lambda x, y, z, p: x if p.low < y < p.high else x * z,
    elementwise.standardised: lambda x, y, z, p: (x - y) * z,
    elementwise.divide: lambda x, y, z, p: x / y,
    elementwise.divide_no_nan: lambda x, y, z, p: ZERO if y == ZERO else x / y,
    elementwise.absolute: lambda x, y, z, p: abs(x),
    elementwise.exp: lambda x, y, z, p: language.exp(x),
    elementwise.log: lambda x, y, z, p: language.log(x),
    elementwise.sigmoid: lambda x, y, z, p: sigmoid(x),
    elementwise.swish: lambda x, y, z, p: x * sigmoid(x),
    elementwise.swish_gradient: lambda x, y, z, p: x * sigmoid(y) * (ONE + y * (ONE - sigmoid(y))),
    elementwise.softplus: lambda x, y, z, p: softplus(x),
    elementwise.tanh: lambda x, y, z, p: language.tanh(x),
    elementwise.power: lambda x, y, z, p: language.power(x, p.exponent),
    elementwise.times_parabola: lambda x, y, z, p: x * (y - p.low) * (p.high - y),
    elementwise.scrambled: lambda x, y, z, p: scrambled(x, y, z),
    rounded_to_tf32: lambda x, y, z, p: language.to_tf32(x),
}


@functools.cache
def _applying(op: Op, width: int) -> Callable[[Operands, Elementwise, int], None]:
    formula = device_function(FORMULAS[op])

    def apply(operands: Operands, p: Elementwise, index: int) -> None:
        (out, i, j, k), steps = locate(p.axes, int32(width * index)), p.axes[0].strides
        x = load_run(operands[1], i, width == 4 and steps[1] != 0)
        y = load_run(operands[2], j, width == 4 and steps[2] != 0) if p.has_y else _ONES
        z = load_run(operands[3], k, width == 4 and steps[3] != 0) if p.has_z else ZEROS
        if width == 4:
            a, b = formula(x[0], y[0], z[0], p), formula(x[1], y[1], z[1], p)
            store4(
                operands[0], out, (a, b, formula(x[2], y[2], z[2], p), formula(x[3], y[3], z[3], p))
            )
        else:
            operands[0][out] = formula(x[0], y[0], z[0], p)

    apply.__name__ = f"{op.name}_of_{width}"
    return device_function(apply)


@kernel(*FORMULAS)
def _elementwise(call: Call, setting: Setting) -> Iterator[Launch]:
    assert call.value.op is not None
    x, y, z = (*call.operands, None, None)[:3]
    scalars = (float32(call.value.attributes.get(key, 0)) for key in ("low", "high", "exponent"))
    merged, operands = merged_axes(call.out, [x, y, z]), [call.out, x, y, z]
    width = run_width(merged, operands)
    given = y is not None, z is not None
    parameters = Elementwise(call.value.size // width, axes_of(merged), *given, *scalars)
    yield setting.for_each(_applying(call.value.op, width), operands, parameters)
