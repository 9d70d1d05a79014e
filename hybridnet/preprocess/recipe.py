"""A recipe: how a photo becomes a net's input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import HybridnetError, ImageError
from hybridnet.formats import pillow
from hybridnet.formats.resize import resize_like_caffe, resize_like_pycaffe
from hybridnet.preprocess.bicubic import resized_crop

Size = tuple[int, int]  # Height, width.
Resize = int | Size | Literal["auto", "none"]  # One number is the shorter side.

INTERPOLATIONS = ("caffe", "pycaffe", "bicubic", "draft")
CHANNEL_ORDERS = ("bgr", "rgb", "gray")

IMAGENET_MEAN = (255 * np.array([0.485, 0.456, 0.406])).astype(np.float32).reshape(3, 1, 1)
IMAGENET_SCALE = (1 / (255 * np.array([0.229, 0.224, 0.225]))).astype(np.float32).reshape(3, 1, 1)
USUAL_MARGIN = 256 / 224
_DECODING_MARGIN = 3  # Any less, and the features of finely textured photos move a lot.
MAX_RESIZED_PIXELS = 1 << 26


@dataclass(frozen=True, eq=False)
class Recipe:
    """Resize, crop the centre, order the channels, then ``(pixels - mean) * scale`` on 0 to 255."""

    resize: Resize
    crop: Size
    interpolation: str
    channels: str
    mean: NDArray[np.float32]  # One value, one per channel, or a (C, H, W) image.
    scale: NDArray[np.float32]

    def __post_init__(self) -> None:
        _check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        _check_choice("channels", self.channels, CHANNEL_ORDERS)
        if not holds(self.resize, self.crop):
            raise HybridnetError(f"a crop of {self.crop} does not fit a resize to {self.resize}")
        for name, values in (("mean", self.mean), ("scale", self.scale)):
            if len(values) not in (1, self.shape[0]):
                raise HybridnetError(
                    f"the {name} has {len(values)} channels, but the input has {self.shape[0]}"
                )
            if not np.isfinite(values).all():
                raise HybridnetError(f"the {name} is not finite")
            if (size := image_size(values)) and not holds(size, self.crop):
                raise HybridnetError(f"the {name} image, {size}, is smaller than the crop")

    @property
    def shape(self) -> tuple[int, int, int]:
        return (1 if self.channels == "gray" else 3, *self.crop)

    @property
    def decoded_side(self) -> int | None:
        """The fewest pixels a side that a JPEG may be decoded at; None where all are needed."""
        if self.interpolation == "draft" and not isinstance(self.resize, str):
            return _DECODING_MARGIN * int(np.max(self.resize))
        return None

    def apply(self, image: pillow.Image.Image) -> NDArray[np.float32]:
        """Turn a decoded image into one (C, H, W) input."""
        mode = "L" if self.channels == "gray" else "RGB"
        size = self._resized_size((image.height, image.width))
        pixels = _resize(image if image.mode == mode else image.convert(mode), size, self)
        planes = pixels.transpose(2, 0, 1)[:: -1 if self.channels == "bgr" else 1]
        return (planes - self._fit(self.mean)) * self._fit(self.scale)

    def record(self) -> dict[str, Any]:
        """The recipe as JSON values, with a mean image as its shape and digest."""
        return {
            "resize": list(self.resize) if isinstance(self.resize, tuple) else self.resize,
            "crop": list(self.crop),
            "interpolation": self.interpolation,
            "channels": self.channels,
            "mean": _record_values(self.mean),
            "scale": _record_values(self.scale),
        }

    def record_of_values(self) -> dict[str, Any]:
        """The parts of `record` that decide how large the inputs get."""
        return {part: self.record()[part] for part in ("channels", "mean", "scale")}

    def _fit(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        size = image_size(values)
        return values[:, *_centre(size, self.crop)] if size else values

    def _resized_size(self, size: Size) -> Size:
        resize = self.resize
        if resize == "auto":
            # A photo that looks prepared for this crop is left alone, as Caffe would leave it.
            prepared = max(self.crop) <= min(size) <= 2 * max(self.crop)
            resize = size if prepared else round(max(self.crop) * USUAL_MARGIN)
        if isinstance(resize, int):
            resize = size[0] * resize // min(size), size[1] * resize // min(size)
            if resize[0] * resize[1] > MAX_RESIZED_PIXELS:
                raise ImageError(f"at {size[0]}x{size[1]} it is too narrow to be resized")
        if isinstance(resize, tuple):
            return resize
        if not holds(size, self.crop):
            raise ImageError(f"at {size[0]}x{size[1]} it is smaller than the crop; give a resize")
        return size


def holds(resize: Resize, crop: Size) -> bool:
    return isinstance(resize, str) or bool(np.all(np.greater_equal(resize, crop)))


def image_size(values: NDArray[np.float32]) -> Size | None:
    return None if values.shape[1:] == (1, 1) else (values.shape[1], values.shape[2])


def _resize(image: pillow.Image.Image, size: Size, recipe: Recipe) -> NDArray[np.float32]:
    """Return the centre crop, as (H, W, C), of the image resized to ``size``."""
    if recipe.interpolation in ("bicubic", "draft"):
        # PyTorch rounds an odd margin to the even offset, where Caffe rounds it down.
        top, left = (round((side - kept) / 2) for side, kept in zip(size, recipe.crop, strict=True))
        rows, columns = range(top, top + recipe.crop[0]), range(left, left + recipe.crop[1])
        pixels = resized_crop(image, size, rows, columns)
        return pixels[..., : recipe.shape[0]].astype(np.float32)
    resize = resize_like_caffe if recipe.interpolation == "caffe" else resize_like_pycaffe
    return resize(np.atleast_3d(np.asarray(image)), size)[_centre(size, recipe.crop)]


def _centre(size: Size, crop: Size) -> tuple[slice, slice]:
    top, left = (size[0] - crop[0]) // 2, (size[1] - crop[1]) // 2
    return slice(top, top + crop[0]), slice(left, left + crop[1])


def _record_values(values: NDArray[np.float32]) -> Any:
    if image_size(values):
        import hashlib  # It loads OpenSSL, which running a net has no use for.

        return {"shape": list(values.shape), "sha256": hashlib.sha256(values.tobytes()).hexdigest()}
    return [float(str(value)) for value in values.flat]  # str gives float32's shortest digits.


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise HybridnetError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
