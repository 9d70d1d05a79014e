"""Repeating the latest `Net.run` on new arrays of the same shapes.

A pass leaves none of Python in the caches, so each line before the next one takes a microsecond.
For a small net the usual checks and lookups would be a tenth of the time.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridnet.host_memory import Array, Version, aligned_empty
from hybridnet.net.detached import is_finite
from hybridnet.net.engine import Engine
from hybridnet.net.route import Route, Stage
from hybridnet.tensor import Shape, Tensor

_FLOAT32 = np.dtype(np.float32)


@dataclass(slots=True)
class Rerun:
    request: Hashable  # What was asked for.
    doubts: int  # While `Version.doubts` is the same, so are the weights.
    first_input: str  # The name of a bare array.
    inputs: dict[str, Shape]  # In the plan's order.
    outputs: dict[str, Shape]  # In the caller's.
    written: list[str]  # The outputs, in the plan's order.
    compute: Callable[[Sequence[Array], Sequence[Array]], None]

    def __call__(self, request: Hashable, inputs: Any) -> dict[str, Array] | None:
        """Return the results, or None if anything needs a closer look."""
        if request != self.request or Version.doubts != self.doubts:
            return None
        if type(inputs) is not dict:
            inputs = {self.first_input: inputs}
        if len(inputs) != len(self.inputs):
            return None
        arrays, results = [], {}
        for name, shape in self.inputs.items():
            x = inputs.get(name)
            is_alike = type(x) is np.ndarray and x.dtype == _FLOAT32 and x.shape == shape
            if not (is_alike and x.flags.c_contiguous and x.flags.aligned and is_finite(x)):
                return None
            arrays.append(x)
        for name, shape in self.outputs.items():
            results[name] = aligned_empty(shape)
        self.compute(arrays, [*map(results.__getitem__, self.written)])
        return results


def rerun_of(
    engine: Engine,
    request: Hashable,
    route: Route,
    inputs: Mapping[str, Array | Tensor],
    doubts: int,
) -> Rerun | None:
    """There is one if a single plan takes just these inputs, and writes each output.

    ``doubts`` is from before the checks of the run that it repeats.
    """
    if doubts != Version.doubts or engine.is_training or not inputs:
        return None
    if len(route.steps) != 1 or not isinstance(stage := route.steps[0], Stage):
        return None
    output_in = {engine.structure.memory_of[name]: name for name in route.outputs}
    if len(route.outputs) != len(stage.results) or output_in.keys() != set(stage.results):
        return None
    weights = engine.weights()
    trace = engine.trace(stage, [inputs[name].shape for name in stage.given], only_results=True)
    if trace.inputs.keys() != inputs.keys():
        return None
    shapes = {name: x.shape for name, x in inputs.items()} | trace.shapes
    return Rerun(
        request,
        doubts,
        engine.structure.feeds[0],
        {str(name): value.shape for name, value in trace.inputs.items()},
        {name: shapes[name] for name in route.outputs},
        [output_in[memory] for memory in stage.results],
        engine.runner.ready(trace, tuple(stage.results), weights),
    )
