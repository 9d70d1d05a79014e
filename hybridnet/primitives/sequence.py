"""Copying a window between sequences of shape (batch, steps, values)."""

import operator

import numpy as np

from hybridnet.host_memory import Array
from hybridnet.primitives.declaring import op, require
from hybridnet.primitives.movement import Ranges, sliced
from hybridnet.tensor import Shape, check_shape


def window_in(shape: Shape, starts: Shape, sizes: Shape) -> Ranges:
    """A negative start counts from the end."""
    firsts = [start + n if start < 0 else start for start, n in zip(starts, shape, strict=True)]
    ranges = tuple(map(range, firsts, map(operator.add, firsts, check_shape(sizes))))
    inside = all(r.start >= 0 and r.stop <= n for r, n in zip(ranges, shape, strict=True))
    require(inside, f"A window of {sizes} from {starts} reaches outside {shape}.")
    return ranges


def _spliced(
    source: Shape | None, rest: Shape | None, *, taken: Ranges, placed: Ranges, shape: Shape
) -> Shape:
    window = sliced.shape(shape, ranges=placed)
    fits = source is None or sliced.shape(source, ranges=taken) == window
    require(fits and len(shape) == 3 and rest in (None, shape), f"{taken} does not fit {placed}.")
    return shape


@op(_spliced, overwrites=1)
def copy_sequence(
    source: Array | None, rest: Array | None, *, taken: Ranges, placed: Ranges, shape: Shape
) -> Array:
    """``rest`` with one window replaced by a window of ``source``. An absent one is zeros."""
    out = np.zeros(shape) if rest is None else rest.copy()
    window = sliced.definition(out, ranges=placed)
    window[...] = 0 if source is None else sliced.definition(source, ranges=taken)
    return out
