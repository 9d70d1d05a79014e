"""Tensor: a shape and a storage."""

import math
import operator
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hybridnet.device import CPU, backend_module, check_device
from hybridnet.errors import ShapeError
from hybridnet.host_memory import Array, HostMemory
from hybridnet.limits import AXES, DECLARED_VALUES
from hybridnet.storage import Storage

Shape = tuple[int, ...]

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


def whole_numbers(sizes: Iterable[Any]) -> Shape:
    sizes = tuple(sizes)
    try:
        return tuple(map(operator.index, sizes))
    except TypeError:
        raise ShapeError(f"A shape is made of whole numbers, not {sizes}.") from None


def check_shape(sizes: Iterable[Any]) -> Shape:
    """Return the sizes as a tuple of ints, if a tensor can have them."""
    shape = whole_numbers(sizes)
    if shape and min(shape) < 0:
        raise ShapeError(f"The shape {shape} has a negative size.")
    if len(shape) > AXES or (math.prod(shape) or math.prod(filter(None, shape))) > DECLARED_VALUES:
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

    ``Tensor(a)`` shares the memory of a writable C-contiguous array of either type, on the host
    or on a GPU, and converts any other host array to float32.
    """

    __slots__ = ("__dict__", "__weakref__", "shape", "storage")  # Quicker for shortcuts to read.
    _allowed_types: ClassVar[tuple[type, ...]] = (np.float32, np.int32)

    def __init__(self, array: ArrayLike = ()) -> None:
        self.storage = Storage()
        self.shape: Shape = (0,)
        self.set(array)

    @classmethod
    def zeros(cls, shape: Iterable[int]) -> Self:
        """Return a float32 tensor whose memory is allocated when it is first used."""
        tensor = cls.__new__(cls)
        tensor.shape = check_shape(shape)
        tensor.storage = Storage(tensor.size)
        return tensor

    @classmethod
    def owning(cls, values: Array, device: str) -> Self:
        """Wrap a fresh, flat float32 array that nothing else refers to, with no checks."""
        tensor = cls.__new__(cls)
        tensor.storage, tensor.shape = Storage(), values.shape
        tensor.storage.host, tensor.storage.device = HostMemory.owning(values), device
        return tensor

    @property
    def device(self) -> str:
        """The residency flag: where ops on this tensor run."""
        return self.storage.device

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.host.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def resize(self, shape: Iterable[int]) -> None:
        """Change the shape. The values stay, in memory order, unless they need more room."""
        self.shape = check_shape(shape)
        self.storage.resize(self.size)

    def read(self) -> Array:
        """Return the values on the host, for the engine to read at once."""
        return self._shaped(self.storage.read(CPU, self.size))

    def assign(self, values: ArrayLike) -> None:
        """Copy values into the tensor's present shape and memory."""
        if isinstance(values, Tensor) and values.device != CPU:
            source = values.storage.read(values.device, self.size)[: self.size]
            source.gpu.copy(self.storage.write(values.device, self.size)[: self.size], source)
        else:
            values = np.asarray(values)  # First, since another tensor's takes that one's lock.
            with self.storage.lock:  # A pass on another thread sees all of them or none.
                self._shaped(self.storage.write(CPU, self.size))[...] = values
        self.storage.written()

    def get(self) -> Array:
        """Return a copy of the values on the host. The residency flag stays."""
        self.storage.was_read = True
        return self.read().copy()

    def set(self, array: ArrayLike, force_gpu: bool = False) -> None:
        """Take the array's shape and values: shared on the CPU, uploaded on a GPU or if forced."""
        if isinstance(array, Tensor) and array.device != CPU and array.dtype in self._allowed_types:
            memory, self.shape = array.storage.export(array.size), array.shape
            self.storage.adopt(memory)
            return
        if _is_on_a_gpu(array):
            memory, self.shape = backend_module("cuda").import_array(array, self._allowed_types)
            self.storage.adopt(memory)
            return
        dtype = getattr(array, "dtype", None)
        values = as_numbers(array, next((x for x in self._allowed_types if x == dtype), np.float32))
        shape = check_shape(values.shape)
        if force_gpu and self.device == CPU:
            self.storage.device = check_device("cuda")
        self.storage.take(values)
        self.shape = shape

    def move_to_cpu(self, discard: bool = False) -> None:
        self.storage.move(CPU, self.size, discard)

    def move_to_gpu(self, device: int | str = 0, discard: bool = False) -> None:
        """Make ops on this tensor run on a GPU. ``discard`` saves the copy and loses the values."""
        self.storage.move(check_device(device), self.size, discard)

    def _shaped(self, memory: Array) -> Array:
        return memory[: self.size].reshape(self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self._shaped(self.storage.view(self.size)), dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device == CPU:
            raise AttributeError("A tensor on the CPU has no __cuda_array_interface__.")
        memory = self.storage.export(self.size)
        # A consumer holds only the tensor, whose memory a later `set` would otherwise free.
        self.__dict__.setdefault("_exported", set()).add(memory.allocation)
        return dict(memory.gpu.export(memory, self.shape).__cuda_array_interface__)

    def __dlpack__(self, **options: Any) -> Any:
        if self.device == CPU or options.get("dl_device") == (_DLPACK_CPU, 0):
            return self.__array__().__dlpack__(**options)
        if options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError(f"The tensor is on {self.device}. Move it first.")
        memory = self.storage.export(self.size)
        return memory.gpu.export(memory, self.shape).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device == CPU:
            return _DLPACK_CPU, 0
        return _DLPACK_CUDA, int(self.device.removeprefix("cuda:"))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle has the values and nothing else: no views, no ties to a net."""
        return type(self), (self.get(),)

    def __repr__(self) -> str:
        first = self.read().reshape(-1)[:6]
        values = ", ".join([f"{value:g}" for value in first] + ["..."] * (self.size > first.size))
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device!r}, [{values}])"


def as_input(values: Any) -> Array | Tensor:
    """Return float32 values, on a GPU if they are already there and on the host otherwise."""
    if not _is_on_a_gpu(values):
        return as_numbers(values)
    tensor = values if isinstance(values, Tensor) else Tensor(values)
    return tensor if tensor.dtype == np.float32 else as_numbers(tensor.get())


def _is_on_a_gpu(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return bool(array.__dlpack_device__()[0] == _DLPACK_CUDA)
    return hasattr(array, "__cuda_array_interface__")
