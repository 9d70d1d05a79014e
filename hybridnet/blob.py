"""Blob: a tensor with pycaffe's interface."""

import copy
import functools
import operator
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hybridnet.errors import ShapeError
from hybridnet.host_memory import Array
from hybridnet.tensor import Tensor


class Blob(Tensor):
    """A net's activation or weight. ``data`` and ``diff`` are live, writable views."""

    shape_changes: ClassVar[int] = 0  # Of all blobs: while it stands still, no shape needs a check.
    _allowed_types = (np.float32,)

    _gradient: Tensor | None = None
    loss_weight = 0.0
    diff_warning = ""  # Why the diff holds no gradient, if a script may well expect one.

    @property
    def gradient(self) -> Tensor:
        """The diff, as a tensor."""
        if self._gradient is None:
            self._gradient = Tensor.zeros((0,))
            self._gradient.storage.device = self.device
        if self._gradient.shape != self.shape:
            storage = self._gradient.storage
            has_grown = self.size > storage.host.size
            self._gradient.resize(self.shape)
            if has_grown and self.loss_weight:
                self.weigh(self.loss_weight)
        return self._gradient

    def weigh(self, loss_weight: float) -> None:
        """A loss weight is its blob's diff, from now on and whenever that has to grow."""
        self.loss_weight = loss_weight
        self.gradient.storage.pending = functools.partial(np.full, self.size, loss_weight, "f")

    @property
    def data(self) -> Array:
        return self.__array__()

    @data.setter
    def data(self, values: ArrayLike) -> None:
        _assign(self.data, values)

    @property
    def diff(self) -> Array:
        self.warn_of_missing_gradient()
        return self.gradient.__array__()

    @diff.setter
    def diff(self, values: ArrayLike) -> None:
        _assign(self.gradient.__array__(), values)

    def warn_of_missing_gradient(self) -> None:
        if self.diff_warning and not self.gradient.read().any():
            warnings.warn(self.diff_warning, stacklevel=3)

    def reshape(self, *sizes: int) -> None:
        """Change the shape, given as separate sizes or as one sequence."""
        self.resize(np.ravel(sizes[0]) if len(sizes) == 1 and np.ndim(sizes[0]) else sizes)

    def set(self, array: ArrayLike, force_gpu: bool = False) -> None:
        before = self.shape
        super().set(array, force_gpu)
        Blob.shape_changes += self.shape != before

    def overwrite(self, values: Array | Tensor) -> None:
        """Take a copy of the values, and their shape."""
        if self.storage.is_borrowed:  # Never write to an array that came from `set`.
            self.storage.replace(self.storage.host.size)
        self.resize(values.shape)
        self.assign(values)

    def resize(self, shape: Iterable[int]) -> None:
        if (shape := tuple(shape)) != self.shape:
            Blob.shape_changes += 1
            super().resize(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        gradient = {"_gradient": copy.copy(self._gradient)}
        return (*super().__reduce__(), gradient)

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


def _assign(view: Array, values: ArrayLike) -> None:
    try:
        view[...] = values
    except ValueError as error:
        raise ShapeError(f"Cannot assign to a blob of shape {view.shape}: {error}.") from None


class BlobList(list[Blob]):
    """A layer's weights. Plans hold on to the blobs, so assigning to an item copies into it."""

    def __setitem__(self, index: Any, other: Any) -> None:
        self[operator.index(index)].set(other.get() if isinstance(other, Tensor) else other)

    def add_blob(self, *sizes: int) -> None:
        """For a Python layer's ``setup``."""
        self.append(Blob.zeros(()))
        self[-1].reshape(*sizes)
