"""Operators that choose values by their places, or find the places of values."""

import math

import numpy as np

from hybridnet.errors import ShapeError
from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.layers.base import axis_of
from hybridnet.layers.operators.declaring import (
    Kind,
    choice,
    integers,
    known,
    operator,
)
from hybridnet.limits import check_table
from hybridnet.primitives.declaring import check_countable, require, resized
from hybridnet.primitives.elementwise import scale_shift, where_between
from hybridnet.primitives.indexing import gathered
from hybridnet.primitives.movement import concat, constant, flipped, reshape, take
from hybridnet.primitives.reduction import top_k


def numbered(*shape: int) -> Array:
    """Return 0, 1, 2 and so on, in that shape."""
    check_table(math.prod(shape), "indices")
    return np.arange(math.prod(shape)).reshape(shape)


def _gathered(x: Value, indices: Value, axis: int) -> Value:
    """An index may count from the end."""
    check_countable(length := x.shape[axis])
    return gathered(x, scale_shift(indices, 1, where_between(indices, length, high=0)), axis=axis)


def picked(x: Value, axis: int, places: Array) -> Value:
    """Take those places along an axis: as a view, if they are evenly spaced."""
    length = x.shape[axis]
    if (outside := places[~((-length <= places) & (places < length))]).size:
        raise ShapeError(f"index {outside[0]:g} is out of bounds for axis {axis} of {x.shape}.")
    places = places.astype(np.intp) % max(length, 1)
    steps = np.diff(places) if places.size > 1 else np.ones(1, int)
    if places.size and 0 < steps.min() == steps.max():
        return take(x, {axis: range(int(places[0]), int(places[-1]) + 1, int(steps[0]))})
    check_countable(length)
    return gathered(x, constant(as_line(places, x, axis)), axis=axis)


def as_line(values: Array, x: Value, axis: int) -> Array:
    """Lay values along that axis of ``x``."""
    return values.reshape(resized((1,) * len(x.shape), axis, len(values)))


@operator("Gather", kind=Kind.SELECTS)
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(x.shape, axis)
    if (places := known(indices)) is not None:
        y = picked(x, axis, places.ravel())
    else:
        y = _gathered(x, reshape(indices, resized((1,) * len(x.shape), axis, indices.size)), axis)
    return reshape(y, resized(x.shape, axis, *indices.shape))


@operator("GatherElements", kind=Kind.SELECTS)
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(x.shape, axis)
    x = take(x, {i: range(n) for i, n in enumerate(indices.shape) if i != axis})
    return _gathered(x, indices, axis)


@operator("GatherND", kind=Kind.SELECTS)
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    *listed, depth = indices.shape
    named, rest = x.shape[: batch_dims + depth], x.shape[batch_dims + depth :]
    require(len(named) == batch_dims + depth, f"cannot index {x.shape} by {indices.shape}.")
    rows = constant(numbered(*named[:batch_dims], *[1] * len(indices.shape[batch_dims:])))
    for i, length in enumerate(named[batch_dims:]):
        # Looking each index up among those of its axis refuses any that is out of range.
        own = take(indices, {len(listed): range(i, i + 1)})
        rows = scale_shift(rows, length, gather(constant(numbered(length)), own))
    return gather(reshape(x, (math.prod(named), *rest)), reshape(rows, listed))


def _assigned(old: Value, rows: Array, new: Value) -> Value:
    """Replace those places along the first axis."""
    sources = numbered(old.shape[0])
    sources[rows.ravel()] = len(sources) + np.arange(rows.size)
    return picked(concat([old, reshape(new, (rows.size, *old.shape[1:]))], 0), 0, sources)


@operator("ScatterND", kind=Kind.SELECTS)
def scatter_nd(x: Value, indices: Array, updates: Value, *, reduction: str = "none") -> Value:
    """This and ScatterElements are how PyTorch exports an assignment to a slice."""
    choice("reduction", reduction, "none")
    named, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    rows = numbered(*named)[*np.moveaxis(indices, -1, 0)]
    return reshape(_assigned(reshape(x, (math.prod(named), *rest)), rows, updates), x.shape)


@operator("ScatterElements", kind=Kind.SELECTS)
def scatter_elements(
    x: Value, indices: Array, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    choice("reduction", reduction, "none")
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis_of(x.shape, axis)] = indices
    rows = numbered(*x.shape)[*places]
    return reshape(_assigned(reshape(x, (x.size,)), rows, updates), x.shape)


def ranked(x: Value, axis: int, count: int, largest: bool, last_wins: bool = False) -> Value:
    """Return the places of the largest or the smallest values, best first."""
    check_countable(x.shape[axis])
    keys = x if largest else scale_shift(x, -1)
    if last_wins:
        return top_k(keys, axis=axis, count=count)
    from_end = top_k(flipped(keys, axes=(axis,)), axis=axis, count=count)
    return scale_shift(from_end, -1, x.shape[axis] - 1)


@operator("TopK", kind=Kind.SELECTS)
def top_values(
    x: Value, k: Array | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    """Any order will do where it need not be ``sorted``."""
    axis = axis_of(x.shape, axis)
    (count,) = integers(k)
    places = ranked(x, axis, count, bool(largest))
    return [gathered(x, places, axis=axis), places]


def _declare_search(name: str, largest: bool) -> None:
    @operator(name, kind=Kind.SELECTS)
    def search(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        axis = axis_of(x.shape, axis)
        places = ranked(x, axis, 1, largest, bool(select_last_index))
        return places if keepdims else reshape(places, resized(x.shape, axis))


_declare_search("ArgMax", largest=True)
_declare_search("ArgMin", largest=False)
