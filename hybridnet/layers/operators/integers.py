"""Arithmetic on whole numbers, such as a detector does on the indices of its best boxes."""

from collections.abc import Callable

import numpy as np

from hybridnet.errors import ModelError
from hybridnet.graph import Value
from hybridnet.layers.operators.arithmetic import add, multiply, subtract, unequal, where
from hybridnet.layers.operators.declaring import (
    Kind,
    aligned,
    choice,
    known,
    operator,
)
from hybridnet.primitives import elementwise as ew
from hybridnet.primitives.declaring import EXACT_UP_TO
from hybridnet.primitives.elementwise import clamp, scale_shift, where_between
from hybridnet.primitives.indexing import gathered
from hybridnet.primitives.movement import constant, reshape

_RING: dict[str, Callable[[Value, Value], Value]] = {"Add": add, "Sub": subtract, "Mul": multiply}
OPERATIONS = (*_RING, "Div", "Mod")
_WHOLE_FROM = 2.0**23  # No float32 from here on has a fraction.


def _exact(y: Value) -> Value:
    """A value that float32 may have rounded fails the pass, as an index out of range."""
    excess = where_between(ew.absolute(y), y, low=EXACT_UP_TO - 1)
    zeros = gathered(constant(np.zeros(1)), reshape(excess, (y.size,)), axis=0)
    return scale_shift(y, 1, reshape(zeros, y.shape))


def _divided(a: Value, b: Value) -> tuple[Value, Value]:
    """Return the quotient, rounded towards zero, and its remainder."""
    if (divisors := known(b)) is None or divisors.min() < 1:
        raise ModelError("hybridnet divides whole numbers only by positive constants.")
    size = ew.absolute(a)
    # The sum has no fraction left. Its clamp keeps the planner from cancelling the two shifts.
    nearest = scale_shift(
        clamp(scale_shift(ew.divide(size, b), 1, _WHOLE_FROM), 0), 1, -_WHOLE_FROM
    )
    below = subtract(nearest, ew.greater(scale_shift(nearest, b), size))
    below = where(ew.greater(b, constant(1, len(b.shape))), below, size)  # That may be too large.
    quotient = where_between(a, below, low=-1, leak=constant(-1, len(a.shape)))
    return quotient, subtract(a, scale_shift(quotient, b))


def remainder(a: Value, b: Value) -> Value:
    """It is never negative."""
    a, b = aligned(a, b)
    rest = _divided(a, b)[1]
    return scale_shift(rest, 1, where_between(rest, b, high=0))


@operator("Integer", kind=Kind.SELECTS)
def integer(a: Value, b: Value, *, operation: str, fmod: int = 0) -> Value:
    choice("operation", operation, *OPERATIONS)
    if operation in _RING:
        return _exact(_RING[operation](a, b))
    if operation == "Mod" and not fmod:
        return remainder(a, b)
    return _divided(*aligned(a, b))[operation == "Mod"]


@operator("Cast", kind=Kind.SELECTS)
def cast(x: Value, *, to: str) -> Value:
    """The importer lets through no cast that would have to drop a fraction."""
    if to in ("uint8", "uint16"):
        return remainder(x, constant(np.iinfo(to).max + 1))
    return unequal(x, constant(0)) if to == "bool" else x
