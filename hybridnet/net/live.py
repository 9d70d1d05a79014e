"""Passes over a net's own blobs, which no script can tell from running one layer at a time.

A plan writes only the blobs that the script is likely to look at. Each other blob holds a promise
to compute it, from the inputs and weights of the pass, if anything ever reads it. Promises last
from pass to pass, so a pass spends no time on the blobs that nobody has touched.
"""

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import NamedTuple

from hybridnet.blob import Blob
from hybridnet.errors import HybridnetError
from hybridnet.host_memory import Array, Memory, Version
from hybridnet.layers import HostLayer
from hybridnet.net.engine import Engine
from hybridnet.net.route import Route, Stage
from hybridnet.net.structure import Structure
from hybridnet.net.trace import Trace
from hybridnet.plan import Weights
from hybridnet.storage import apart_from, empty_on
from hybridnet.tensor import Tensor


class LiveBlobs:
    def __init__(self, structure: Structure) -> None:
        self.blobs: dict[str, Blob] = {}
        for name, owner in structure.memory_of.items():
            self.blobs[name] = Blob.zeros(structure.declared_shapes[name])
            self.blobs[name].storage = self.blobs[owner].storage
        self._promises: weakref.WeakKeyDictionary[Stage, _Promises] = weakref.WeakKeyDictionary()

    def run(self, engine: Engine, route: Route, inputs: Mapping[str, Array | Tensor]) -> None:
        """Copy the arrays into the blobs of those names, and run the route's layers."""
        weights, first = engine.weights(), next(iter(route.steps), None)
        if inputs and isinstance(first, Stage) and first in self._promises:
            # Once the stage is sure to run, its old inputs need not be preserved.
            engine.trace(first, [inputs.get(name, self.blobs[name]).shape for name in first.given])
            self._promises[first].renew(None)
        for name, array in inputs.items():
            self._write(name, array)
        for step in route.steps:
            if isinstance(step, HostLayer):
                bottoms = [self._read(name) for name in step.bottom_names]
                tops = engine.compute_on_host(step, bottoms)
                for name, array in zip(step.top_names, tops, strict=True):
                    self._write(name, array)
            else:
                self._run_stage(engine, step, weights)

    def _read(self, name: str) -> Array:
        self.blobs[name].storage.was_read = True
        return self.blobs[name].read()

    def _write(self, name: str, array: Array | Tensor) -> None:
        blob = self.blobs[name]
        if blob.storage.is_borrowed:  # Never write to an array that came from `set`.
            blob.storage.replace(blob.storage.host.size)
        blob.resize(array.shape)
        blob.assign(array)

    def _run_stage(self, engine: Engine, stage: Stage, weights: Weights) -> None:
        blobs, device = self.blobs, engine.target.device
        trace = engine.trace(stage, [blobs[name].shape for name in stage.given])
        if (promises := self._promises.get(stage)) is None:
            promises = self._promises[stage] = _Promises()
        inputs = []
        for memory, value in trace.inputs.items():
            inputs.append(blobs[memory].storage.snapshot(device, value.size))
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
                outputs[memory] = storage.write(device, trace.values[memory].size)
            else:
                skipped.append(memory)
        # Before computing, so that an interrupt finds every promise in order.
        promises.kept = list(outputs)
        promises.renew(_Pass(engine, trace, inputs, weights))
        for memory in skipped:
            blobs[memory].storage.pending = promises.make(memory)

        # Only now do the versions hold copies of any inputs that are about to be overwritten.
        arrays = apart_from(outputs.values(), [version.values for version in inputs])
        engine.compute(trace, arrays, outputs, weights)
        for memory in outputs:
            blobs[memory].storage.written()


class _Pass(NamedTuple):
    engine: Engine
    trace: Trace
    inputs: list[Version]
    weights: Weights


class _Promises:
    """The blobs that one stage skips, and all that it takes to compute them later."""

    def __init__(self) -> None:
        self.shaped_for: tuple[Trace, int] | None = None
        self.kept: list[str] = []
        # A storage drops its promise when it is read or overwritten, which removes it here.
        self.standing: weakref.WeakValueDictionary[str, Callable[[], Memory]]
        self.standing = weakref.WeakValueDictionary()
        self.renew(None)

    def renew(self, latest: _Pass | None) -> None:
        self._latest = latest
        self._computed: dict[str, Memory] | None = None

    def make(self, memory: str) -> Callable[[], Memory]:
        promise = self.standing[memory] = functools.partial(self._values_of, memory)
        return promise

    def _values_of(self, memory: str) -> Memory:
        if self._latest is None:
            raise HybridnetError(
                f"The pass that was to compute {memory!r} was cut short. Run it again."
            )
        if self._computed is None or memory not in self._computed:
            engine, trace, inputs, weights = self._latest
            # A script that reads a second blob often reads them all: one pass serves the rest.
            memories = [memory] if self._computed is None else sorted(self.standing)
            outputs = {x: empty_on(engine.target.device, trace.values[x].size) for x in memories}
            engine.compute(trace, [version.values for version in inputs], outputs, weights)
            self._computed = outputs
        return self._computed.pop(memory)
