"""Letting a sum form its own terms, so that they are never written.

Factors that are the same for all its terms move outside. The four sums in the gradients of a
BatchNorm and the Scale after it then turn out to be only two.
"""

import functools
from typing import NamedTuple

from hybridnet.graph import IsPrivate, Value
from hybridnet.primitives.elementwise import UNBOUNDED, affine, scale_shift, standardised
from hybridnet.primitives.movement import broadcast
from hybridnet.primitives.reduction import reduce_sum
from hybridnet.tensor import Shape


class _Factor(NamedTuple):
    value: Value
    centre: Value | None = None


def absorb_into_sum(value: Value, is_private: IsPrivate) -> Value:
    if value.op is not reduce_sum or len(value.inputs) > 1:
        return value
    inner, outer = _factors(value.operands[0], value.attributes["axes"], room=2)
    if any(f.value.op and f.value.op.elementwise and is_private(f.value) for f in inner[1:]):
        return value  # That factor would be written for this sum alone, so the term may as well be.
    x, y = [*inner, None][:2]
    centres = (f and f.centre and broadcast(f.centre, value.shape) for f in (x, y))
    return functools.reduce(
        scale_shift, outer, value.replace(inner[0].value, y and y.value, *centres)
    )


def _factors(term: Value, axes: Shape, room: int) -> tuple[list[_Factor], list[Value]]:
    """Return at most ``room`` factors that vary along the axes, and those that do not."""

    def is_fixed(x: Value) -> bool:
        return all(x.shape[axis] == 1 for axis in axes)

    if term.op in (affine, standardised) and term.operands[0].shape == term.shape:
        x, y, z = term.operands
        if term.op is standardised:
            return ([_Factor(x, y)], [z]) if is_fixed(y) and is_fixed(z) else ([_Factor(term)], [])
        if term.attributes == UNBOUNDED and y is None and z is not None and is_fixed(z):
            return [_Factor(x, scale_shift(z, -1))], []
        if term.attributes == UNBOUNDED and y is not None and z is None:
            if is_fixed(y):
                inner, outer = _factors(x, axes, room)
                return inner, [*outer, y]
            if y.shape == x.shape and room == 2:
                first, second = _factors(x, axes, 1), _factors(y, axes, 1)
                return first[0] + second[0], first[1] + second[1]
    return [_Factor(term)], []
