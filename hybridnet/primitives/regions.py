"""Pooling regions of interest, rows of (image, x1, y1, x2, y2), into grids of bins.

A bin gives its maximum, as in Fast R-CNN. If ``position_sensitive``, as in R-FCN, it gives the mean
of channels of its own: those of the images are (bin row, bin column, output channel).
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.primitives.convolution import Pair
from hybridnet.primitives.declaring import EXACT_UP_TO, op, require
from hybridnet.primitives.pooling import Area, check_numbered, first_maximum, pixel_numbers
from hybridnet.tensor import Shape


def _binned(
    x: Shape, regions: Shape, *, size: Pair, scale: float, position_sensitive: bool
) -> Shape:
    require(len(x) == 4 and min(size) > 0, f"cannot pool {x} into {size} bins.")
    require(abs(scale) <= EXACT_UP_TO, f"its spatial_scale, {scale:g}, is past 2**24.")
    require(regions[1:] == (5,), f"regions are rows of 5 values, not {regions}.")
    return (regions[0], *size, x[3] // math.prod(size) if position_sensitive else x[3])


def _refusal(value: Value, image: float) -> str:
    return f"a region of image {image:g} is outside the batch, or has no finite corners."


def _rounded(x: np.float32) -> np.float32:
    return np.float32(math.trunc(float(x) + math.copysign(0.5, x)))


def _spans(corners: Array, count: int, scale: np.float32, position_sensitive: bool) -> list[slice]:
    """In float32, as in Caffe: it decides on which side of an edge a pixel falls."""
    places = np.arange(count + 1, dtype=np.float32)
    if position_sensitive:
        first, last = _rounded(corners[0]) * scale, (_rounded(corners[1]) + 1) * scale
        step = max(last - first, np.float32(0.1)) / np.float32(count)
        offset, edges = 0, (places * np.float64(step) + first).astype("f")  # Rounded just once.
    else:
        first, last = map(_rounded, corners * scale)
        offset, edges = int(first), places * (max(last - first + 1, np.float32(1)) / count)
    starts, stops = (
        np.maximum(x.astype(int) + offset, 0) for x in (np.floor(edges), np.ceil(edges))
    )
    return list(map(slice, starts[:-1], stops[1:]))


def _bins(
    x: Shape, regions: Array, size: Pair, scale: float, position_sensitive: bool
) -> Iterator[tuple[Shape, int, Area, slice]]:
    """Yield the place of each bin that is not empty, and its image, pixels and channels."""
    channels = x[3] // math.prod(size)
    for index, region in enumerate(regions.astype(np.float32)):
        rows = _spans(region[2::2], size[0], np.float32(scale), position_sensitive)
        columns = _spans(region[1::2], size[1], np.float32(scale), position_sensitive)
        for number, (i, j) in enumerate(np.ndindex(size)):
            own = slice(number * channels, (number + 1) * channels)
            if pixel_numbers(x)[rows[i], columns[j]].size:
                area = rows[i], columns[j]
                yield (
                    (index, i, j),
                    int(region[0]),
                    area,
                    own if position_sensitive else slice(None),
                )


@op(_binned, refusal=_refusal)
def roi_pool(x: Array, regions: Array, **grid: Any) -> Array:
    """An empty bin gives 0."""
    out = np.zeros(_binned(x.shape, regions.shape, **grid), x.dtype)
    for place, image, area, channels in _bins(x.shape, regions, **grid):
        pixels = x[image, *area, channels]
        out[place] = pixels.mean((0, 1)) if grid["position_sensitive"] else pixels.max((0, 1))
    return out


def _unbinned(dy: Shape, regions: Shape, x: Shape | None, *, shape: Shape, **grid: Any) -> Shape:
    fits = dy == _binned(shape, regions, **grid) and x in (None, shape)
    require(fits, f"{dy} is not the result of pooling {shape}.")
    check_numbered(shape)
    return shape


@op(_unbinned, refusal=_refusal)
def roi_pool_gradient(
    dy: Array, regions: Array, x: Array | None, *, shape: Shape, **grid: Any
) -> Array:
    """Only maxima need ``x``."""
    dx = np.zeros(shape, dy.dtype)
    for place, image, area, channels in _bins(shape, regions, **grid):
        numbers = pixel_numbers(shape)[area][..., None]
        share = 1 / numbers.size if x is None else numbers == first_maximum(x[image, None], area)
        dx[image, *area, channels] += dy[place] * share
    return dx
