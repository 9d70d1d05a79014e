"""What Pillow leaves to do for a JPEG: finding its end, and colour as Caffe 1.0 reads it.

Most JPEGs hold colour at half size. Pillow's libjpeg-turbo enlarges it linearly, and the libjpeg 9
of conda's Caffe by evaluating each 8x8 block's cosines at 16x16 points. At sharp edges the two are
15% apart.
"""

from __future__ import annotations

import os
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from hybridnet.formats import pillow

_END_OF_IMAGE = b"\xff\xd9"
_TAIL = 8  # Bytes.
_BLOCK = 8
_HALVED_BOTH_WAYS = 2  # Pillow's number for 4:2:0.
# Each row takes Y, Cb, Cr and 1. Pillow's own conversion rounds down.
_TO_RGB = (
    *(1, 0, 1.402, -179.456),
    *(1, -0.344136, -0.714136, 135.458816),
    *(1, 1.772, 0, -226.816),
)


def refuse_unfinished(file: BinaryIO) -> None:
    """An interrupted copy can leave zeros for the rest of a file, and they decode as pixels.

    The file stands just past the headers, whose thumbnail has an end of its own.
    """
    start = file.tell()
    file.seek(-_TAIL, os.SEEK_END)
    if not any(file.read()):
        file.seek(start)
        if _END_OF_IMAGE not in file.read():
            raise OSError("image file is truncated, and filled up with zeros")


def has_halved_colour(image: pillow.Image.Image) -> bool:
    return (
        isinstance(image, pillow.JpegImagePlugin.JpegImageFile)
        and pillow.JpegImagePlugin.get_sampling(image) == _HALVED_BOTH_WAYS
        and image.info.get("adobe_transform") != 0  # Those hold RGB.
        and min(image.size) >= 2
    )


def decode_like_libjpeg9(image: pillow.Image.Image, half: pillow.Image.Image) -> pillow.Image.Image:
    """Decode to RGB a JPEG with halved colour, which has just been opened twice."""
    image.draft("YCbCr", None)
    planes = [image.getchannel("Y")]
    # At half size, its colour comes as it is stored.
    half.draft("YCbCr", (image.width // 2, image.height // 2))
    for name in ("Cb", "Cr"):
        plane = _doubled(_doubled(np.asarray(half.getchannel(name), np.float32).T).T)
        pixels = plane[: image.height, : image.width].round().clip(0, 255).astype(np.uint8)
        planes.append(pillow.Image.fromarray(pixels))
    result = pillow.Image.merge("RGB", planes).convert("RGB", _TO_RGB)
    result.info = image.info
    return result


def _cosines(points: int) -> NDArray[np.float64]:
    frequencies = np.arange(_BLOCK)
    waves = np.cos(np.outer(np.arange(points) + 0.5, frequencies) * np.pi / points)
    return np.asarray(waves * np.sqrt(np.where(frequencies, 2, 1) / _BLOCK))


_DOUBLING = (_cosines(2 * _BLOCK) @ _cosines(_BLOCK).T).astype(np.float32)


def _doubled(plane: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return twice the rows. Encoders fill the last block by repeating the last row."""
    whole = np.pad(plane, ((0, -len(plane) % _BLOCK), (0, 0)), "edge")
    width = plane.shape[1]
    return (_DOUBLING @ whole.reshape(-1, _BLOCK, width)).reshape(-1, width)
