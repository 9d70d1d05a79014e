"""Element-wise ops. Operands have one rank, and broadcast along their axes of size 1."""

import math
from typing import Any

import numpy as np

from hybridnet.errors import ShapeError
from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.primitives.declaring import op
from hybridnet.primitives.movement import constant
from hybridnet.tensor import Shape

UNBOUNDED = {"low": -math.inf, "high": math.inf}


def _broadcast(*operands: Shape | None, **_: Any) -> Shape:
    shapes = [shape for shape in operands if shape is not None]
    out = shapes[0]
    for shape in shapes[1:]:
        if shape != out:
            pairs = list(zip(out, shape, strict=False))
            if len(shape) != len(out) or any(1 != a != b != 1 for a, b in pairs):
                raise ShapeError(f"the shapes {' and '.join(map(str, shapes))} do not match.")
            out = tuple([b if a == 1 else a for a, b in pairs])
    return out


_elementwise = op(_broadcast, elementwise=True, writes_pitched=True, overwrites=0)


@_elementwise
def affine(x: Array, scale: Array | None, shift: Array | None, *, low: float, high: float) -> Array:
    """Sums, products, ReLU and BatchNorm are all this op, so that one rule can fuse them."""
    x = x if scale is None else x * scale
    return np.clip(x if shift is None else x + shift, low, high)


@_elementwise
def prelu(x: Array, slope: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + slope * np.minimum(x, 0))


@_elementwise
def maximum(x: Array, y: Array) -> Array:
    return np.where(x > y, x, y)


@_elementwise
def greater(x: Array, y: Array) -> Array:
    """1 or 0."""
    return np.asarray(x > y, x.dtype)


@_elementwise
def gate(x: Array, key: Array, leak: Array | None, *, low: float, high: float) -> Array:
    """x where the key lies strictly between the bounds; elsewhere x * leak, or a true 0."""
    leaked = 0 if leak is None else np.where(leak == 0, 0, x) * leak
    return np.where((low < key) & (key < high), x, leaked)


@_elementwise
def standardised(x: Array, mean: Array, inverse_deviation: Array) -> Array:
    """The statistics are those of x itself, and its gradient takes that into account."""
    return np.asarray((x - mean) * inverse_deviation)


@_elementwise
def divide(x: Array, y: Array) -> Array:
    return np.asarray(x / y)


@_elementwise
def divide_no_nan(x: Array, y: Array) -> Array:
    """x / y, but 0 where y is 0."""
    return np.where(y == 0, 0, x / np.where(y == 0, 1, y))


@_elementwise
def absolute(x: Array) -> Array:
    return np.asarray(np.abs(x))


@_elementwise
def exp(x: Array) -> Array:
    return np.asarray(np.exp(x))


@_elementwise
def log(x: Array) -> Array:
    return np.asarray(np.log(x))


@_elementwise
def sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


@_elementwise
def swish(x: Array) -> Array:
    return np.asarray(x * sigmoid.definition(x))


@_elementwise
def swish_gradient(dy: Array, x: Array) -> Array:
    opening = sigmoid.definition(x)
    return np.asarray(dy * opening * (1 + x * (1 - opening)))


@_elementwise
def hard_swish(x: Array) -> Array:
    return np.asarray(x * np.clip(x / 6 + 0.5, 0, 1))


@_elementwise
def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


@_elementwise
def gelu(x: Array) -> Array:
    """x times the normal distribution's mass below x."""
    return np.asarray(x * (0.5 + 0.5 * erf.definition(x / math.sqrt(2))), x.dtype)


@_elementwise
def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(0, x))


@_elementwise
def tanh(x: Array) -> Array:
    return np.asarray(np.tanh(x))


@_elementwise
def power(x: Array, *, exponent: float) -> Array:
    return np.asarray(x**exponent)


@_elementwise
def times_parabola(x: Array, y: Array, *, low: float, high: float) -> Array:
    """The slope of a sigmoid or a tanh is a parabola in its result, with roots at its bounds."""
    return np.asarray(x * (y - low) * (high - y))


@_elementwise
def scrambled(x: Array, y: Array, z: Array) -> Array:
    """A hash of the bits of three floats, as a value strictly between 0 and 1."""
    first, second, bits = (np.array(a, np.float32, ndmin=1).view(np.uint32) for a in (x, y, z))
    for key in (first, second):  # MurmurHash3's finaliser, twice.
        bits = bits + key
        bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
        bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
        bits ^= bits >> 16
    return np.asarray(((bits >> 9) + 0.5) / 2**23, x.dtype).reshape(np.broadcast(x, y, z).shape)


def scale_shift(x: Value, scale: Value | float = 1.0, shift: Value | float = 0.0) -> Value:
    """x * scale + shift"""

    def operand(value: Value | float, neutral: float) -> Value | None:
        if isinstance(value, Value):
            return value
        return None if value == neutral else constant(value, len(x.shape))

    scaled_by, shifted_by = operand(scale, 1), operand(shift, 0)
    if scaled_by is None and shifted_by is None:
        return x
    return affine(x, scaled_by, shifted_by, **UNBOUNDED)


def clamp(x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
    return affine(x, None, None, low=low, high=high)


def subtract(x: Value, y: Value) -> Value:
    return scale_shift(y, -1, x)


def is_above(x: Value, threshold: float) -> Value:
    return greater(x, constant(threshold, len(x.shape)))


def where_between(
    key: Value,
    x: Value | float = 1.0,
    low: float = -math.inf,
    high: float = math.inf,
    leak: Value | None = None,
) -> Value:
    x = x if isinstance(x, Value) else constant(x, len(key.shape))
    return gate(x, key, leak, low=low, high=high)
