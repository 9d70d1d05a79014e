"""``transform_param``: crop, subtract the mean, scale and mirror."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import ModelError, ShapeError
from hybridnet.forks import Cached
from hybridnet.formats import schema
from hybridnet.formats.image_list import locate
from hybridnet.formats.mean import read_mean
from hybridnet.host_memory import Array

_DRAWS = 3  # For each image: the crop's row and column, and the mirror.


class Transform:
    """Turns a layer's (C, H, W) images into a batch."""

    def __init__(self, spec: schema.Message, model_path: Path | None) -> None:
        param = spec.transform_param
        self._crop, self._mirror, self._scale = param.crop_size, param.mirror, param.scale
        self._is_training = spec.phase == schema.TRAIN
        if param.mean_file and param.mean_value:
            raise ModelError("give either mean_file or mean_value, not both.")
        self._mean_values = list(param.mean_value) or [0]
        self._mean_file = param.mean_file and locate(param.mean_file, model_path).absolute()

    @Cached
    def _mean(self) -> Array:
        """Read late, since a net is often run without the files that it was trained on."""
        if self._mean_file:
            return read_mean(self._mean_file)
        return np.array(self._mean_values, np.float32).reshape(-1, 1, 1)

    def __call__(
        self,
        images: Sequence[tuple[str, NDArray[Any]]],
        random: np.random.Generator,
        first: int = 0,
    ) -> Array:
        """Each image comes after its name, which an error will give.

        The draws of ``first`` images are passed over, so that none depends on the batch size.
        """
        first_name, first_pixels = images[0]
        batch = np.empty((len(images), *self._result_shape(first_name, first_pixels)), np.float32)
        cast(np.random.PCG64, random.bit_generator).advance(_DRAWS * first)
        draws, mean = random.random((len(images), _DRAWS)).tolist(), self._mean
        for result, (name, pixels), (down, right, flip) in zip(batch, images, draws, strict=True):
            if self._result_shape(name, pixels) != result.shape:
                raise ShapeError(
                    f"{name} is {pixels.shape}, but {first_name} in the same batch is "
                    f"{first_pixels.shape}. Resize the images, and force colour or grey."
                )
            rows, columns = self._span(pixels.shape[1], down), self._span(pixels.shape[2], right)
            cropped = mean if mean.shape[1:] == (1, 1) else mean[:, rows, columns]
            target = result[..., ::-1] if self._mirror and flip < 0.5 else result
            np.subtract(pixels[:, rows, columns], cropped, out=target)
        if self._scale != 1:
            batch *= self._scale
        return batch

    def _span(self, length: int, draw: float) -> slice:
        if not self._crop:
            return slice(None)
        spare = length - self._crop
        start = int(draw * (spare + 1)) if self._is_training else spare // 2
        return slice(start, start + self._crop)

    def _result_shape(self, name: str, pixels: NDArray[Any]) -> tuple[int, ...]:
        shape = pixels.shape
        if len(shape) != 3 or not pixels.size:
            raise ShapeError(f"{name} has the shape {shape}, which is not an image's (C, H, W).")
        if (mean := self._mean.shape) not in (shape, (shape[0], 1, 1), (1, 1, 1)):
            raise ShapeError(f"{name} is {shape}, which a mean of {mean} does not fit.")
        if self._crop > min(shape[1:]):
            raise ShapeError(f"{name} is {shape}, too small for a crop_size of {self._crop}.")
        return (shape[0], self._crop, self._crop) if self._crop else shape
