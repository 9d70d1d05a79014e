"""Reading a mean image."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import ModelError
from hybridnet.formats.caffemodel import read_blob
from hybridnet.formats.lookalikes import refuse_failed_download


def read_mean(path: Path) -> NDArray[np.float32]:
    """Read a mean image, from .binaryproto or .npy, as (C, H, W)."""
    mean = _read_npy(path) if path.suffix == ".npy" else read_blob(path)
    if not np.isfinite(mean).all():
        raise ModelError(f"{path}: the mean holds NaN or infinity")
    if mean.ndim == 1:
        mean = mean[:, None, None]
    if mean.ndim < 2 or mean.size == 0 or any(side != 1 for side in mean.shape[:-3]):
        raise ModelError(f"{path}: a mean image has the shape (C, H, W), not {mean.shape}")
    return mean.reshape(-1, *mean.shape[-2:])


def _read_npy(path: Path) -> NDArray[np.float32]:
    refuse_failed_download(path)
    try:
        # Mapped, so that a header cannot claim more memory than the file has.
        return np.array(np.load(path, mmap_mode="r"), np.float32)
    except (ValueError, TypeError, EOFError) as error:
        raise ModelError(f"{path}: not a NumPy array of numbers, or cut short") from error
