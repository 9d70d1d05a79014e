"""Numba's simulator as a GPU (``NUMBA_ENABLE_CUDASIM=1``). Its memory is NumPy arrays."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridnet.cuda.language import THREADS, Operands, cuda
from hybridnet.cuda.steps import Launch, place_of
from hybridnet.gpu import GpuArray
from hybridnet.host_memory import Array
from hybridnet.tensor import Shape

launch_lock = threading.Lock()  # The simulator runs one kernel at a time.


def gpu_count() -> int:
    return 1


def values_of(array: GpuArray) -> Array:
    values: Array = array.allocation[array.offset : array.offset + array.size]
    return values.view(array.dtype)


class Gpu:
    description = "Numba's CUDA simulator"
    multiprocessors = 1
    has_tensor_cores = has_warpgroups = False

    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"

    def allocate(self, size: int) -> Array:
        return np.full(size, np.nan, np.float32)

    def upload(self, target: GpuArray, source: Array) -> None:
        values_of(target)[:] = source

    def download(self, target: Array, source: GpuArray) -> None:
        target[:] = values_of(source)

    def copy(self, target: GpuArray, source: GpuArray) -> None:
        values_of(target)[:] = values_of(source)

    def fill(self, target: GpuArray, bits: int) -> None:
        values_of(target).view(np.uint32)[:] = bits

    def may_overlap(self, a: GpuArray, b: GpuArray) -> bool:
        return np.may_share_memory(values_of(a), values_of(b))

    def export(self, array: GpuArray, shape: Shape) -> Any:
        return values_of(array).reshape(shape)

    def load(self, launches: Sequence[Launch]) -> "_Program":
        return _Program(self, launches)

    def launch(self, launch: Launch, operands: Operands) -> None:
        with launch_lock:
            grid = launch.blocks, THREADS, 0, 4 * launch.shared_size
            cuda.jit(launch.kernel)[grid](operands, launch.parameters)


@dataclass
class _Program:
    gpu: Gpu
    launches: Sequence[Launch]

    def run(self, slots: Sequence[GpuArray]) -> None:
        self.time(slots)

    def time(self, slots: Sequence[GpuArray]) -> list[float]:
        seconds = []
        for launch in self.launches:
            started, places = time.perf_counter(), map(place_of, launch.operands)
            self.gpu.launch(launch, tuple(values_of(slots[slot])[start:] for slot, start in places))
            seconds.append(time.perf_counter() - started)
        return seconds
