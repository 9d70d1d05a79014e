"""Images as pycaffe holds them: (H, W, C) float32, RGB, from 0 to 1."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hybridnet.errors import ImageError, ShapeError
from hybridnet.formats.images import check_pixels, decode_fractions
from hybridnet.formats.names import quote
from hybridnet.formats.resize import resize_cubic, resize_like_pycaffe
from hybridnet.host_memory import Array

_LUMINANCE = (0.2125, 0.7154, 0.0721)  # scikit-image's, not OpenCV's or Pillow's.
_DOWNLOAD_TIMEOUT = 60  # Seconds.


class UnreadableImageError(ImageError, OSError):
    """Scripts skip a bad photo with ``except IOError``."""


def load_image(filename: str | os.PathLike[str] | BinaryIO, color: bool = True) -> Array:
    """Read a path, URL or open file as three channels, or as one without ``color``.

    Like pycaffe, and unlike the rest of hybridnet, it does not turn a photo by its EXIF tag.
    """
    if isinstance(filename, str | os.PathLike):
        name = os.fspath(filename)
        file: BinaryIO = io.BytesIO(_read(name))
    else:
        name, file = str(getattr(filename, "name", "the image")), filename
    try:
        pixels = decode_fractions(file, quote(name))
    except ImageError as error:
        raise UnreadableImageError(str(error)) from error
    if pixels.ndim == 3 and not color:
        pixels = pixels @ _LUMINANCE
    if pixels.ndim == 2:
        pixels = np.stack([pixels] * (3 if color else 1), axis=2)
    return pixels.astype(np.float32)


def resize_image(im: ArrayLike, new_dims: ArrayLike, interp_order: int = 1) -> Array:
    """Resize (H, W, C) or (H, W) to a height and width: order 0 is nearest, 1 linear, 3 cubic."""
    image, size = np.asarray(im), as_size(new_dims)
    if image.ndim not in (2, 3) or not image.size:
        raise ShapeError(f"An image has the shape (H, W, C) or (H, W), not {image.shape}.")
    check_pixels(image.shape, "The image")
    check_pixels(size, "The size to resize to")
    if interp_order not in range(6):
        raise ImageError(f"interp_order is a whole number from 0 to 5, not {interp_order!r}.")
    if image.ndim == 2:
        return resize_image(image[..., None], size, interp_order)[..., 0]
    if image.shape[2] not in (1, 3):
        return _zoom(image, size, interp_order, grid_mode=False)
    if interp_order == 1:
        return resize_like_pycaffe(image.astype(np.float32), size)
    return _resize_smoothed(image.astype(np.float64), size, interp_order)


def oversample(images: Sequence[ArrayLike] | NDArray[Any], crop_dims: ArrayLike) -> Array:
    """Return ten crops of each image: its corners and its centre, then those five mirrored."""
    height, width = size = as_size(crop_dims)
    crops: list[NDArray[Any]] = []
    for image in map(np.asarray, images):
        centre = centre_crop(image, size)
        rows, columns = (np.s_[:height], np.s_[-height:]), (np.s_[:width], np.s_[-width:])
        five = [*(image[y, x] for y in rows for x in columns), centre]
        crops += [*five, *(crop[:, ::-1] for crop in five)]
    return np.array(crops, np.float32)


def centre_crop(image: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    if image.ndim != 3 or image.shape[0] < size[0] or image.shape[1] < size[1]:
        raise ShapeError(f"A crop of {size} does not fit an (H, W, C) image of {image.shape}.")
    top, left = (image.shape[0] - size[0]) // 2, (image.shape[1] - size[1]) // 2
    return image[top : top + size[0], left : left + size[1]]


def as_size(dims: ArrayLike) -> tuple[int, int]:
    """Check a height and a width. Scripts often pass a whole shape, or floats from a division."""
    sides = np.ravel(dims)[:2]
    if len(sides) != 2 or sides.dtype.kind not in "iuf" or not all(1 <= x < 2**31 for x in sides):
        raise ShapeError(f"A size is a positive height and width, not {dims!r}.")
    return round(sides[0]), round(sides[1])


def _read(name: str) -> bytes:
    if not name.startswith(("http://", "https://")):
        return Path(name).read_bytes()
    from urllib.request import urlopen

    with urlopen(name, timeout=_DOWNLOAD_TIMEOUT) as response:
        return bytes(response.read())


def _resize_smoothed(image: NDArray[np.float64], size: tuple[int, int], order: int) -> Array:
    """As scikit-image does: blur against aliasing, sample, and cut off any overshoot."""
    from scipy import ndimage

    sigmas = np.maximum(np.divide(image.shape[:2], size) - 1, 0) / 2
    smooth = ndimage.gaussian_filter(image, (*sigmas, 0), mode="mirror")
    resized = resize_cubic(smooth, size) if order == 3 else _zoom(smooth, size, order, True)
    clipped: Array = resized.clip(smooth.min(), smooth.max()).astype(np.float32)
    return clipped


def _zoom(image: NDArray[Any], size: tuple[int, int], order: int, grid_mode: bool) -> Array:
    """Sample a spline. ``grid_mode`` aligns the images' edges, and not their corner pixels."""
    from scipy import ndimage

    factors = (*np.divide(size, image.shape[:2]), 1)
    zoomed = ndimage.zoom(image, factors, order=order, mode="mirror", grid_mode=grid_mode)
    return np.asarray(zoomed, np.float32)
