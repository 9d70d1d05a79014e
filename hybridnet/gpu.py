"""GPU memory, as the rest of the engine sees it. Nothing here imports a CUDA package."""

import threading
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

_transfers = dict.fromkeys(["to_gpu_copies", "to_gpu_bytes", "to_cpu_copies", "to_cpu_bytes"], 0)
_transfers_lock = threading.Lock()


def transfer_stats() -> dict[str, int]:
    """Return how many copies, and bytes, have gone to and from GPUs so far."""
    with _transfers_lock:
        return dict(_transfers)


def _count(direction: str, values: NDArray[Any]) -> None:
    with _transfers_lock:
        _transfers[f"{direction}_copies"] += 1
        _transfers[f"{direction}_bytes"] += values.nbytes


class Gpu(Protocol):
    """One device. It does all that it is asked in order, so only a download has to wait."""

    name: str

    def allocate(self, size: int) -> Any:
        """Return room for ``size`` 4-byte values, which is freed when it is dropped."""

    def upload(self, target: "GpuArray", source: NDArray[Any]) -> None: ...

    def download(self, target: NDArray[Any], source: "GpuArray") -> None: ...

    def copy(self, target: "GpuArray", source: "GpuArray") -> None:
        """The source may be on another GPU. The copy is then in order with the work of both."""

    def fill(self, target: "GpuArray", bits: int) -> None: ...

    def may_overlap(self, a: "GpuArray", b: "GpuArray") -> bool: ...

    def export(self, array: "GpuArray", shape: tuple[int, ...]) -> Any:
        """Return an object that keeps the array alive, for DLPack and CUDA's array interface."""


@dataclass(frozen=True, eq=False)
class GpuArray:
    """A flat run of values within an allocation."""

    gpu: Gpu
    allocation: Any
    offset: int
    size: int
    dtype: np.dtype[Any]

    @classmethod
    def empty(cls, gpu: Gpu, size: int, dtype: DTypeLike = np.float32) -> Self:
        return cls(gpu, gpu.allocate(max(size, 1)), 0, size, np.dtype(dtype))

    def __getitem__(self, part: slice) -> Self:
        start, stop, _ = part.indices(self.size)
        return replace(self, offset=self.offset + start, size=stop - start)

    def copy(self) -> Self:
        duplicate = self.empty(self.gpu, self.size, self.dtype)
        self.gpu.copy(duplicate, self)
        return duplicate

    def upload(self, values: NDArray[Any]) -> None:
        """Overwrite the first values with those of a flat, contiguous array."""
        if values.size:
            self.gpu.upload(self[: values.size], values)
            _count("to_gpu", values)

    def download(self, values: NDArray[Any]) -> None:
        """Fill a flat, contiguous array with the first values."""
        if values.size:
            self.gpu.download(values, self[: values.size])
            _count("to_cpu", values)
