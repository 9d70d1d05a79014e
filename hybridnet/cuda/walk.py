"""Walking up to four strided operands of one shape."""

from collections.abc import Sequence
from typing import NamedTuple

from hybridnet.cuda.language import Divisor, device_function, divide, int32
from hybridnet.errors import ShapeError
from hybridnet.graph import Strides

RANKS = (1, 2, 4, 8)  # Each one is compiled separately.
_OPERANDS = 4


class Axis(NamedTuple):
    size: Divisor
    strides: Strides


def axes_of(merged: Sequence[tuple[int, Strides]]) -> tuple[Axis, ...]:
    if len(merged) > RANKS[-1]:
        raise ShapeError(f"Cannot rearrange more than {RANKS[-1]} separate axes.")
    rank = next(rank for rank in RANKS if rank >= len(merged))
    filled = [*merged, *[(1, ())] * (rank - len(merged))]
    return tuple(Axis(Divisor.of(n), (*steps, *[0] * _OPERANDS)[:_OPERANDS]) for n, steps in filled)


@device_function
def locate(axes: tuple[Axis, ...], index: int) -> tuple[int, int, int, int]:
    """Return each operand's offset. The axes come innermost first."""
    a = b = c = d = int32(0)
    for axis in axes:
        index, position = divide(index, axis.size)
        a, b = int32(a + position * axis.strides[0]), int32(b + position * axis.strides[1])
        c, d = int32(c + position * axis.strides[2]), int32(d + position * axis.strides[3])
    return a, b, c, d
