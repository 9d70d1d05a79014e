"""Ops that combine the values along one axis."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet.host_memory import Array
from hybridnet.primitives.declaring import op, require
from hybridnet.tensor import Shape


def _same(x: Shape, *, axis: int) -> Shape:
    require(0 <= axis < len(x), f"{x} has no axis {axis}.")
    return x


def _summed(x: Shape, *, axis: int) -> Shape:
    return (*_same(x, axis=axis)[:axis], 1, *x[axis + 1 :])


@op(_summed, along_axis=True)
def reduce_sum(x: Array, *, axis: int) -> Array:
    """The axis stays, with size 1."""
    return np.asarray(x.sum(axis, keepdims=True))


@op(_same, along_axis=True, overwrites=0)
def softmax(x: Array, *, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _normalised(x: Shape, *, window: int, **_: float) -> Shape:
    require(window > 0 and window % 2, f"the window must be odd, not {window}.")
    return _same(x, axis=0)


@op(_normalised, overwrites=0)
def lrn(x: Array, *, window: int, alpha: float, beta: float, k: float) -> Array:
    """Local response normalisation along the last axis."""
    squares = np.pad(x * x, [(0, 0)] * (x.ndim - 1) + [(window // 2, window // 2)])
    return np.asarray(x * (k + alpha * sliding_window_view(squares, window, -1).sum(-1)) ** -beta)
