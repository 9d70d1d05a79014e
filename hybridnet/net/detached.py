"""A pass from arrays to fresh arrays. It touches no blob, so threads can run it at once."""

import math
import time
from collections.abc import Hashable, Mapping

from numpy.typing import ArrayLike

from hybridnet.blob import Blob
from hybridnet.device import CPU, backend_module
from hybridnet.errors import ShapeError, UnknownNameError
from hybridnet.graph import Value
from hybridnet.host_memory import Array, Memory, aligned_empty, aligned_zeros
from hybridnet.layers import ArrayLayer, HostLayer
from hybridnet.layers.fillers import pass_generator
from hybridnet.net.engine import Engine
from hybridnet.net.promises import Pass
from hybridnet.net.route import Route
from hybridnet.net.structure import Structure
from hybridnet.plan import StepTime
from hybridnet.primitives.noise import SEED, draw_seed
from hybridnet.tensor import Shape, Tensor, as_input

Inputs = ArrayLike | Mapping[str, ArrayLike]


def is_finite(array: Array) -> bool:
    """For contiguous float32. NumPy would write an array of answers, and read it again."""
    return bool(backend_module(CPU).core().is_finite(array))


def checked_inputs(structure: Structure, inputs: Inputs) -> dict[str, Array | Tensor]:
    """Return float32 arrays by name. A bare array is the net's first input."""
    if not (structure.feeds or isinstance(inputs, Mapping)):
        raise UnknownNameError("The net has no input to take an array.")
    named = inputs if isinstance(inputs, Mapping) else {structure.feeds[0]: inputs}
    arrays = {}
    for name, values in named.items():
        if name not in structure.feeds:
            raise UnknownNameError(f"{name!r} is not among the net's inputs, {structure.feeds}.")
        array = arrays[name] = as_input(values)
        declared = structure.declared_shapes[name]
        if declared and len(array.shape) != len(declared):
            raise ShapeError(
                f"The input {name!r} has the shape {array.shape}, but the net takes "
                f"{len(declared)} axes, as in {declared}. The first axis is the batch."
            )
        if not isinstance(array, Tensor) and not is_finite(array):
            raise ShapeError(f"The input {name!r} holds NaN or infinity.")
    return arrays


def _host_blob(shape: Shape) -> Blob:
    blob = Blob.zeros(shape)
    blob.storage.device = CPU
    return blob


def run_on_arrays(
    engine: Engine,
    route: Route,
    inputs: Mapping[str, Array | Tensor],
    times: list[StepTime] | None = None,
    passes: list[Pass] | None = None,
) -> dict[str, Array]:
    """``times`` receives each step's time, and ``passes`` what it takes to repeat each stage."""
    if missing := [name for name in route.feeds if name not in inputs]:
        raise ShapeError(f"Computing {route.outputs} also takes the inputs {missing}. Pass a dict.")
    memory_of, weights = engine.structure.memory_of, engine.weights()
    memories = dict(inputs)
    shapes = {name: array.shape for name, array in inputs.items()}

    def blob(name: str) -> Array:
        values = memories[memory_of[name]]
        if values.size != math.prod(shapes[name]):
            raise ShapeError(f"An in-place layer has resized the memory that {name!r} shares.")
        return (values.read() if isinstance(values, Tensor) else values).reshape(shapes[name])

    def memory(name: Hashable, value: Value) -> Memory:
        if not isinstance(name, str):  # A layer's state starts from zeros.
            return draw_seed(pass_generator()) if value is SEED else aligned_zeros(value.size)
        x = memories[name]
        return x.storage.read(engine.target.device, x.size) if isinstance(x, Tensor) else x

    def tops_of(layer: HostLayer) -> list[Array]:
        if isinstance(layer, ArrayLayer):
            return engine.results_of(layer, [*map(blob, layer.bottom_names)])
        own = {name: _host_blob(engine.structure.blobs[name].shape) for name in layer.top_names}
        for name in layer.bottom_names:
            is_callers = memories[memory_of[name]] is inputs.get(memory_of[name])
            own[name] = _host_blob(())
            own[name].set(blob(name).copy() if is_callers else blob(name))
        engine.run_on_host(
            layer, [own[x] for x in layer.bottom_names], [own[x] for x in layer.top_names]
        )
        return [own[name].read() for name in layer.top_names]

    for step in route.steps:
        if isinstance(step, HostLayer):
            started = time.perf_counter()
            for name, top in zip(step.top_names, tops_of(step.apart()), strict=True):
                memories[memory_of[name]], shapes[name] = top, top.shape
            if times is not None:
                times.append(StepTime(step.name, step.type, time.perf_counter() - started, 0, True))
        else:
            given = [shapes[name] for name in step.given]
            trace = engine.trace(step, given, only_results=passes is None)
            results = {x: aligned_empty(trace.values[x].shape) for x in step.results}
            arrays = [memory(name, value) for name, value in trace.inputs.items()]
            engine.runner.compute(trace, arrays, results, weights, times)
            memories.update(results)
            if passes is not None:
                passes.append(Pass(engine.runner, trace, arrays.copy, weights))
            shapes.update(trace.shapes)

    taken = {name for name, array in inputs.items() if memories[name] is array}
    results = {}
    for name in route.outputs:
        results[name] = blob(name).copy() if memory_of[name] in taken else blob(name)
        taken.add(memory_of[name])
    return results
