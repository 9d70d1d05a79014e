"""Forward passes over a net's own blobs, which no script can tell from one layer at a time."""

import weakref
from collections.abc import Mapping

from hybridnet.blob import Blob
from hybridnet.host_memory import Array
from hybridnet.layers import HostLayer, Layer
from hybridnet.layers.fillers import pass_generator
from hybridnet.net.backward_trace import Origin
from hybridnet.net.engine import Engine
from hybridnet.net.promises import Pass, Promises
from hybridnet.net.route import Route, Stage
from hybridnet.net.structure import Structure
from hybridnet.net.trace import Trace
from hybridnet.plan import Weights
from hybridnet.primitives.noise import SEED, draw_seed
from hybridnet.storage import apart_from, empty_on
from hybridnet.tensor import Tensor


class _StagePromises(Promises):
    shaped_for: tuple[Trace, int] | None = None


class LiveBlobs:
    def __init__(self, structure: Structure) -> None:
        self._structure, self.blobs = structure, structure.blobs
        self._promises: weakref.WeakKeyDictionary[Stage, _StagePromises] = (
            weakref.WeakKeyDictionary()
        )
        self._last_run: dict[Layer, Promises] = {}
        self._last_stage: Stage | None = None

    def run(self, engine: Engine, route: Route, inputs: Mapping[str, Array | Tensor]) -> None:
        """Copy the arrays into the blobs of those names, and run the route's layers."""
        weights, first = engine.weights(), next(iter(route.steps), None)
        if inputs and isinstance(first, Stage):
            # Once the stage is sure to run, its old inputs need not be preserved.
            engine.trace(first, [inputs.get(name, self.blobs[name]).shape for name in first.given])
            if first in self._promises:
                self._promises[first].forget()
        for name, array in inputs.items():
            self.blobs[name].overwrite(array)
        for step in route.steps:
            if isinstance(step, HostLayer):
                bottoms, tops = map(
                    self._structure.blobs_named, (step.bottom_names, step.top_names)
                )
                engine.run_on_host(step, bottoms, tops)
            else:
                self._run_stage(engine, step, weights)

    def reshape(self, engine: Engine) -> None:
        structure = self._structure
        engine.forget_outdated_traces()
        for step in engine.route_between(None, None, ()).steps:
            if isinstance(step, HostLayer):
                with structure.blaming(step.spec):
                    step.reshape(*map(structure.blobs_named, (step.bottom_names, step.top_names)))
                continue
            for name, shape in self._trace(engine, step).shapes.items():
                self.blobs[name].resize(shape)

    def last_run_of(self, layer: Layer, engine: Engine) -> Promises:
        """A layer that never ran counts as having run on the blobs as they are."""
        if (promises := self._last_run.get(layer)) is None:
            stage, promises = Stage(self._structure, [layer], ()), Promises()
            promises.begin(self._pass(engine, self._trace(engine, stage), engine.weights()))
        return promises

    def _trace(self, engine: Engine, stage: Stage) -> Trace:
        return engine.trace(stage, [self.blobs[name].shape for name in stage.given])

    def _pass(self, engine: Engine, trace: Trace, weights: Weights) -> Pass:
        if SEED.source in trace.inputs:
            self._structure.seed.assign(draw_seed(pass_generator()))
        versions = []
        for memory, value in trace.inputs.items() if trace.values else ():  # Views read nothing.
            storage = self._structure.storage_of(memory)
            versions.append(storage.snapshot(engine.target.device, value.size))
            storage.was_read = True
        return Pass(engine.runner, trace, lambda: [version.values for version in versions], weights)

    def _run_stage(self, engine: Engine, stage: Stage, weights: Weights) -> None:
        trace = self._trace(engine, stage)
        if (promises := self._promises.get(stage)) is None:
            promises = self._promises[stage] = _StagePromises()
        latest = self._pass(engine, trace, weights)
        if promises.shaped_for != (trace, Blob.shape_changes):
            for name, shape in trace.shapes.items():
                self.blobs[name].resize(shape)
            promises.shaped_for = (trace, Blob.shape_changes)
        if stage is not self._last_stage:
            self._last_run.update(dict.fromkeys(stage.layers, promises))
            self._last_stage = stage

        # Before computing, so that an interrupt finds every promise in order.
        promises.begin(latest)
        if not trace.values:
            return
        saved, latest.saved = latest.saved, {}
        outputs = promises.outputs(self._structure.storage_of, {*stage.results, *trace.state})
        if engine.is_training and not saved:  # So that a first pass rounds as later ones do.
            needed = engine.needed_by_backward(Origin(trace, frozenset(promises.standing)))
            saved = {x: empty_on(engine.target.device, x.size) for x in needed}
        # Only now do the versions hold copies of any inputs that are about to be overwritten. What
        # is left are arrays that a script gave to two blobs.
        tops = [array for memory, array in outputs.items() if isinstance(memory, str)]
        engine.runner.compute(trace, apart_from(tops, latest.inputs()), outputs | saved, weights)
        latest.saved = saved
        for memory in outputs:
            self._structure.storage_of(memory).written()
