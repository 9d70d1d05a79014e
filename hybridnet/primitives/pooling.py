"""Pooling, on channels-last images."""

import numpy as np

from hybridnet.host_memory import Array
from hybridnet.primitives.convolution import Pads, Pair
from hybridnet.primitives.declaring import op, require
from hybridnet.tensor import Shape

_LOWEST = np.finfo(np.float32).min


def _pooled(x: Shape, *, kernel: Pair, stride: Pair, pad: Pads, size: Pair, average: bool) -> Shape:
    require(len(x) == 4, f"cannot pool {x}.")
    require(min(*kernel, *stride) > 0 and min(pad) >= 0, "sizes and strides must be positive.")
    require(
        min(size) > 0,
        f"the input is {x[1]}x{x[2]}, too small for a window of {kernel[0]}x{kernel[1]}.",
    )
    return (x[0], *size, x[3])


@op(_pooled, writes_pitched=True)
def pool(x: Array, *, kernel: Pair, stride: Pair, pad: Pads, size: Pair, average: bool) -> Array:
    """``size`` windows each way. An average counts the padding but not any overhang beyond it."""
    out = np.empty((len(x), *size, x.shape[3]), x.dtype)
    for row, column in np.ndindex(size):
        top, left = row * stride[0] - pad[0], column * stride[1] - pad[1]
        bottom = min(top + kernel[0], x.shape[1] + pad[2])
        right = min(left + kernel[1], x.shape[2] + pad[3])
        window = x[:, max(top, 0) : bottom, max(left, 0) : right]
        if average:
            out[:, row, column] = window.sum((1, 2)) / ((bottom - top) * (right - left))
        else:
            out[:, row, column] = np.fmax.reduce(window, (1, 2), initial=_LOWEST)
    return out


def _region_bins(x: Shape, regions: Shape, *, size: Pair, scale: float) -> Shape:
    require(len(x) == 4 and min(size) > 0, f"cannot pool {x} into {size} bins.")
    require(regions[1:] == (5,), f"regions are rows of 5 values, not {regions}.")
    return (regions[0], *size, x[3])


@op(_region_bins, refusal="a region names an image outside the batch, or has no finite corners.")
def roi_pool(x: Array, regions: Array, *, size: Pair, scale: float) -> Array:
    """The maximum over each bin of each (image, x1, y1, x2, y2); 0 for an empty bin."""

    def bins(first: int, last: int, count: int) -> list[slice]:
        # In float32, as in Caffe: it decides on which side of an edge a pixel falls.
        step = np.float32(max(last - first + 1, 1)) / np.float32(count)
        edges = np.arange(count + 1, dtype=np.float32) * step
        starts, stops = np.floor(edges[:-1]), np.ceil(edges[1:])
        return [
            slice(max(first + int(start), 0), max(first + int(stop), 0))
            for start, stop in zip(starts, stops, strict=True)
        ]

    out = np.zeros((len(regions), *size, x.shape[3]), x.dtype)
    for index, region in enumerate(regions):
        scaled = (region[1:].astype(np.float32) * np.float32(scale)).astype(np.float64)
        x1, y1, x2, y2 = np.trunc(scaled + np.copysign(0.5, scaled)).astype(int)
        for i, rows in enumerate(bins(y1, y2, size[0])):
            for j, columns in enumerate(bins(x1, x2, size[1])):
                if (window := x[int(region[0]), rows, columns]).size:
                    out[index, i, j] = window.max((0, 1))
    return out
