"""A pass from arrays to fresh arrays. It touches no blob, so threads can run it at once."""

import time
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from hybridnet.errors import ShapeError, UnknownNameError
from hybridnet.layers import HostLayer, Layer, Source
from hybridnet.net.engine import Engine
from hybridnet.net.structure import Structure
from hybridnet.plan import StepTime
from hybridnet.storage import Array, aligned_empty
from hybridnet.tensor import as_numbers

Inputs = ArrayLike | Mapping[str, ArrayLike]


def checked_inputs(structure: Structure, inputs: Inputs) -> dict[str, Array]:
    """Return float32 arrays by name. A bare array is the net's first input."""
    named = inputs if isinstance(inputs, Mapping) else {structure.feeds[0]: inputs}
    arrays = {}
    for name, values in named.items():
        if name not in structure.feeds:
            raise UnknownNameError(f"{name!r} is not among the net's inputs, {structure.feeds}.")
        array = arrays[name] = as_numbers(values)
        declared = structure.declared_shapes[name]
        if declared and array.ndim != len(declared):
            raise ShapeError(
                f"The input {name!r} has the shape {array.shape}, but the net takes "
                f"{len(declared)} axes, as in {declared}. The first axis is the batch."
            )
        if not np.isfinite(array).all():
            raise ShapeError(f"The input {name!r} holds NaN or infinity.")
    return arrays


def run_on_arrays(
    engine: Engine,
    layers: tuple[Layer, ...],
    inputs: Mapping[str, Array],
    outputs: Sequence[str],
    times: list[StepTime] | None = None,
) -> dict[str, Array]:
    """Run layers that leave out the sources, and return the blobs named in ``outputs``."""
    memory_of, weights = engine.structure.memory_of, engine.weights()
    wanted = {memory_of[name] for name in outputs}
    memories = dict(inputs)
    shapes = {name: array.shape for name, array in inputs.items()}

    def blob(name: str) -> Array:
        return memories[memory_of[name]].reshape(shapes[name])

    for step in engine.steps(layers):
        if isinstance(step, HostLayer):
            assert not isinstance(step, Source)
            started = time.perf_counter()
            tops = engine.compute_on_host(step, [blob(name) for name in step.bottom_names])
            for name, top in zip(step.top_names, tops, strict=True):
                memories[memory_of[name]], shapes[name] = top, top.shape
            if times is not None:
                times.append(StepTime(step.name, step.type, time.perf_counter() - started, 0, True))
        else:
            trace = engine.trace(step, [shapes[name] for name in step.given])
            results = {
                memory: aligned_empty(value.shape)
                for memory, value in trace.values.items()
                if memory in wanted or memory in step.handed_on
            }
            engine.compute(trace, [memories[x] for x in trace.inputs], results, weights, times)
            memories.update(results)
            shapes.update(trace.shapes)

    taken = {memory for memory, array in inputs.items() if memories[memory] is array}
    results = {}
    for name in outputs:
        results[name] = blob(name).copy() if memory_of[name] in taken else blob(name)
        taken.add(memory_of[name])
    return results
