"""Pixels as Caffe's data layers see them: (C, H, W), and blue first."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import ShapeError
from hybridnet.formats import pillow, schema
from hybridnet.formats.images import check_pixels, decode_like_caffe
from hybridnet.formats.resize import resize_like_caffe


def image_pixels(
    image: pillow.Image.Image, is_color: bool | None = None, size: tuple[int, int] | None = None
) -> NDArray[np.uint8]:
    """Return a decoded photo in colour, in grey or as it is, resized to (H, W) if that is given."""
    if is_color is not None:
        image = image.convert("RGB" if is_color else "L")
    pixels = np.atleast_3d(np.asarray(image))
    if size and size != pixels.shape[:2]:
        check_pixels(size, "the size to resize to")
        pixels = resize_like_caffe(pixels, size).astype(np.uint8)
    return pixels.transpose(2, 0, 1)[::-1]


def datum_pixels(datum: schema.Message, place: str, is_color: bool | None = None) -> NDArray[Any]:
    """Return a Datum's bytes or floats. Only an encoded photo follows ``is_color``."""
    if datum.encoded:
        return image_pixels(decode_like_caffe(io.BytesIO(datum.data), place), is_color)
    content, shape = datum.data, (datum.channels, datum.height, datum.width)
    check_pixels(shape[1:], place)
    values = np.frombuffer(content, np.uint8) if content else np.array(datum.float_data, np.float32)
    return shaped(values, shape, place)


def shaped(values: NDArray[Any], shape: Sequence[int], place: str) -> NDArray[Any]:
    """Give a message's values the shape that it claims for them."""
    if values.size != math.prod(shape) or min(shape, default=0) < 0:
        raise ShapeError(f"{place} has {values.size} values, which do not fit the shape {shape}.")
    return values.reshape(shape)


def pixels_datum(pixels: NDArray[Any], label: int | None = None) -> schema.Message:
    """Pack a (C, H, W) array: as bytes if it is uint8, and otherwise as floats."""
    channels, height, width = pixels.shape
    datum = schema.Datum(channels=channels, height=height, width=width, label=label)
    if pixels.dtype == np.uint8:
        datum.data = pixels.tobytes()
    else:
        datum.float_data.extend(np.asarray(pixels, np.float64).ravel().tolist())
    return datum
