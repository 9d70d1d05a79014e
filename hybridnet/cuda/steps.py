"""From a schedule's calls to kernel launches, which run as one CUDA graph."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from hybridnet.cuda.language import (
    THREADS,
    ZERO,
    Float,
    Kernel,
    Operands,
    Pointer,
    cuda,
    device_function,
    int32,
    specialised,
)
from hybridnet.errors import ShapeError
from hybridnet.gpu import Gpu, GpuArray
from hybridnet.graph import Op
from hybridnet.host_memory import Array, Memory
from hybridnet.plan.backend import Refusal, Workspaces
from hybridnet.plan.schedule import Schedule
from hybridnet.plan.views import ALIGNMENT, Buffer, Call, View, aligned
from hybridnet.rounding import ceil_div

MOST_VALUES = 2**31 - 1  # In a tensor: kernels index with 32 bits.
ENOUGH_THREADS = 2**16  # To keep a GPU busy.
_BLOCKS_PER_MULTIPROCESSOR = 8  # As many as fit at once.


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    operands: Sequence[View | None]  # The output first.
    parameters: Any  # A NamedTuple of ints, float32s and tuples of the same.
    shared_size: int = 0  # The length of a shared array that the kernel declares as 0.


class Program(Protocol):
    def run(self, slots: Sequence[GpuArray]) -> None: ...

    def time(self, slots: Sequence[GpuArray]) -> list[float]:
        """Run, and return the seconds that each launch took."""


class CudaGpu(Gpu, Protocol):
    description: str
    multiprocessors: int
    has_tensor_cores: bool
    has_warpgroups: bool

    def load(self, launches: Sequence[Launch]) -> Program: ...


class Setting:
    """What the code that sets a kernel up may know and ask for."""

    def __init__(self, gpu: CudaGpu, arena_size: int) -> None:
        self.multiprocessors, self.has_warpgroups = gpu.multiprocessors, gpu.has_warpgroups
        self.refusal = View(Buffer(2, offset=arena_size), 0, (2,), (1,))
        self._scratch_at = self.size = arena_size + ALIGNMENT
        self.call_number = 0  # From 1, for `refuse`.

    def scratch(self, size: int) -> View:
        self.size = max(self.size, self._scratch_at + aligned(size))
        return View(Buffer(size, offset=self._scratch_at), 0, (size,), (1,))

    def blocks(self, wanted: int) -> int:
        """For a kernel that strides over its work, more blocks than fit at once gain nothing."""
        return min(wanted, self.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR)

    def for_each(
        self, body: Callable[..., None], operands: Sequence[View | None], parameters: Any
    ) -> Launch:
        """Call ``body(operands, parameters, index)`` for each index below ``parameters.total``."""
        blocks = self.blocks(ceil_div(parameters.total, THREADS))
        return Launch(grid_stride(body), blocks, operands, parameters)


@device_function
def refuse(refusal: Pointer, call_number: Float, culprit: Float) -> None:
    """The first call that refuses is the one to report."""
    if refusal[0] == ZERO or refusal[0] == call_number:
        refusal[0], refusal[1] = call_number, culprit


@specialised
def grid_stride(body: Callable[..., None]) -> Kernel:
    def kernel(operands: Operands, p: Any) -> None:
        index = cuda.grid(1)
        while index < p.total:
            body(operands, p, int32(index))
            index += cuda.gridsize(1)

    return kernel


LaunchMaker = Callable[[Call, Setting], Iterable[Launch]]

kernels: dict[Op, LaunchMaker] = {}


def kernel(*ops: Op) -> Callable[[LaunchMaker], LaunchMaker]:
    def register(make_launches: LaunchMaker) -> LaunchMaker:
        kernels.update(dict.fromkeys(ops, make_launches))
        return make_launches

    return register


def flattened(parameters: Any) -> Iterator[Any]:
    """Numba passes each number in a tuple as a kernel argument of its own."""
    if isinstance(parameters, tuple):
        for item in parameters:
            yield from flattened(item)
    else:
        yield parameters


def place_of(view: View | None) -> tuple[int, int]:
    """Return an operand's slot and offset. An absent one is never read, so it may be anywhere."""
    return (0, 0) if view is None else view.place


def are_aligned(views: Iterable[View | None], *steps: int) -> bool:
    """Whether 128-bit accesses can start at each view, and any number of these steps further."""
    return all(n % 4 == 0 for n in (*steps, *(place_of(view)[1] for view in views)))


class Steps:
    """A GPU's ``Executable``."""

    def __init__(self, schedule: Schedule, gpu: CudaGpu) -> None:
        self.launches: list[Launch] = []
        self._call_of_launch: list[int] = []
        setting = Setting(gpu, schedule.arena_size)
        for index, call in enumerate(schedule.calls):
            assert call.value.op is not None
            setting.call_number = index + 1
            _check_range(call, [x.buffer.size for x in (call.out, *call.operands) if x])
            for launch in kernels[call.value.op](call, setting):
                _check_range(call, [x for x in flattened(launch.parameters) if isinstance(x, int)])
                self.launches.append(launch)
                self._call_of_launch.append(index)
        self._gpu, self._sizes, self._size = gpu, schedule.slot_sizes, setting.size
        can_refuse = any(call.value.op and call.value.op.refusal for call in schedule.calls)
        self._refusal = slice(schedule.arena_size, schedule.arena_size + 2) if can_refuse else None

    @functools.cached_property
    def _program(self) -> Program:
        return self._gpu.load(self.launches)

    def bind(self, constants: Sequence[GpuArray]) -> tuple[GpuArray, ...]:
        return tuple(constants)

    def run(
        self,
        inputs: Sequence[Memory],
        outputs: Sequence[Memory],
        constants: tuple[GpuArray, ...],
        workspaces: Workspaces,
        seconds: Array | None,
    ) -> Refusal | None:
        # Host arrays pass through the workspace, so that a graph finds them at the same addresses.
        arrays, staged, size = [*inputs, *outputs], {}, self._size
        for index, array in enumerate(arrays):
            if not isinstance(array, GpuArray):
                staged[index] = slice(size, size + self._sizes[index])
                size += aligned(self._sizes[index])
        workspace = workspaces.take(self._gpu.name, size)
        slots = [
            x if isinstance(x, GpuArray) else workspace[staged[i]] for i, x in enumerate(arrays)
        ]
        for array, slot in zip(inputs, slots, strict=False):
            if not isinstance(array, GpuArray):
                self._stage(slot, np.ravel(array)[: slot.size])

        if self._refusal:
            self._gpu.fill(workspace[self._refusal], 0)
        if seconds is None:
            self._program.run([workspace, *slots, *constants])
        else:
            np.add.at(
                seconds, self._call_of_launch, self._program.time([workspace, *slots, *constants])
            )
        for array, slot in zip(outputs, slots[len(inputs) :], strict=True):
            if not isinstance(array, GpuArray):
                slot.download(array.reshape(-1)[: slot.size])
        refused = np.zeros(2, np.float32)
        if self._refusal:
            workspace[self._refusal].download(refused)
        workspaces.give_back(self._gpu.name, workspace)
        return Refusal(int(refused[0]) - 1, float(refused[1])) if refused[0] else None

    def _stage(self, slot: GpuArray, values: Array) -> None:
        if values.size == 1:  # Such as gemm's alpha: it travels with the command.
            self._gpu.fill(slot, int(values.view(np.uint32)[0]))
        else:
            slot.upload(values)


def _check_range(call: Call, numbers: Sequence[int]) -> None:
    if max(map(abs, numbers), default=0) > MOST_VALUES:
        raise ShapeError(
            f"{f'layer {call.label!r}: ' * bool(call.label)}a result of shape {call.value.shape} "
            "takes more than the 2**31 values that a GPU can index. Use a smaller batch or input."
        )
