"""What Pillow leaves to do for a JPEG: large sizes, its end, and colour as Caffe 1.0 reads it.

Most JPEGs hold colour at half size. Pillow's libjpeg-turbo enlarges it linearly, and the libjpeg 9
of conda's Caffe by evaluating each 8x8 block's cosines at 16x16 points. At sharp edges the two are
15% apart.
"""

from __future__ import annotations

import os
import struct
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from hybridnet.forks import own_lock
from hybridnet.formats import pillow

_FRAME_MARKERS = set(range(0xFFC0, 0xFFD0)) - {0xFFC4, 0xFFC8, 0xFFCC}
_SEGMENT = struct.Struct(">HHxHH")  # A marker and a length; in a frame, its height and width.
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


def declared_size(file: BinaryIO) -> tuple[int, int]:
    """Return the height and width, or zeros if the headers are out of the ordinary."""
    file.seek(start := 2)
    while len(head := file.read(_SEGMENT.size)) == _SEGMENT.size and head[0] == 0xFF:
        marker, length, height, width = _SEGMENT.unpack(head)
        if marker in _FRAME_MARKERS:
            return height, width
        file.seek(start := start + 2 + length)
    return 0, 0


class _Opener:
    """Since 13.1, Pillow reads no header past its limit for the whole process.

    That limit guards the program's other threads too, so it is raised only for such a header.
    """

    _lock = own_lock()

    def __call__(self, file: BinaryIO, pixels: int) -> pillow.Image.Image:
        file.seek(0)
        with self._lock:
            if (limit := pillow.Image.MAX_IMAGE_PIXELS) is not None and limit < pixels:
                pillow.Image.MAX_IMAGE_PIXELS = pixels
                try:
                    return pillow.JpegImagePlugin.JpegImageFile(file)
                finally:
                    pillow.Image.MAX_IMAGE_PIXELS = limit
        return pillow.JpegImagePlugin.JpegImageFile(file)


open_with_room = _Opener()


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
