"""Blob: a tensor with pycaffe's interface."""

import functools
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hybridnet.errors import ShapeError
from hybridnet.storage import Array
from hybridnet.tensor import Tensor, as_numbers


class Blob(Tensor):
    """A net's activation or weight. ``data`` and ``diff`` are live, writable views."""

    shape_changes: ClassVar[int] = 0  # Of all blobs: while it stands still, no shape needs a check.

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
        values = as_numbers(array)
        Blob.shape_changes += values.shape != self.shape
        super().set(values, force_gpu)

    def resize(self, shape: Iterable[int]) -> None:
        if (shape := tuple(shape)) != self.shape:
            Blob.shape_changes += 1
            super().resize(shape)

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
