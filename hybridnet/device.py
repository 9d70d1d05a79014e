"""Devices, the CPU's instruction set, and how many threads kernels use."""

import functools
import math
import os
import re
from types import ModuleType, SimpleNamespace

from hybridnet.cgroups import cpu_quota
from hybridnet.errors import DeviceError
from hybridnet.forks import import_before_fork
from hybridnet.gpu import Gpu

CPU = "cpu"

_INSTRUCTION_SETS = ("baseline", "neon", "avx2", "avx512")  # Narrowest first.
_NARROW_INSTRUCTIONS = {
    "bf16": "AVX-512 BF16 or Arm's BF16",
    "int8": "AVX-512 VNNI, AVX-VNNI or Arm's I8MM",
}
_MOST_THREADS = 1024
_mode = SimpleNamespace(uses_gpu=False, gpu=0)  # For the whole process; in Caffe it is per thread.


def check_device(device: str | int) -> str:
    """Return the full name of a device, or of the GPU of that number, if tensors can live there."""
    if device == CPU:
        return CPU
    match = re.fullmatch(r"cuda|(?:cuda:)?(\d{1,4})", str(device), re.ASCII)
    if match is None:
        raise DeviceError(f"Unknown device {device!r}. Use 'cpu', 'cuda:0', 'cuda:1' and so on.")
    return gpu_for(f"cuda:{int(match[1] or _mode.gpu)}").name


def gpu_for(device: str) -> Gpu:
    """Open a GPU. This is the first import of any CUDA package."""
    gpu: Gpu = backend_module(device).open_gpu(device)
    return gpu


@functools.cache
def backend_module(device: str) -> ModuleType:
    """Import ``hybridnet.cpu`` or ``hybridnet.cuda``."""
    try:
        return import_before_fork(f"hybridnet.{device.partition(':')[0]}")
    except ImportError as error:
        if device == CPU or str(error.name).startswith("hybridnet"):
            raise
        raise DeviceError(
            "A GPU needs hybridnet's CUDA extra: pip install 'hybridnet[cuda13]', or "
            f"'hybridnet[cuda12]' for a driver before 580. ({error})"
        ) from error


def check_precision(precision: str, device: str) -> str:
    if precision not in (allowed := backend_module(device).precisions(device)):
        choices = " or ".join(map(repr, allowed))
        lacks = device == CPU and _NARROW_INSTRUCTIONS.get(precision)
        cause = f" It needs {lacks}, which this CPU or HYBRIDNET_ISA rules out." if lacks else ""
        raise DeviceError(
            f"The precision {precision!r} is not available on {device}.{cause} Use {choices}."
        )
    return precision


def check_trainable(precision: str) -> None:
    if precision == "int8":
        raise DeviceError("int8 is for inference only. Train in fp32 or bf16.")


def default_device() -> str:
    """Return where new tensors start, and where nets that were given no device run."""
    return f"cuda:{_mode.gpu}" if _mode.uses_gpu else CPU


def set_mode_cpu() -> None:
    _mode.uses_gpu = False


def set_mode_gpu() -> None:
    check_device(_mode.gpu)
    _mode.uses_gpu = True


def set_device(index: int) -> None:
    """Choose the GPU that `set_mode_gpu` means."""
    _mode.gpu = int(check_device(f"cuda:{index}").removeprefix("cuda:"))


def instruction_sets() -> list[str]:
    """Return the builds of the kernels that this CPU can run, narrowest first."""
    return list(kernels_for("baseline").builds_for_this_cpu())


@functools.cache
def instruction_set() -> str:
    """Return the build in use: the widest that the CPU and ``HYBRIDNET_ISA`` allow."""
    cap = os.environ.get("HYBRIDNET_ISA", "").strip().lower() or _INSTRUCTION_SETS[-1]
    if cap not in _INSTRUCTION_SETS:
        raise DeviceError(f"HYBRIDNET_ISA is {cap!r}. Use one of {', '.join(_INSTRUCTION_SETS)}.")
    allowed = _INSTRUCTION_SETS[: _INSTRUCTION_SETS.index(cap) + 1]
    return [name for name in instruction_sets() if name in allowed][-1]


@functools.cache
def kernels_for(build: str) -> ModuleType:
    """Import one build of ``_core.pyx``."""
    suffix = "" if build == "baseline" else f"_{build}"
    return import_before_fork(f"hybridnet._core{suffix}")


def thread_count(requested: int | None = None) -> int:
    """Check a thread count. None means ``OMP_NUM_THREADS``, or else the cores that we may use."""
    if requested is None:
        # Not OpenMP's own default, which other libraries set, and which knows no quota.
        if given := re.match(r"\s*0*([1-9]\d*)", os.environ.get("OMP_NUM_THREADS", ""), re.ASCII):
            return min(int(given[1]), _MOST_THREADS)
        cores: int = kernels_for("baseline").available_cores()
        return math.ceil(min(cores, cpu_quota(), _MOST_THREADS))
    if not isinstance(requested, int) or not 1 <= requested <= _MOST_THREADS:
        raise DeviceError(
            f"threads must be a whole number from 1 to {_MOST_THREADS}, not {requested!r}."
        )
    return requested
