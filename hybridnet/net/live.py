"""A pass over a net's own blobs, which no script can tell from running one layer at a time.

A plan writes only the blobs that the script is likely to look at. Each other blob is left a
promise to compute it, from the inputs and weights of this pass, if anything ever reads it.
"""

import weakref
from collections.abc import Collection, Mapping

import numpy as np

from hybridnet.blob import Blob
from hybridnet.layers import HostLayer, Layer
from hybridnet.net.engine import Engine, Stage
from hybridnet.net.trace import Trace
from hybridnet.plan import Weights
from hybridnet.storage import Array, Storage, Version, aligned_empty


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
        inputs.append(storage.with_room_for(value.size).version())
        storage.was_read = True
    for name, shape in trace.shapes.items():
        if blobs[name].shape != shape:
            blobs[name].resize(shape)

    outputs, skipped = {}, {}
    for memory, value in trace.values.items():
        storage = blobs[memory].storage
        if storage.was_read or memory in wanted or memory in stage.handed_on or storage.is_exposed:
            outputs[memory] = storage.with_room_for(value.size).write(overwrite=True)
            storage.was_read = False
        else:
            skipped[memory] = storage
    # Only now do the versions hold copies of any inputs that are about to be overwritten.
    arrays = [version.values for version in inputs]
    engine.compute(trace, _apart_from(outputs.values(), arrays), outputs, weights)

    replay = _Replay(engine, trace, inputs, weights, skipped)
    for storage in skipped.values():
        storage.pending = replay


def _apart_from(outputs: Collection[Array], inputs: list[Array]) -> list[Array]:
    """A script can set two blobs to one array."""
    return [x.copy() if any(np.may_share_memory(x, y) for y in outputs) else x for x in inputs]


class _Replay:
    """Computes the blobs that one pass skipped."""

    def __init__(
        self,
        engine: Engine,
        trace: Trace,
        inputs: list[Version],
        weights: Weights,
        skipped: Mapping[str, Storage],
    ) -> None:
        self._engine, self._trace, self._inputs, self._weights = engine, trace, inputs, weights
        self._skipped = {memory: weakref.ref(storage) for memory, storage in skipped.items()}
        self._computed: dict[str, Array] = {}
        self._has_run = False

    def __call__(self, storage: Storage) -> Array:
        waiting = {
            memory: other
            for memory, reference in self._skipped.items()
            if (other := reference()) is not None and other.pending is self
        }
        memory = next(memory for memory, other in waiting.items() if other is storage)
        if memory not in self._computed:
            # A script that reads a second blob often reads them all: one pass serves the rest.
            self._compute(waiting if self._has_run else [memory])
        return self._computed.pop(memory)

    def _compute(self, memories: Collection[str]) -> None:
        outputs = {name: aligned_empty(self._trace.values[name].shape) for name in memories}
        arrays = [version.values for version in self._inputs]
        self._engine.compute(self._trace, arrays, outputs, self._weights)
        self._computed, self._has_run = outputs, True
