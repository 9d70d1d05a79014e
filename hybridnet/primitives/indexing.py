"""Ops that choose values by their place along an axis. Indices are floats, as in Caffe's blobs."""

import math
from typing import Any

import numpy as np

from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.limits import check_table
from hybridnet.primitives.declaring import check_countable, op, require, resized
from hybridnet.primitives.movement import constant
from hybridnet.tensor import Shape


def _gathered(x: Shape, indices: Shape, *, axis: int) -> Shape:
    out = resized(x, axis, indices[axis])
    fits = indices == out or (len(indices) == len(x) and math.prod(indices) == indices[axis])
    require(fits, f"indices of shape {indices} do not fit axis {axis} of {x}.")
    return out


def _out_of_range(index: float, size: int) -> str:
    return f"the label or index {index:g} is not from 0 to {size - 1}."


@op(
    _gathered,
    along_axis=True,
    refusal=lambda value, x: _out_of_range(x, value.operands[0].shape[value.attributes["axis"]]),
)
def gathered(x: Array, indices: Array, *, axis: int) -> Array:
    """There is an index for each result, or one line of them for all."""
    return np.take_along_axis(x, indices.astype(np.intp), axis)


def _scattered(x: Shape, indices: Shape, *, axis: int, size: int, adds: bool) -> Shape:
    require(_gathered(x, indices, axis=axis) == x, f"{x} does not have an index each in {indices}.")
    return resized(x, axis, size)


@op(
    _scattered, along_axis=True, refusal=lambda value, x: _out_of_range(x, value.attributes["size"])
)
def scattered(x: Array, indices: Array, *, axis: int, size: int, adds: bool) -> Array:
    """Put values among zeros. Those that meet add up, or else the last one stays."""
    out = np.zeros(resized(x.shape, axis, size), x.dtype)
    places: list[Any] = list(np.indices(x.shape))
    places[axis] = np.broadcast_to(indices.astype(np.intp), x.shape)
    if adds:
        np.add.at(out, tuple(places), x)
    else:
        out[tuple(places)] = x
    return out


def _resampled(x: Shape, *, axis: int, taps: "Taps") -> Shape:
    require(x[axis] == taps.inputs, f"axis {axis} of {x} does not have {taps.inputs} values.")
    check_countable(taps.inputs)  # Kernels trust the table, whose sources are floats.
    return resized(x, axis, len(taps.sources))


class Taps:
    """A sparse matrix: each output is a weighted sum of a few inputs."""

    def __init__(self, inputs: int, sources: Array, weights: Array) -> None:
        self.inputs, self.sources = inputs, sources.astype(np.intp)  # (outputs, taps)
        self.weights = weights.astype(np.float32)
        self._key = (inputs, sources.shape, self.sources.tobytes(), self.weights.tobytes())

    def transposed(self) -> "Taps":
        outputs, taps = np.nonzero(self.weights)
        order = np.argsort(self.sources[outputs, taps], kind="stable")
        outputs, taps = outputs[order], taps[order]
        rows = self.sources[outputs, taps]
        columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        width = int(columns.max(initial=0)) + 1
        check_table(self.inputs * width, "gradient's taps")
        sources, weights = np.zeros((2, self.inputs, width))
        sources[rows, columns], weights[rows, columns] = outputs, self.weights[outputs, taps]
        return Taps(len(self.sources), sources, weights)

    def table(self) -> Value:
        """For kernels: (outputs, taps, 2), with each source followed by its weight."""
        return constant(np.stack([self.sources, self.weights], -1))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Taps) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@op(_resampled, along_axis=True)
def resampled(x: Array, *, axis: int, taps: Taps) -> Array:
    """A tap of weight 0 is not read."""
    lines = np.where(taps.weights != 0, np.moveaxis(x, axis, -1)[..., taps.sources], 0)
    return np.asarray(np.moveaxis((lines * taps.weights).sum(-1), -1, axis))
