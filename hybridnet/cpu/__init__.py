"""The CPU backend. Each family has a .pxi with its kernels and a .py that sets them up."""

import os
from collections.abc import Sequence

from hybridnet.cpu import copy, indexing, patches, pooling, regions  # noqa: F401 (they register)
from hybridnet.cpu.algorithms import select
from hybridnet.cpu.bands import in_bands
from hybridnet.cpu.elementwise import in_chains
from hybridnet.cpu.steps import Steps as load  # noqa: N813
from hybridnet.cpu.steps import core
from hybridnet.graph import Value
from hybridnet.plan.backend import Target

__all__ = ["arrange", "core", "load", "precisions", "select"]


def arrange(outputs: Sequence[Value], target: Target) -> list[Value]:
    return in_chains(in_bands(outputs, target))


def precisions(device: str) -> tuple[str, ...]:
    return ("fp32",)


# A forked child would wait for ever on OpenMP threads that only its parent has.
os.register_at_fork(before=core().stop_threads)
