"""What a schedule is made of: calls on views of buffers."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hybridnet.graph import Strides, Value
from hybridnet.primitives.movement import Ranges, dense_strides
from hybridnet.rounding import round_up
from hybridnet.tensor import Shape

ARENA = 0  # The slot of the arena. Inputs follow it, then outputs, then constants.
ALIGNMENT = 16  # In floats: a cache line.


@dataclass(eq=False, slots=True)
class Buffer:
    size: int
    slot: int = ARENA
    offset: int = 0


class View(NamedTuple):
    buffer: Buffer
    offset: int
    shape: Shape
    strides: Strides

    @classmethod
    def dense(cls, shape: Shape, slot: int = ARENA) -> "View":
        return cls(Buffer(math.prod(shape), slot), 0, shape, dense_strides(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def place(self) -> tuple[int, int]:
        """Its slot, and where in that it begins."""
        return self.buffer.slot, self.buffer.offset + self.offset

    @property
    def is_dense(self) -> bool:
        dense = dense_strides(self.shape)
        return self.strides == dense or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
        )

    def narrowed(self, axis: int, start: int, size: int) -> "View":
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return View(self.buffer, self.offset + start * self.strides[axis], shape, self.strides)

    def parts(self, join: Value) -> list["View"]:
        """Return where each operand of a concatenation belongs in this, its output."""
        axis, start, views = join.attributes["axis"], 0, []
        for part in join.operands:
            views.append(self.narrowed(axis, start, part.shape[axis]))
            start += part.shape[axis]
        return views


class Region(NamedTuple):
    """A part of an array."""

    whole: Shape
    ranges: Ranges  # With steps of 1.

    def within(self, slot: int) -> View:
        view = View.dense(self.whole, slot)
        for axis, indices in enumerate(self.ranges):
            view = view.narrowed(axis, indices.start, len(indices))
        return view


class Call(NamedTuple):
    value: Value
    out: View
    operands: list[View | None]
    label: str


def aligned(size: int) -> int:
    return round_up(size, ALIGNMENT)
