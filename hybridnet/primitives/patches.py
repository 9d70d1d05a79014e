"""Images as their sliding windows, and back. These images are (batch, channels, height, width)."""

import math
from typing import NamedTuple

import numpy as np

from hybridnet.graph import Strides, Value
from hybridnet.host_memory import Array
from hybridnet.primitives import movement
from hybridnet.primitives.convolution import Pair
from hybridnet.primitives.declaring import check_span, op, require
from hybridnet.tensor import Shape


class Window(NamedTuple):
    kernel: Pair
    stride: Pair
    pad: Pair
    dilation: Pair

    def positions(self, images: Shape) -> Shape:
        """Return how many times the window fits, down and across."""
        require(len(images) == 4, f"expected (batch, channels, height, width), not {images}.")
        require(min(*self.kernel, *self.stride, *self.dilation) > 0, f"{self} has a size of 0.")
        check_span(images[2:], self.kernel, self.stride, 2 * self.pad, self.dilation)
        counts = tuple(
            (size + 2 * pad - (kernel - 1) * dilation - 1) // stride + 1
            for size, kernel, stride, pad, dilation in zip(images[2:], *self, strict=True)
        )
        require(min(counts) > 0, f"images of shape {images} are too small for {self}.")
        return counts

    def columns(self, images: Shape) -> Shape:
        positions = self.positions(images)
        return (images[0], images[1] * math.prod(self.kernel), *positions)

    def tap(self, row: int, column: int, positions: Shape) -> tuple[slice, ...]:
        """Return the pixels of a padded image that one place in the kernel meets."""
        starts = row * self.dilation[0], column * self.dilation[1]
        axes = zip(starts, positions, self.stride, strict=True)
        return tuple(slice(start, start + count * step, step) for start, count, step in axes)


def _windows_shape(x: Shape, *, window: Window) -> Shape:
    return (*x[:2], *window.kernel, *window._replace(pad=(0, 0)).positions(x))


def _windows_view(x: Shape, strides: Strides, *, window: Window) -> tuple[int, Strides]:
    steps = zip(strides[2:] * 2, window.dilation + window.stride, strict=True)
    return 0, (*strides[:2], *(stride * step for stride, step in steps))


@op(_windows_shape, view=_windows_view, reads_strided=True)
def windows(x: Array, *, window: Window) -> Array:
    """Padded images as (batch, channels, kernel row, kernel column, row, column)."""
    out = np.empty(_windows_shape(x.shape, window=window), x.dtype)
    for row, column in np.ndindex(window.kernel):
        out[:, :, row, column] = x[:, :, *window.tap(row, column, out.shape[4:])]
    return out


def to_columns(x: Value, *, window: Window) -> Value:
    shape = window.columns(x.shape)
    padded = movement.pad(x, {2 + i: (window.pad[i], window.pad[i]) for i in (0, 1)})
    return movement.reshape(windows(padded, window=window), shape)


def _images_shape(columns: Shape, *, shape: Shape, window: Window) -> Shape:
    expected = window.columns(shape)
    require(columns == expected, f"images of shape {shape} have columns {expected}, not {columns}.")
    return shape


@op(_images_shape)
def from_columns(columns: Array, *, shape: Shape, window: Window) -> Array:
    """The adjoint of ``to_columns``."""
    (top, left), positions = window.pad, columns.shape[2:]
    images = np.zeros((*shape[:2], shape[2] + 2 * top, shape[3] + 2 * left), columns.dtype)
    taps = columns.reshape(*shape[:2], *window.kernel, *positions)
    for row, column in np.ndindex(window.kernel):
        images[:, :, *window.tap(row, column, positions)] += taps[:, :, row, column]
    return images[:, :, top : top + shape[2], left : left + shape[3]]
