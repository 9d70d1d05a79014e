"""What the planner asks of a backend, and where it finds one."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, Protocol, cast

from hybridnet.device import CPU, backend_module
from hybridnet.graph import Graph, Op, Value
from hybridnet.host_memory import Array, Memory, can_reserve_freely
from hybridnet.plan.schedule import Schedule
from hybridnet.storage import empty_on, is_wasteful

_MOST_WASTEFUL_USES = 32  # In a row. Small plans often take turns with large ones.
_MOST_DOUBLED = 2**27  # Values. The system may refuse twice a size that it would grant.


class Target(NamedTuple):
    device: str
    threads: int  # On the CPU.
    precision: str = "fp32"


class Refusal(NamedTuple):
    call: int
    culprit: float  # The value that it could not use.


class Workspaces:
    """Arenas for reuse. Plans share them, so there is one for each call that runs at a time."""

    def __init__(self) -> None:
        self._idle: dict[str, list[Memory]] = {}
        self._wasteful_uses = 0

    def take(self, device: str, size: int) -> Any:
        try:
            workspace = self._idle.setdefault(device, []).pop()
        except IndexError:
            return _with_room_to_grow(device, size)
        self._wasteful_uses = self._wasteful_uses + 1 if is_wasteful(workspace.size, size) else 0
        suits = size <= workspace.size and self._wasteful_uses <= _MOST_WASTEFUL_USES
        return workspace if suits else _with_room_to_grow(device, size)

    def give_back(self, device: str, workspace: Memory) -> None:
        self._idle[device].append(workspace)


def _with_room_to_grow(device: str, size: int) -> Memory:
    """The next input may be a little larger."""
    is_free = device == CPU and can_reserve_freely()
    return empty_on(device, max(size, min(2 * size, _MOST_DOUBLED)) if is_free else size)


class Executable(Protocol):
    """A schedule, ready to run without Python. Threads may share one."""

    def bind(self, constants: Sequence[Any]) -> Any:
        """Prepare the schedule's constants, once for many runs."""

    def run(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        constants: Any,
        workspaces: Workspaces,
        seconds: Array | None,
    ) -> Refusal | None:
        """``seconds`` receives each call's duration, and then those of any call's ``body``."""


class Backend(Protocol):
    def arrange(self, graph: Graph, target: Target) -> Graph:
        """Return the same results, with the work in an order that suits this device."""

    def select(self, value: Value, target: Target) -> Value:
        """Return the value as ops that have kernels here, choosing algorithms by shape."""

    def load(self, schedule: Schedule, target: Target) -> Executable: ...


def backend_for(device: str) -> Backend:
    return cast(Backend, backend_module(device))


def backend_op(name: str, **traits: Any) -> Op:
    """Declare an op that only a backend's ``select`` makes, with its shape as an attribute."""

    def definition(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(f"{name} is defined by the op that it replaces")

    return Op(name, definition, lambda *_, shape, **__: shape, **traits)
