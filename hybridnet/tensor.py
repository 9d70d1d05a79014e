"""Tensor: a shape, a residency flag and a storage."""

import math
import operator
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hybridnet.device import CPU, check_device
from hybridnet.errors import ShapeError
from hybridnet.storage import MOST_ELEMENTS, Array, Storage, Version

Shape = tuple[int, ...]

_MOST_AXES = 32


def check_shape(sizes: Iterable[Any]) -> Shape:
    """Return the sizes as a tuple of ints, if a tensor can have them."""
    sizes = tuple(sizes)
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        raise ShapeError(f"A shape is made of whole numbers, not {sizes}.") from None
    if min(shape, default=0) < 0:
        raise ShapeError(f"The shape {shape} has a negative size.")
    if len(shape) > _MOST_AXES or math.prod(filter(None, shape)) > MOST_ELEMENTS:
        raise ShapeError(f"The shape {shape} is past the limit of 32 axes and 2**40 values.")
    return shape


def as_numbers(values: ArrayLike, dtype: DTypeLike = np.float32) -> Array:
    """Return ``values`` as a C-contiguous array of that type, without a copy if they are one."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ShapeError(f"Expected an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ShapeError(f"Expected an array of real numbers, not of {array.dtype}.")
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


class Tensor:
    """An array of float32 or int32 that ops can run on.

    ``Tensor(a)`` shares the memory of a writable C-contiguous array of either type, and converts
    anything else to float32.
    """

    def __init__(self, array: ArrayLike = ()) -> None:
        self.storage = Storage()
        self.device = CPU  # The residency flag: where ops on this tensor run.
        self.shape: Shape = (0,)
        self.set(array)

    @classmethod
    def zeros(cls, shape: Iterable[int]) -> Self:
        """Return a float32 tensor whose memory is allocated when it is first used."""
        tensor = cls.__new__(cls)
        tensor.storage, tensor.device, tensor.shape = Storage(), CPU, (0,)
        tensor.resize(shape)
        return tensor

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def resize(self, shape: Iterable[int]) -> None:
        """Change the shape. The values stay, in memory order, unless they need more room."""
        self.shape = check_shape(shape)
        self._storage().touch()

    def read(self) -> Array:
        """Return the values, for the engine to read at once. Scripts use ``np.asarray``."""
        return self._shaped(self._storage().read())

    def write(self, *, overwrite: bool = True) -> Array:
        """Return the memory, for the engine to write at once; all of it if ``overwrite``."""
        return self._shaped(self._storage().write(overwrite=overwrite))

    def version(self) -> Version:
        return self.storage.version(self.size)

    def get(self) -> Array:
        """Return a copy of the values."""
        self.storage.was_read = True
        return self.read().copy()

    def set(self, array: ArrayLike, force_gpu: bool = False) -> None:
        """Take the array's shape and values, sharing its memory where the constructor would."""
        if force_gpu:
            check_device("cuda:0")
        is_integer = getattr(array, "dtype", None) == np.int32
        values = as_numbers(array, np.int32 if is_integer else np.float32)
        self.shape = check_shape(values.shape)
        self.storage.borrow(values if values.flags.writeable else values.copy())

    def move_to_cpu(self, discard: bool = False) -> None:
        self.device = CPU

    def move_to_gpu(self, device: int = 0, discard: bool = False) -> None:
        self.device = check_device(f"cuda:{device}")

    def _shaped(self, memory: Array) -> Array:
        return memory[: self.size].reshape(self.shape)

    def _storage(self) -> Storage:
        """Return the storage, with room for this tensor even if an alias has shrunk it."""
        return self.storage.with_room_for(self.size)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self._shaped(self._storage().view()), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.__array__().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.__array__().__dlpack_device__()

    def __repr__(self) -> str:
        first = self._storage().read()[: min(self.size, 6)]
        values = ", ".join([f"{value:g}" for value in first] + ["..."] * (self.size > first.size))
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device!r}, [{values}])"
