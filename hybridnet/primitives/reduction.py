"""Ops that combine the values along an axis."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.limits import WINDOW_SPAN
from hybridnet.primitives.declaring import op, require, resized
from hybridnet.primitives.elementwise import scale_shift
from hybridnet.primitives.movement import reshape
from hybridnet.tensor import Shape


def _same(x: Shape, *, axis: int) -> Shape:
    require(0 <= axis < len(x), f"{x} has no axis {axis}.")
    return x


def _summed(x: Shape, y: Shape | None, *centres: Shape | None, axes: Shape) -> Shape:
    spanning = {axis for axis, size in enumerate(x) if size != 1}
    require(axes and set(axes) <= spanning, f"{x} has nothing to sum along the axes {axes}.")
    out = tuple(1 if axis in axes else size for axis, size in enumerate(x))
    require(y in (None, x) and {*centres} <= {None, out}, f"{x}, {y} and {centres} do not match.")
    return out


@op(_summed, along_axis=True)
def reduce_sum(
    x: Array, y: Array | None, x_centre: Array | None, y_centre: Array | None, *, axes: Shape
) -> Array:
    """The sum of (x - x_centre) * (y - y_centre). The axes stay, with size 1."""
    terms = x if x_centre is None else x - x_centre
    if y is not None:
        terms = terms * (y if y_centre is None else y - y_centre)
    return np.asarray(terms.sum(axes, keepdims=True))


def _ranked(x: Shape, *, axis: int, count: int) -> Shape:
    size = _same(x, axis=axis)[axis]
    require(0 < count <= size, f"cannot take the top {count} of {size} values.")
    return resized(x, axis, count)


@op(_ranked, along_axis=True)
def top_k(x: Array, *, axis: int, count: int) -> Array:
    """The indices of the largest values, best first. A tie goes to the higher index."""
    order = np.argsort(np.fmax(x, -np.inf), axis, kind="stable")
    return np.asarray(np.flip(order, axis).take(range(count), axis), x.dtype)


@op(_same, along_axis=True, overwrites=0)
def softmax(x: Array, *, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


@op(lambda dy, y, axis: _same(dy, axis=axis), along_axis=True, overwrites=0)
def softmax_gradient(dy: Array, y: Array, *, axis: int) -> Array:
    return np.asarray((dy - (dy * y).sum(axis, keepdims=True)) * y)


def _normalised(x: Shape, *, window: int, **_: float) -> Shape:
    require(window > 0 and window % 2, f"the window must be odd, not {window}.")
    require(window <= WINDOW_SPAN, f"its window of {window} is past the limit of {WINDOW_SPAN:,}.")
    return _same(x, axis=0)


@op(_normalised)
def window_sum(x: Array, *, window: int) -> Array:
    """The sum of each value and its neighbours along the last axis."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(window // 2, window // 2)])
    return np.asarray(sliding_window_view(padded, window, -1).sum(-1))


@op(_normalised, overwrites=0)
def lrn(x: Array, *, window: int, alpha: float, beta: float, k: float) -> Array:
    """Local response normalisation along the last axis."""
    return np.asarray(x * (k + alpha * window_sum.definition(x * x, window=window)) ** -beta)


def sum_over(x: Value, axes: Iterable[int]) -> Value:
    wanted = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return reduce_sum(x, None, None, None, axes=wanted) if wanted else x


def mean_over(x: Value, axes: Iterable[int]) -> Value:
    total = sum_over(x, axes)
    return scale_shift(total, total.size / max(x.size, 1))


def sum_to(x: Value, shape: Shape) -> Value:
    """The adjoint of broadcasting from that shape."""
    return sum_over(x, (axis for axis, size in enumerate(shape) if size == 1))


def sum_all(x: Value) -> Value:
    return reshape(sum_over(x, range(len(x.shape))), ())
