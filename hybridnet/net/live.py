"""A pass over a net's own blobs, which no script can tell from running one layer at a time.

A plan writes only the blobs that the script is likely to look at. Each other blob is left a
promise to compute it, from the inputs and weights of this pass, if anything ever reads it.
"""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from hybridnet.blob import Blob
from hybridnet.layers import HostLayer, Layer
from hybridnet.net.engine import Engine, Stage
from hybridnet.net.trace import Trace
from hybridnet.plan import Weights
from hybridnet.storage import Array, Version, aligned_empty


def run_on_blobs(
    engine: Engine, layers: tuple[Layer, ...], blobs: Mapping[str, Blob], wanted: Collection[str]
) -> None:
    """Run the layers. ``wanted`` names the memories that are about to be read."""
    weights = engine.weights()
    for step in engine.steps(layers):
        if isinstance(step, HostLayer):
            tops = engine.compute_on_host(step, [blobs[name].read() for name in step.bottom_names])
            for name, values in zip(step.top_names, tops, strict=True):
                blobs[name].resize(values.shape)
                blobs[name].write()[...] = values
        else:
            _run_stage(engine, step, blobs, wanted, weights)


def _run_stage(
    engine: Engine,
    stage: Stage,
    blobs: Mapping[str, Blob],
    wanted: Collection[str],
    weights: Weights,
) -> None:
    trace = engine.trace(stage, [blobs[name].shape for name in stage.given])
    inputs = []
    for memory, value in trace.inputs.items():
        storage = blobs[memory].storage
        inputs.append(storage.version(value.size))
        storage.was_read = True
    for name, shape in trace.shapes.items():
        if blobs[name].shape != shape:
            blobs[name].resize(shape)

    outputs, skipped = {}, []
    for memory, value in trace.values.items():
        storage = blobs[memory].storage
        if storage.is_watched() or memory in wanted or memory in stage.handed_on:
            outputs[memory] = storage.with_room_for(value.size).write(overwrite=True)
        else:
            skipped.append(memory)
    # Only now do the versions hold copies of any inputs that are about to be overwritten.
    arrays = [version.values for version in inputs]
    engine.compute(trace, _apart_from(outputs.values(), arrays), outputs, weights)

    replay = _Replay(engine, trace, inputs, weights, skipped).values_of
    for memory in skipped:
        blobs[memory].storage.pending = functools.partial(replay, memory)


def _apart_from(outputs: Collection[Array], inputs: list[Array]) -> list[Array]:
    """A script can set two blobs to one array."""
    return [x.copy() if any(np.may_share_memory(x, y) for y in outputs) else x for x in inputs]


@dataclass
class _Replay:
    """Computes the blobs that one pass skipped."""

    engine: Engine
    trace: Trace
    inputs: list[Version]
    weights: Weights
    waiting: list[str]
    computed: dict[str, Array] | None = None

    def values_of(self, memory: str) -> Array:
        if self.computed is None or memory not in self.computed:
            # A script that reads a second blob often reads them all: one pass serves the rest.
            memories = [memory] if self.computed is None else self.waiting
            outputs = {name: aligned_empty(self.trace.values[name].shape) for name in memories}
            arrays = [version.values for version in self.inputs]
            self.engine.compute(self.trace, arrays, outputs, self.weights)
            self.computed = outputs
        self.waiting.remove(memory)
        return self.computed.pop(memory)
