"""Passes over a net's own blobs, which no script can tell from running one layer at a time.

A plan writes only the blobs that the script is likely to look at. Each other blob holds a promise
to compute it, from the inputs and weights of the pass, if anything ever reads it. Promises last
from pass to pass, so a pass spends no time on the blobs that nobody has touched.
"""

import functools
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from hybridnet.blob import Blob
from hybridnet.layers import HostLayer
from hybridnet.net.engine import Engine
from hybridnet.net.route import Route, Stage
from hybridnet.net.trace import Trace
from hybridnet.plan import Weights
from hybridnet.storage import Array, Version, aligned_empty


class LiveBlobs:
    def __init__(self, engine: Engine) -> None:
        self._engine, structure = engine, engine.structure
        self.blobs: dict[str, Blob] = {}
        for name, owner in structure.memory_of.items():
            self.blobs[name] = Blob.zeros(structure.declared_shapes[name])
            self.blobs[name].storage = self.blobs[owner].storage
        self._promises: weakref.WeakKeyDictionary[Stage, _Promises] = weakref.WeakKeyDictionary()

    def run(self, route: Route, inputs: Mapping[str, Array]) -> None:
        """Copy the arrays into the blobs of those names, and run the route's layers."""
        for step in route.steps:
            if isinstance(step, Stage) and step in self._promises:
                self._promises[step].renew(None)  # So the old inputs need not be preserved.
        for name, array in inputs.items():
            self._write(name, array)
        weights = self._engine.weights()
        for step in route.steps:
            if isinstance(step, HostLayer):
                bottoms = [self._read(name) for name in step.bottom_names]
                tops = self._engine.compute_on_host(step, bottoms)
                for name, array in zip(step.top_names, tops, strict=True):
                    self._write(name, array)
            else:
                self._run_stage(step, weights)

    def _read(self, name: str) -> Array:
        self.blobs[name].storage.was_read = True
        return self.blobs[name].read()

    def _write(self, name: str, array: Array) -> None:
        blob = self.blobs[name]
        if blob.storage.is_borrowed:  # Never write to an array that came from `set`.
            blob.storage.replace(blob.storage.size)
        blob.resize(array.shape)
        blob.write()[...] = array

    def _run_stage(self, stage: Stage, weights: Weights) -> None:
        blobs = self.blobs
        trace = self._engine.trace(stage, [blobs[name].shape for name in stage.given])
        if (promises := self._promises.get(stage)) is None:
            promises = self._promises[stage] = _Promises(self._engine)
        inputs = []
        for memory, value in trace.inputs.items():
            inputs.append(blobs[memory].storage.version(value.size))
            blobs[memory].storage.was_read = True
        if promises.shaped_for != (trace, Blob.shape_changes):
            for name, shape in trace.shapes.items():
                blobs[name].resize(shape)
            promises.shaped_for = (trace, Blob.shape_changes)

        outputs, skipped = {}, []
        all_stand = len(promises.kept) + len(promises.standing) == len(trace.values)
        for memory in promises.kept if all_stand else trace.values:
            storage = blobs[memory].storage
            if storage.is_watched() or memory in stage.results:
                room = storage.with_room_for(trace.values[memory].size)
                outputs[memory] = room.write(overwrite=True)
            else:
                skipped.append(memory)
        # Only now do the versions hold copies of any inputs that are about to be overwritten.
        arrays = _apart_from(outputs.values(), [version.values for version in inputs])
        self._engine.compute(trace, arrays, outputs, weights)

        promises.kept = list(outputs)
        promises.renew(_Pass(trace, inputs, weights))
        for memory in skipped:
            blobs[memory].storage.pending = promises.make(memory)


def _apart_from(outputs: Collection[Array], inputs: list[Array]) -> list[Array]:
    """A script can set two blobs to one array."""
    return [x.copy() if any(np.may_share_memory(x, y) for y in outputs) else x for x in inputs]


class _Pass(NamedTuple):
    trace: Trace
    inputs: list[Version]
    weights: Weights


class _Promises:
    """The blobs that one stage skips, and all that it takes to compute them later."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.shaped_for: tuple[Trace, int] | None = None
        self.kept: list[str] = []
        # A storage drops its promise when it is read or overwritten, which removes it here.
        self.standing: weakref.WeakValueDictionary[str, Callable[[], Array]]
        self.standing = weakref.WeakValueDictionary()
        self.renew(None)

    def renew(self, latest: _Pass | None) -> None:
        self._latest = latest
        self._computed: dict[str, Array] | None = None

    def make(self, memory: str) -> Callable[[], Array]:
        promise = self.standing[memory] = functools.partial(self._values_of, memory)
        return promise

    def _values_of(self, memory: str) -> Array:
        if self._latest is None:  # The pass failed.
            return np.zeros(0, np.float32)
        if self._computed is None or memory not in self._computed:
            trace, inputs, weights = self._latest
            # A script that reads a second blob often reads them all: one pass serves the rest.
            memories = [memory] if self._computed is None else sorted(self.standing)
            outputs = {name: aligned_empty(trace.values[name].shape) for name in memories}
            self._engine.compute(trace, [version.values for version in inputs], outputs, weights)
            self._computed = outputs
        return self._computed.pop(memory)
