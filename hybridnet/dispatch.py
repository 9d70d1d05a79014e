"""The dispatcher: runs a function of ops on the device where its tensors live.

`dispatch` checks a call, plans it and fetches its memory. On the CPU it then leaves a shortcut
(``cpu/shortcuts.pxi``), which `run` takes for the same call on any tensors that are plain.
"""

import functools
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from hybridnet.device import CPU, backend_module, thread_count
from hybridnet.errors import DeviceError, ShapeError
from hybridnet.graph import Value, in_order, leaf
from hybridnet.host_memory import aligned_empty
from hybridnet.plan import Plan, Region, Target, Weights, Workspaces
from hybridnet.storage import Storage, apart
from hybridnet.tensor import Shape, Tensor

# It returns the result; or values for a part of `out`, and that part.
Function = Callable[..., Value | tuple[Value, Region]]

_FLOAT32 = np.dtype(np.float32)
_WORTH_SHARING = 50_000  # Values read and written. One thread is done with fewer in microseconds.
_FLOPS_PER_VALUE = 8  # As many take about as long as moving a value.

_shape_of = operator.attrgetter("shape")
_workspaces = Workspaces()


class _Planned(NamedTuple):
    plan: Plan
    constants: Any
    shape: Shape  # Of `out`.
    is_partial: bool


def device_for(tensors: Sequence[Tensor]) -> str:
    """Go by residency flags alone: a GPU if any operand is on one, else the CPU."""
    device = CPU
    for tensor in tensors:
        if (flag := tensor.storage.device) not in (CPU, device):
            if device != CPU:
                gpus = sorted({tensor.device for tensor in tensors} - {CPU})
                raise DeviceError(f"The operands are on different GPUs: {' and '.join(gpus)}.")
            device = flag
    return device


def dispatch(
    function: Function,
    operands: Sequence[Tensor],
    out: Tensor | None = None,
    options: tuple[Hashable, ...] = (),
    number: float | None = None,
) -> Tensor:
    """Run ``function(*options, *operands)`` now, as a plan that is kept for the next call.

    A ``number`` is a last operand without axes: unlike an option, it can change at no cost.
    Every tensor ends up on the device where the function ran.
    """
    tensors = [*operands] if out is None else [*operands, out]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise ShapeError(f"Expected a Tensor, not {type(tensor).__name__}. Use hn.Tensor(a).")
        if tensor.dtype != _FLOAT32:
            raise ShapeError(f"Ops take float32 tensors, not {tensor.dtype}.")
    shapes, numbers = tuple(map(_shape_of, operands)), []
    if number is not None:
        shapes, numbers = (*shapes, ()), [np.array([number], np.float32)]
    device = device_for(tensors)
    planned = _plan(function, shapes, device, options)
    result = Tensor.zeros(planned.shape) if out is None else out
    if result.shape != planned.shape:
        raise ShapeError(f"out has shape {result.shape}, but the result has {planned.shape}.")

    inputs = [tensor.storage.read(device, tensor.size) for tensor in operands]
    memory = result.storage.write(device, result.size, overwrite=not planned.is_partial)
    for tensor in (*operands, result):
        tensor.storage.device = device
    if out is not None:
        for index, tensor in enumerate(operands):
            if tensor.storage is not out.storage or index not in planned.plan.overwritable:
                inputs[index] = apart(inputs[index], memory)
    planned.plan.run(inputs + numbers, [memory], planned.constants, _workspaces)
    result.storage.written()

    if device == CPU:
        core = backend_module(CPU).core()
        for tensor in (*operands, result):
            tensor.storage.make_plain(core.Floats, was_written=tensor is result)
        _leave_shortcut(core, planned, function, operands, out, options)
    return result


# `dispatch` with the shortcuts in front, once there are any: so importing loads no kernels. It
# wants a tuple of operands.
run: Callable[..., Tensor] = dispatch


def _leave_shortcut(core: ModuleType, planned: _Planned, *call: Any) -> None:
    global run
    shortcuts = _shortcuts(core)
    run, key = shortcuts.run, shortcuts.key_of(*call)
    plan, constants, shape, _ = planned
    if shortcuts.add(key, constants, shape, plan.sizes, plan.overwritable):
        weakref.finalize(plan, shortcuts.discard, key)


@functools.cache
def _shortcuts(core: ModuleType) -> Any:
    return core.Shortcuts(dispatch, _workspaces, aligned_empty, Tensor, Storage)


@functools.lru_cache(maxsize=256)
def _plan(
    function: Function, shapes: tuple[Shape, ...], device: str, options: tuple[Hashable, ...]
) -> _Planned:
    inputs = [leaf(index, shape) for index, shape in enumerate(shapes)]
    result, region = function(*options, *inputs), None
    if isinstance(result, tuple):
        result, region = result
    plan = Plan(inputs, [result], Target(device, _threads_for(result)), region=region)
    shape = result.shape if region is None else region.whole
    return _Planned(plan, Weights([], device).bound_to(plan), shape, region is not None)


def _threads_for(result: Value) -> int:
    values = in_order([result])
    moved = result.size + sum(x.size for x in values if x.op is None)
    flops = sum(x.op.flops(x) for x in values if x.op and x.op.flops)
    return thread_count() if moved + flops // _FLOPS_PER_VALUE >= _WORTH_SHARING else 1
