"""Devices, the CPU's instruction set, and how many threads kernels use."""

import functools
import importlib
import os
from types import ModuleType

from hybridnet.errors import DeviceError

CPU = "cpu"

_INSTRUCTION_SETS = ("baseline", "neon", "avx2", "avx512")  # Narrowest first.
_MOST_THREADS = 1024


def check_device(device: str) -> str:
    """Return the device's name if tensors can live there."""
    if device == CPU:
        return device
    if str(device).startswith("cuda"):
        raise DeviceError(f"{device!r} is not available: this hybridnet has only a CPU backend.")
    raise DeviceError(f"Unknown device {device!r}. Use 'cpu'.")


def check_precision(precision: str) -> str:
    if precision != "fp32":
        raise DeviceError(f"The precision {precision!r} is not available. Use 'fp32'.")
    return precision


def set_mode_cpu() -> None:
    """Accepted for pycaffe's sake: the CPU is the default."""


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


def kernels_for(build: str) -> ModuleType:
    """Import one build of ``_core.pyx``."""
    suffix = "" if build == "baseline" else f"_{build}"
    return importlib.import_module(f"hybridnet._core{suffix}")


def thread_count(requested: int | None = None) -> int:
    """Check a thread count. None means ``OMP_NUM_THREADS``, or else every core we may run on."""
    if requested is None:
        return int(kernels_for("baseline").default_threads())
    if not isinstance(requested, int) or not 1 <= requested <= _MOST_THREADS:
        raise DeviceError(
            f"threads must be a whole number from 1 to {_MOST_THREADS}, not {requested!r}."
        )
    return requested
