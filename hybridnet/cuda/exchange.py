"""Sharing GPU memory with other libraries, by DLPack and ``__cuda_array_interface__``."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from cuda.core.utils import StridedMemoryView

from hybridnet.errors import ShapeError
from hybridnet.gpu import GpuArray
from hybridnet.primitives.movement import dense_strides
from hybridnet.tensor import Shape, check_shape

if TYPE_CHECKING:
    from hybridnet.cuda.driver import Gpu

_LEGACY_STREAM = 1  # As both protocols spell it.
_VECTOR_BYTES = 16


@dataclass(eq=False)
class Allocation:
    address: int
    owner: object = None  # What keeps another library's memory alive.


def address_of(array: GpuArray) -> int:
    return int(array.allocation.address + 4 * array.offset)


@dataclass
class Exported:
    array: GpuArray
    shape: Shape

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.array.dtype.str,
            "data": (address_of(self.array) if self.array.size else 0, False),
            "strides": None,
            "stream": _LEGACY_STREAM,
        }

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, copy: Any = None, **_: Any
    ) -> Any:
        exported = Exported(self.array.copy(), self.shape) if copy else self
        with cast("Gpu", self.array.gpu).current():
            # Making the view puts the consumer's stream behind ours.
            view = StridedMemoryView.from_cuda_array_interface(exported, stream or _LEGACY_STREAM)
            return view.__dlpack__(stream=-1, max_version=max_version)


def import_array(
    array: Any, dtypes: Sequence[type], open_gpu: Callable[[str], Any]
) -> tuple[GpuArray, Shape]:
    # An empty array has no address to tell its GPU by, so it is taken for the current one's.
    index = array.__dlpack_device__()[1] if hasattr(array, "__dlpack_device__") else 0
    if not hasattr(array, "__dlpack__"):
        # PyTorch's interface is of version 2, which cuda.core refuses. It only lacks the stream.
        interface = {**array.__cuda_array_interface__, "version": 3}
        array = SimpleNamespace(__cuda_array_interface__=interface, owner=array)
    with open_gpu(f"cuda:{index}").current():
        view = StridedMemoryView.from_any_interface(array, _LEGACY_STREAM)
    shape = check_shape(view.shape)
    dense = dense_strides(shape)
    axes = zip(shape, view.strides or dense, dense, strict=True)
    if view.dtype not in dtypes or any(size > 1 and a != b for size, a, b in axes):
        names = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        raise ShapeError(f"An array on a GPU must be C-contiguous {names}. Convert it there first.")
    gpu, allocation = open_gpu(f"cuda:{view.device_id}"), Allocation(view.ptr, view)
    memory = GpuArray(gpu, allocation, 0, math.prod(shape), np.dtype(view.dtype))
    return memory.copy() if view.readonly or view.ptr % _VECTOR_BYTES else memory, shape
