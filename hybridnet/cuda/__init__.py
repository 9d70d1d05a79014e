"""The GPU backend, in Numba CUDA. It is imported when a tensor first needs a GPU."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

from hybridnet.cuda import (  # noqa: F401 (they register)
    copy,
    descent,
    elementwise,
    indexing,
    patches,
    pooling,
    reduction,
    regions,
    window_gradients,
)
from hybridnet.cuda.algorithms import select
from hybridnet.cuda.language import IS_SIMULATED
from hybridnet.cuda.steps import CudaGpu, Steps
from hybridnet.errors import DeviceError
from hybridnet.gpu import GpuArray
from hybridnet.graph import Graph
from hybridnet.plan.backend import Target
from hybridnet.plan.schedule import Schedule
from hybridnet.tensor import Shape

__all__ = ["arrange", "gpu_count", "import_array", "load", "open_gpu", "precisions", "select"]

_platform = importlib.import_module(f"{__name__}.{'simulator' if IS_SIMULATED else 'driver'}")


def gpu_count() -> int:
    return int(_platform.gpu_count())


@functools.cache
def open_gpu(name: str) -> CudaGpu:
    index, count = int(name.removeprefix("cuda:")), gpu_count()
    if index >= count:
        raise DeviceError(f"There is no device {name}: this machine has {count} GPU(s).")
    gpu: CudaGpu = _platform.Gpu(index)
    return gpu


def precisions(device: str) -> tuple[str, ...]:
    return ("fp32", "tf32", "bf16") if open_gpu(device).has_tensor_cores else ("fp32",)


def import_array(array: Any, dtypes: Sequence[type]) -> tuple[GpuArray, Shape]:
    """Share the memory of another library's array on a GPU."""
    from hybridnet.cuda import exchange

    return exchange.import_array(array, dtypes, open_gpu)


def arrange(graph: Graph, target: Target) -> Graph:
    return graph


def load(schedule: Schedule, target: Target) -> Steps:
    return Steps(schedule, open_gpu(target.device))
