"""Pillow's bicubic resizing, bit for bit, in vectors and only for the pixels that a crop keeps.

It goes across and then down, as Pillow did when the hub's models were trained. From version 13,
Pillow takes very tall images in the other order, which rounds differently.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybridnet.device import CPU, backend_module
from hybridnet.formats import pillow

_UNIT = 1 << 22  # Of the weights, which are in fixed point.
_BAND_PIXELS = 1 << 17  # Copied out of Pillow at a time, so that they stay in cache.


class _Taps(NamedTuple):
    used: range  # Of the source's lines.
    starts: NDArray[np.intp]  # Within those, for each new line.
    weights: NDArray[np.int32]


def resized_crop(
    image: pillow.Image.Image, size: tuple[int, int], rows: range, columns: range
) -> NDArray[np.uint8]:
    """Return those rows and columns, as (H, W, 3), of the image resized to (height, width)."""
    image = image if image.mode == "RGB" else image.convert("RGB")
    down, across = _taps(image.height, size[0], rows), _taps(image.width, size[1], columns)
    lanes = backend_module(CPU).core().lanes
    height = max(_BAND_PIXELS // len(across.used) // lanes, 1) * lanes
    bands = []
    for top in down.used[::height]:
        box = across.used.start, top, across.used.stop, min(top + height, down.used.stop)
        band = np.frombuffer(image.crop(box).tobytes("raw", "RGBX"), np.float32)
        bands.append(_resampled(band.reshape(-1, len(across.used)).T, across))
    pixels = _resampled(np.concatenate(bands, 1).T, down)
    return pixels.view(np.uint8).reshape(*pixels.shape, 4)[..., :3]


def _resampled(lines: NDArray[np.float32], taps: _Taps) -> NDArray[np.float32]:
    out = np.empty((len(taps.starts), lines.shape[1]), np.float32)
    backend_module(CPU).core().resample_pixels(out, lines, taps.starts, taps.weights)
    return out


@functools.lru_cache(64)
def _taps(length: int, new_length: int, kept: range) -> _Taps:
    scale = length / new_length
    widening = max(scale, 1)  # Shrinking smooths.
    centres = (np.array(kept)[:, None] + 0.5) * scale
    first, end = (
        np.clip((centres + side * 2 * widening + 0.5).astype(np.intp), 0, length)
        for side in (-1, 1)
    )
    count = int((end - first).max())
    starts = np.minimum(first, end.max() - count)  # Every window is as long, and lies within.
    lines = starts + np.arange(count)
    weights = _cubic((lines - centres + 0.5) * (1 / widening)) * ((first <= lines) & (lines < end))
    weights /= np.cumsum(weights, 1)[:, -1:]
    whole = np.trunc(weights * _UNIT + np.copysign(0.5, weights)).astype(np.int32)
    return _Taps(range(starts.min(), end.max()), (starts - starts.min()).ravel(), whole)


def _cubic(distance: NDArray[np.float64]) -> NDArray[np.float64]:
    """Keys's kernel, with a = -0.5."""
    x = np.abs(distance)
    near, far = (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5
    return np.where(x < 1, near, np.where(x < 2, far, 0))
