"""The resizes that Caffe models were trained and published with.

The two bilinear ones differ enough to move features by a fifth, and Pillow has neither.
"""

import numpy as np
from numpy.typing import NDArray


def resize_like_caffe(pixels: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.float32]:
    """Resize (H, W, C) as Caffe's tools and data layers do through OpenCV: no smoothing."""
    resized = _bilinear(pixels, size, smooth=False)
    np.floor(resized + 0.5, out=resized)
    return resized


def resize_like_pycaffe(
    pixels: NDArray[np.uint8] | NDArray[np.float32], size: tuple[int, int]
) -> NDArray[np.float32]:
    """Resize (H, W, C) as ``caffe.Classifier`` does through scikit-image: blur, then sample."""
    return _bilinear(pixels, size, smooth=True)


def resize_cubic(pixels: NDArray[np.float64], size: tuple[int, int]) -> NDArray[np.float64]:
    """Resize (H, W, C) with Catmull-Rom splines, as pycaffe does for ``interp_order=3``."""
    for count in size:
        centres = _centres(len(pixels), count)
        taps = np.floor(centres).astype(np.intp) + np.arange(-1, 3)[:, None]
        x = np.abs(taps - centres)
        weights = np.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, (1 - x) * (2 - x) ** 2 / 2)
        pixels = np.einsum("tn,tnwc->wnc", weights, pixels[_mirror(taps, len(pixels))])
    return pixels


def _bilinear(
    pixels: NDArray[np.uint8] | NDArray[np.float32], size: tuple[int, int], smooth: bool
) -> NDArray[np.float32]:
    """Rows go first, unless they grow: a wide strip would be huge between the two steps."""
    first, second = (1, 0) if size[0] > len(pixels) and size[1] < pixels.shape[1] else (0, 1)
    return _resample(_resample(pixels, first, size[first], smooth), second, size[second], smooth)


def _resample(
    pixels: NDArray[np.uint8] | NDArray[np.float32], axis: int, count: int, smooth: bool
) -> NDArray[np.float32]:
    length = pixels.shape[axis]
    if count == length:
        return pixels.astype(np.float32, copy=False)
    step = length / count
    centres = _centres(length, count)
    if not smooth:
        centres = centres.clip(0, length - 1)  # OpenCV repeats the edge; scikit-image mirrors.
    left = np.floor(centres).astype(np.intp)
    right_share = centres - left
    blur = _gaussian((step - 1) / 2) if smooth and step > 1 else np.ones(1)
    weights = np.outer(np.append(blur, 0), 1 - right_share)
    weights += np.outer(np.append(0, blur), right_share)

    along_axis = (count, 1, 1) if axis == 0 else (count, 1)
    result = np.zeros((*pixels.shape[:axis], count, *pixels.shape[axis + 1 :]), np.float32)
    for offset, weight in enumerate(weights.astype(np.float32), start=-(len(blur) // 2)):
        result += pixels.take(_mirror(left + offset, length), axis) * weight.reshape(along_axis)
    return result


def _centres(length: int, count: int) -> NDArray[np.float64]:
    """Where each new pixel lies among the old ones."""
    return (np.arange(count, dtype=np.float64) + 0.5) * (length / count) - 0.5


def _gaussian(sigma: float) -> NDArray[np.float64]:
    radius = int(4 * sigma + 0.5)
    curve: NDArray[np.float64] = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return curve / float(curve.sum())


def _mirror(indices: NDArray[np.intp], length: int) -> NDArray[np.intp]:
    period = max(2 * (length - 1), 1)
    return np.minimum(indices % period, -indices % period)
