"""Blob: a tensor with pycaffe's interface."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from hybridnet.errors import ShapeError
from hybridnet.storage import Array
from hybridnet.tensor import Tensor, as_numbers


class Blob(Tensor):
    """A net's activation or weight. ``data`` and ``diff`` are live, writable views."""

    @functools.cached_property
    def gradient(self) -> Tensor:
        return Tensor.zeros(self.shape)

    @property
    def data(self) -> Array:
        return self.__array__()

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self.data[...] = values

    @property
    def diff(self) -> Array:
        self.gradient.resize(self.shape)
        return self.gradient.__array__()

    @diff.setter
    def diff(self, values: ArrayLike) -> None:
        self.diff[...] = values

    def reshape(self, *sizes: int) -> None:
        """Change the shape, given as separate sizes or as one sequence."""
        self.resize(np.ravel(sizes[0]) if len(sizes) == 1 and np.ndim(sizes[0]) else sizes)

    def set(self, array: ArrayLike, force_gpu: bool = False) -> None:
        super().set(as_numbers(array), force_gpu)

    @property
    def count(self) -> int:
        return self.size

    @property
    def num(self) -> int:
        return self._image_size(0)

    @property
    def channels(self) -> int:
        return self._image_size(1)

    @property
    def height(self) -> int:
        return self._image_size(2)

    @property
    def width(self) -> int:
        return self._image_size(3)

    def _image_size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise ShapeError(f"A blob of shape {self.shape} is not an image. Use its shape.")
        return (*self.shape, 1, 1, 1, 1)[axis]
