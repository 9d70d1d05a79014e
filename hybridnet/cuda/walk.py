"""Walking up to four strided operands of one shape."""

from collections.abc import Sequence
from typing import NamedTuple

from hybridnet.cuda.language import Divisor, Pointer, Quad, device_function, divide, int32, load4
from hybridnet.cuda.steps import are_aligned
from hybridnet.errors import ShapeError
from hybridnet.graph import Strides
from hybridnet.plan.views import View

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


def from_lowest(view: View) -> tuple[View, int]:
    """Negative strides reach back. Return an operand that begins there, and the view's origin."""
    axes = zip(view.shape, view.strides, strict=True)
    origin = sum((1 - size) * step for size, step in axes if step < 0)
    return view._replace(offset=view.offset - origin), origin


@device_function
def locate(axes: tuple[Axis, ...], index: int) -> tuple[int, int, int, int]:
    """Return each operand's offset. The axes come innermost first."""
    a = b = c = d = int32(0)
    for axis in axes:
        index, position = divide(index, axis.size)
        a, b = int32(a + position * axis.strides[0]), int32(b + position * axis.strides[1])
        c, d = int32(c + position * axis.strides[2]), int32(d + position * axis.strides[3])
    return a, b, c, d


def run_width(merged: Sequence[tuple[int, Strides]], operands: Sequence[View | None]) -> int:
    """Return 4 if each operand has aligned runs of four values, or one value repeated; else 1."""
    if not merged or merged[0][0] % 4 or not {*merged[0][1]} <= {0, 1}:
        return 1
    moving = [i for i, step in enumerate(merged[0][1]) if step]
    steps = [strides[i] for _, strides in merged[1:] for i in moving]
    return 4 if are_aligned([operands[i] for i in moving], *steps) else 1


@device_function
def load_run(x: Pointer, index: int, is_four: bool) -> Quad:
    if is_four:
        return load4(x, index)
    value = x[index]
    return value, value, value, value
