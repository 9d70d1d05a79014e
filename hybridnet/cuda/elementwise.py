"""Element-wise maths. Each kernel states only its formula; the loop is shared."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hybridnet.cuda import language
from hybridnet.cuda.language import ONE, ZERO, Float, Operands, device_function, float32, int32
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.walk import Axis, axes_of, locate
from hybridnet.graph import Op
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import merged_axes
from hybridnet.plan.schedule import Call
from hybridnet.primitives import elementwise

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
    elementwise.sigmoid: lambda x, y, z, p: ONE / (ONE + language.exp(-x)),
    elementwise.softplus: lambda x, y, z, p: softplus(x),
    elementwise.tanh: lambda x, y, z, p: language.tanh(x),
    elementwise.power: lambda x, y, z, p: language.power(x, p.exponent),
    elementwise.times_parabola: lambda x, y, z, p: x * (y - p.low) * (p.high - y),
    elementwise.scrambled: lambda x, y, z, p: scrambled(x, y, z),
    rounded_to_tf32: lambda x, y, z, p: language.to_tf32(x),
}


@functools.cache
def _applying(op: Op) -> Callable[[Operands, Elementwise, int], None]:
    formula = device_function(FORMULAS[op])

    def apply(operands: Operands, p: Elementwise, index: int) -> None:
        out, x, y, z = locate(p.axes, index)
        second, third = operands[2][y] if p.has_y else ONE, operands[3][z] if p.has_z else ZERO
        operands[0][out] = formula(operands[1][x], second, third, p)

    apply.__name__ = op.name
    return device_function(apply)


@kernel(*FORMULAS)
def _elementwise(call: Call, setting: Setting) -> Iterator[Launch]:
    assert call.value.op is not None
    x, y, z = (*call.operands, None, None)[:3]
    scalars = (float32(call.value.attributes.get(key, 0)) for key in ("low", "high", "exponent"))
    axes = axes_of(merged_axes(call.out, [x, y, z]))
    parameters = Elementwise(call.value.size, axes, y is not None, z is not None, *scalars)
    yield setting.for_each(_applying(call.value.op), [call.out, x, y, z], parameters)
