"""What the planner asks of a backend, and where it finds one."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any, Protocol, cast

from hybridnet.graph import Value
from hybridnet.plan.schedule import Schedule
from hybridnet.storage import Array


class Executable(Protocol):
    """A schedule, ready to run without Python. Threads may share one."""

    workspace_size: int  # The arena and any scratch, in floats.

    def bind(self, constants: Sequence[Array]) -> Any:
        """Prepare the schedule's constants, once for many runs."""

    def run(self, arrays: list[Array], constants: Any, seconds: Array | None = None) -> int | None:
        """Run on the workspace, inputs and outputs. Return the index of a call that refused.

        ``seconds`` receives the duration of each call.
        """


class Backend(Protocol):
    def arrange(self, outputs: Sequence[Value], threads: int) -> list[Value]:
        """Return the same results, with the work in an order that suits this device."""

    def select(self, value: Value) -> Value:
        """Return the value as ops that have kernels here, choosing algorithms by shape."""

    def load(self, schedule: Schedule, threads: int) -> Executable: ...


@functools.cache
def backend_for(device: str) -> Backend:
    """Import ``hybridnet.cpu`` for "cpu", and so on, the first time that a tensor lives there."""
    return cast(Backend, importlib.import_module(f"hybridnet.{device.partition(':')[0]}"))
