"""The CPU backend. Each family has a .pxi with its kernels and a .py that sets them up."""

from hybridnet.cpu import (  # noqa: F401 (they register)
    copy,
    descent,
    elementwise,
    indexing,
    patches,
    pooling,
    regions,
)
from hybridnet.cpu.algorithms import arrange, select
from hybridnet.cpu.steps import Steps as load  # noqa: N813
from hybridnet.cpu.steps import core

__all__ = ["arrange", "core", "load", "precisions", "select"]


def precisions(device: str) -> tuple[str, ...]:
    return ("fp32", *core().narrow_precisions())
