"""Ops that move values without changing them. Views cost nothing until a kernel needs a copy."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from hybridnet.errors import ShapeError, allocating
from hybridnet.graph import Strides, Value
from hybridnet.host_memory import Array
from hybridnet.primitives.declaring import op, require, resized
from hybridnet.tensor import Shape

Ranges = tuple[range, ...]
Margins = tuple[tuple[int, int], ...]


@functools.lru_cache(1024)
def dense_strides(shape: Shape) -> Strides:
    return (*itertools.accumulate(shape[::-1], operator.mul, initial=1),)[-2::-1]


def _reshaped(x: Shape, *, shape: Shape) -> Shape:
    if math.prod(x) != math.prod(shape):
        raise ShapeError(f"cannot reshape {x} to {shape}.")
    return shape


@op(_reshaped, view=lambda x, strides, shape: (0, dense_strides(shape)))
def reshaped(x: Array, *, shape: Shape) -> Array:
    """The one view whose operand must be contiguous."""
    return x.reshape(shape)


@functools.lru_cache(1024)
def _permuted(x: Shape, *, order: Shape) -> Shape:
    if sorted(order) != list(range(len(x))):
        raise ShapeError(f"{order} is not an order of the axes of {x}.")
    return tuple(map(x.__getitem__, order))


@op(
    _permuted,
    view=lambda x, strides, order: (0, tuple(map(strides.__getitem__, order))),
    reads_strided=True,
)
def permuted(x: Array, *, order: Shape) -> Array:
    return x.transpose(order)


def _sliced(x: Shape, *, ranges: Ranges) -> Shape:
    for indices, size in zip(ranges, x, strict=True):
        if indices.start < 0 or indices.step <= 0 or indices.stop > size:
            raise ShapeError(f"{ranges} reaches outside {x}.")
    return tuple(map(len, ranges))


def _slice_view(x: Shape, strides: Strides, *, ranges: Ranges) -> tuple[int, Strides]:
    starts, steps = [r.start for r in ranges], [r.step for r in ranges]
    return sum(map(operator.mul, starts, strides)), tuple(map(operator.mul, steps, strides))


@op(_sliced, view=_slice_view, reads_strided=True)
def sliced(x: Array, *, ranges: Ranges) -> Array:
    return x[tuple(slice(r.start, r.stop, r.step) for r in ranges)]


def _flip_view(x: Shape, strides: Strides, *, axes: Shape) -> tuple[int, Strides]:
    offset = sum((x[axis] - 1) * strides[axis] for axis in axes)
    return offset, tuple(-stride if axis in axes else stride for axis, stride in enumerate(strides))


@op(lambda x, axes: x, view=_flip_view, reads_strided=True)
def flipped(x: Array, *, axes: Shape) -> Array:
    return np.flip(x, axes)


def _stretched(x: Shape, *, shape: Shape) -> Shape:
    fits = len(x) == len(shape) and all(a in (1, b) for a, b in zip(x, shape, strict=True))
    require(fits, f"cannot broadcast {x} to {shape}.")
    return shape


def stretched_strides(x: Shape, strides: Strides) -> Strides:
    return tuple(0 if size == 1 else stride for size, stride in zip(x, strides, strict=True))


@op(
    _stretched,
    view=lambda x, strides, shape: (0, stretched_strides(x, strides)),
    reads_strided=True,
)
def stretched(x: Array, *, shape: Shape) -> Array:
    return np.broadcast_to(x, shape)


@op(lambda x: x, reads_strided=True, writes_pitched=True)
def copied(x: Array) -> Array:
    return x.copy()


def _padded(x: Shape, *, margins: Margins) -> Shape:
    require(min(itertools.chain(*margins)) >= 0, f"the padding {margins} is negative.")
    return tuple(size + sum(margin) for size, margin in zip(x, margins, strict=True))


@op(_padded, reads_strided=True)
def padded(x: Array, *, margins: Margins) -> Array:
    return np.pad(x, margins)


def _joined(*parts: Shape, axis: int) -> Shape:
    rests = {(len(part), part[:axis], part[axis + 1 :]) for part in parts}
    if len(rests) != 1:
        raise ShapeError(f"cannot join {', '.join(map(str, parts))} along axis {axis}.")
    return resized(parts[0], axis, sum(part[axis] for part in parts))


@op(_joined, along_axis=True, reads_strided=True)
def joined(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@op(lambda *, content, shape: shape)
def literal(*, content: bytes | range, shape: Shape) -> Array:
    """Fixed values, or a range of their bits. A plan treats them as weights, so needs no kernel."""
    if isinstance(content, range):
        with allocating():
            bits = np.arange(content.start, content.stop, dtype=np.uint32)
        return bits.view(np.float32).reshape(shape)
    return np.frombuffer(content, np.float32).reshape(shape)


# The functions below record those ops, but leave out the ones that would change nothing.


def constant(values: Array | float, rank: int = 0) -> Value:
    array = np.array(values, np.float32, ndmin=rank)
    return literal(content=array.tobytes(), shape=array.shape)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    if x.op is reshaped:
        x = x.operands[0]
    return x if x.shape == tuple(shape) else reshaped(x, shape=tuple(shape))


def permute(x: Value, order: Sequence[int]) -> Value:
    _permuted(x.shape, order=(order := tuple(order)))
    if x.op is permuted:
        x, order = x.operands[0], tuple(map(x.attributes["order"].__getitem__, order))
    return x if order == tuple(range(len(order))) else permuted(x, order=order)


def unpermute(x: Value, order: Sequence[int]) -> Value:
    return permute(x, tuple(map(order.index, range(len(order)))))


def keeps_memory_order(value: Value) -> bool:
    if value.op is permuted:
        order = [axis for axis in value.attributes["order"] if value.operands[0].shape[axis] > 1]
        return order == sorted(order)
    return value.op is reshaped


def take(x: Value, ranges: dict[int, range]) -> Value:
    """Keep a range of each given axis."""
    whole = tuple(map(range, x.shape))
    wanted = tuple(map(ranges.get, range(len(whole)), whole))
    return x if wanted == whole else sliced(x, ranges=wanted)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else stretched(x, shape=tuple(shape))


def along(factor: Value, x: Value, axis: int) -> Value:
    """Give ``factor`` the rank of ``x``, whose axes from ``axis`` on it must match."""
    stop = axis + len(factor.shape)
    if x.shape[axis:stop] != factor.shape:
        raise ShapeError(f"{factor.shape} does not match {x.shape} from axis {axis} on.")
    return reshape(factor, (*[1] * axis, *factor.shape, *[1] * len(x.shape))[: len(x.shape)])


def pad(x: Value, margins: dict[int, tuple[int, int]]) -> Value:
    """Add zeros before and after each given axis."""
    if not any(map(any, margins.values())):
        return x
    return padded(x, margins=tuple(margins.get(axis, (0, 0)) for axis in range(len(x.shape))))


def spread(x: Value, ranges: Ranges, shape: Shape) -> Value:
    """The adjoint of slicing: put the values at those ranges, among zeros."""
    for axis, indices in enumerate(ranges):
        if indices.step > 1 and len(indices) > 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            x = pad(
                reshape(x, (*before, len(indices), 1, *after)), {axis + 1: (0, indices.step - 1)}
            )
            x = reshape(x, (*before, len(indices) * indices.step, *after))
    starts = [indices.start for indices in ranges]
    x = take(x, {i: range(min(x.shape[i], shape[i] - start)) for i, start in enumerate(starts)})
    return pad(x, {i: (start, shape[i] - start - x.shape[i]) for i, start in enumerate(starts)})


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else joined(*parts, axis=axis)


def repeat(x: Value, axis: int, times: int) -> Value:
    """Repeat each entry along an axis."""
    if times == 1:
        return x
    size = x.shape[axis]
    return _copied_along(x, axis, (size, 1), (size, times))


def tile(x: Value, axis: int, times: int) -> Value:
    """Repeat the whole along an axis."""
    size = x.shape[axis]
    return _copied_along(x, axis, (1, size), (times, size))


def _copied_along(x: Value, axis: int, old: Shape, new: Shape) -> Value:
    copies = broadcast(reshape(x, resized(x.shape, axis, *old)), resized(x.shape, axis, *new))
    return reshape(copies, resized(x.shape, axis, math.prod(new)))


def channels_last(x: Value) -> Value:
    if len(x.shape) != 4:
        raise ShapeError(f"expected (batch, channels, height, width), not {x.shape}.")
    return permute(x, (0, 2, 3, 1))


def channels_first(x: Value) -> Value:
    return permute(x, (0, 3, 1, 2))
