"""The dispatcher: runs a function of ops on the device where its tensors live."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybridnet.device import CPU, thread_count
from hybridnet.errors import DeviceError, ShapeError
from hybridnet.graph import Value, leaf
from hybridnet.plan import Plan, Region, Target, Weights, Workspaces
from hybridnet.primitives.movement import Ranges
from hybridnet.storage import apart_from
from hybridnet.tensor import Shape, Tensor

_workspaces = Workspaces()


def device_for(tensors: Sequence[Tensor]) -> str:
    """Go by residency flags alone: a GPU if any operand is on one, else the CPU."""
    gpus = sorted({tensor.device for tensor in tensors} - {CPU})
    if len(gpus) > 1:
        raise DeviceError(f"The operands are on different GPUs: {' and '.join(gpus)}.")
    return gpus[0] if gpus else CPU


def dispatch(
    function: Callable[..., Value],
    operands: Sequence[Tensor],
    out: Tensor | None = None,
    region: Ranges | None = None,
    **attributes: Any,
) -> Tensor:
    """Run ``function(*operands, **attributes)`` now, as a plan that is kept for the next call.

    With a ``region``, the result replaces only that part of ``out``. Every tensor ends up on the
    device where the function ran.
    """
    tensors = [*operands] if out is None else [*operands, out]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise ShapeError(f"Expected a Tensor, not {type(tensor).__name__}. Use hn.Tensor(a).")
        if tensor.dtype != np.float32:
            raise ShapeError(f"Ops take float32 tensors, not {tensor.dtype}.")
    device, shapes = device_for(tensors), tuple([tensor.shape for tensor in operands])
    part = Region(out.shape, region) if out is not None and region is not None else None
    plan, constants, shape = _plan(function, shapes, part, device, **attributes)
    if out is None:
        out = Tensor.zeros(shape)
    elif part is None and out.shape != shape:
        raise ShapeError(f"out has shape {out.shape}, but the result has {shape}.")

    inputs = [tensor.storage.read(device, tensor.size) for tensor in operands]
    result = out.storage.write(device, out.size, overwrite=part is None)
    for tensor in (*operands, out):
        tensor.storage.device = device
    plan.run(apart_from([result], inputs), [result], constants, _workspaces)
    out.storage.written()
    return out


@functools.lru_cache(maxsize=256)
def _plan(
    function: Callable[..., Value],
    shapes: tuple[Shape, ...],
    region: Region | None,
    device: str,
    **attributes: Any,
) -> tuple[Plan, Any, Shape]:
    inputs = [leaf(index, shape) for index, shape in enumerate(shapes)]
    result = function(*inputs, **attributes)
    plan = Plan(inputs, [result], Target(device, thread_count()), region=region)
    return plan, Weights([], device).bound_to(plan), result.shape
