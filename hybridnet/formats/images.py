"""Decoding photos as people have them into upright 8-bit RGB or grey pixels."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from hybridnet.errors import ImageError
from hybridnet.formats import jpeg, lookalikes, pillow
from hybridnet.formats.names import quote
from hybridnet.limits import IMAGE_PIXELS

# Pillow knows many more, and some of those start other programs to decode a file.
_OTHER_FORMATS = ("BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")


def read_image(path: str | os.PathLike[str], needed_side: int | None = None) -> pillow.Image.Image:
    """Decode the photo at ``path``; see `decode_image`."""
    with open(path, "rb") as file:  # noqa: PTH123 - Path interns each name, which adds up.
        return decode_image(file, quote(os.fspath(path)), needed_side)


def decode_image(file: BinaryIO, name: str, needed_side: int | None = None) -> pillow.Image.Image:
    """Decode a whole photo to mode ``RGB`` or ``L``, turned as its EXIF tag says.

    With ``needed_side``, a JPEG may come out at 1/2, 1/4 or 1/8 of its size, which is several
    times as fast, so long as both sides keep that many pixels.
    """
    with _opened(file, name) as image:
        if needed_side:
            image.draft(None, _reduced_size(*image.size, needed_side))
        image.load()
        pillow.ImageOps.exif_transpose(image, in_place=True)
        return _to_eight_bits(image)


def decode_like_caffe(file: BinaryIO, name: str) -> pillow.Image.Image:
    """As `decode_image`, with a JPEG's colours as Caffe's data layers get them."""
    with _opened(file, name) as image:
        if jpeg.has_halved_colour(image):
            return pillow.ImageOps.exif_transpose(
                jpeg.decode_like_libjpeg9(image, _open(file, name))
            )
    return decode_image(file, name)


def decode_fractions(file: BinaryIO, name: str) -> NDArray[np.float64]:
    """Decode to (H, W, 3) or (H, W) values from 0 to 1, at full depth and without turning."""
    with _opened(file, name) as image:
        if image.mode == "F":
            return np.asarray(image, np.float64)
        if image.mode.startswith("I"):
            return _sixteen_bits(image) / 0xFFFF
        return np.asarray(_to_eight_bits(image), np.float64) / 0xFF


def image_from_array(
    pixels: NDArray[np.generic], name: str, bgr: bool = False
) -> pillow.Image.Image:
    """Wrap ``(H, W, 3)`` or ``(H, W)`` uint8 pixels."""
    is_image = pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,)) and pixels.size > 0
    if pixels.dtype != np.uint8 or not is_image:
        raise ImageError(
            f"{name}: an image array must be uint8 of shape (H, W, 3) or (H, W), "
            f"not {pixels.dtype} of shape {pixels.shape}"
        )
    check_pixels(pixels.shape, name)
    return pillow.Image.fromarray(pixels[..., ::-1] if bgr and pixels.ndim == 3 else pixels)


def check_pixels(shape: Sequence[int], name: str) -> None:
    """Refuse an image, or a size to resize to, whose height and width are past the limit."""
    if len(shape) >= 2 and shape[0] * shape[1] > IMAGE_PIXELS:
        raise ImageError(
            f"{name}: {shape[0]}x{shape[1]} is over the limit of {IMAGE_PIXELS:,} pixels"
        )


@contextmanager
def _opened(file: BinaryIO, name: str) -> Iterator[pillow.Image.Image]:
    """Pillow decodes late, so this also rewords whatever goes wrong within the block."""
    file = file if file.seekable() else io.BytesIO(file.read())
    try:
        image = _open(file, name)
        check_pixels((image.height, image.width), name)
        yield image
    except UnidentifiedImageError:
        file.seek(0)
        cause = lookalikes.failed_download(file.read(lookalikes.HEAD_SIZE))
        raise ImageError(
            f"{name}: {cause or 'not an image in a known format (JPEG, PNG, TIFF, ...)'}"
        ) from None
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        raise ImageError(f"{name}: cannot be decoded: {error}") from error


def _open(file: BinaryIO, name: str) -> pillow.Image.Image:
    """`Image.open` has a limit of its own, for the whole process, which phones' photos exceed."""
    file.seek(0)
    signature = file.read(3)
    file.seek(0)
    if signature == b"\xff\xd8\xff":
        check_pixels(size := jpeg.declared_size(file), name)
        image = jpeg.open_with_room(file, math.prod(size))
        jpeg.refuse_unfinished(file)
        return image
    if signature == b"\x89PN":
        return pillow.PngImagePlugin.PngImageFile(file)
    return pillow.Image.open(file, formats=_OTHER_FORMATS)


def _sixteen_bits(image: pillow.Image.Image) -> NDArray[np.uint16]:
    pixels = np.asarray(image)
    if pixels.min() < 0 or pixels.max() > 0xFFFF:
        raise ValueError("its pixels do not fit in 16 unsigned bits")
    return pixels.astype(np.uint16)


def _reduced_size(width: int, height: int, needed_side: int) -> tuple[int, int]:
    for factor in (8, 4, 2):
        # A remainder would add a partly empty pixel, and so shift every later resize.
        if width % factor == height % factor == 0 and min(width, height) >= factor * needed_side:
            return width // factor, height // factor
    return width, height


def _to_eight_bits(image: pillow.Image.Image) -> pillow.Image.Image:
    if image.mode in ("RGB", "L"):
        return image
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips at 255, which turns 16-bit grey white.
        return pillow.Image.fromarray((_sixteen_bits(image) >> 8).astype(np.uint8))
    # Transparency is dropped, not blended, as in Caffe, OpenCV and the hub models' training.
    image.info.pop("transparency", None)
    return image.convert("RGB")
