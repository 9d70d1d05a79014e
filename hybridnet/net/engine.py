"""From layers to traces, and the caches that make the second pass cheap."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hybridnet.blob import Blob
from hybridnet.collector import collector_paused
from hybridnet.errors import ShapeError
from hybridnet.forks import own_lock
from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.layers import ArrayLayer, GraphLayer, HostLayer, Layer
from hybridnet.net.backward_trace import BackwardTrace, Origin
from hybridnet.net.flow import BackwardRoute, BackwardStage
from hybridnet.net.route import Stage, route_between, route_to
from hybridnet.net.runner import CACHED_PLANS, Runner
from hybridnet.net.structure import Structure
from hybridnet.net.template import Template, ignores_sizes
from hybridnet.net.trace import Trace
from hybridnet.plan import Target, Weights
from hybridnet.plan.calibration import Reaches
from hybridnet.tensor import Shape


class Engine:
    """Records the stages of one net for one device. Threads may share it."""

    _lock = own_lock()

    def __init__(
        self, structure: Structure, target: Target, is_training: bool, reaches: Reaches
    ) -> None:
        self.structure, self.target, self.is_training = structure, target, is_training
        self._weights: Weights | None = None
        self._traced_with: list[Shape] = []  # The shapes of the weights.
        self.rerun: Callable[[Hashable, Any], dict[str, Array] | None] | None = None
        self.runner = Runner(target, is_training, reaches)
        # These hold no reference to the engine, so that a net's memory is freed when it is dropped.
        cached = functools.lru_cache(CACHED_PLANS)
        self.route_between = cached(functools.partial(route_between, structure))
        self.route_to = cached(functools.partial(route_to, structure))
        self.backward_route = cached(functools.partial(BackwardRoute, structure))
        self.backward_trace = cached(functools.partial(BackwardTrace, structure))
        self._template = cached(functools.partial(_template, structure))
        self._trace = cached(functools.partial(_trace_stage, structure, self._template))

    def weights(self) -> Weights:
        """Return a snapshot of the weights as they are now."""
        with self._lock:
            old = self._weights
            new = (
                Weights(self._weight_blobs(), self.target.device)
                if old is None
                else old.refreshed()
            )
            if new is not old:
                self.rerun = None  # It holds the old packed weights.
                self.forget_outdated_traces()
            self._weights = new
            return new

    def forget_outdated_traces(self) -> None:
        """A script may have reshaped some weights. `weights` does this too."""
        with self._lock:
            shapes = [blob.shape for blob in self._weight_blobs()]
            if shapes != self._traced_with:
                self._template.cache_clear()
                self._trace.cache_clear()
                self._traced_with = shapes

    def _weight_blobs(self) -> Iterable[Blob]:
        layers = (x for x in self.structure.layers if isinstance(x, GraphLayer))
        return (blob for x in layers for blob in x.blobs if blob not in x.state)

    def trace(self, stage: Stage, shapes: Iterable[Shape], *, only_results: bool = False) -> Trace:
        """Record a stage, given the shape of each blob in ``stage.given``."""
        with self._lock:
            return self._trace(stage, tuple(shapes), only_results)

    def needed_by_backward(self, origin: Origin) -> list[Value]:
        """Return what a whole backward pass may ask of a stage that is about to run."""
        needed = []
        for stage in self.backward_route(None, None, ()).steps:
            if (
                isinstance(stage, BackwardStage)
                and stage.flows.keys() <= origin.trace.operands.keys()
            ):
                zeros = tuple(diff not in stage.given for diff in stage.diffs)
                trace = self.backward_trace(stage, (origin,) * len(stage.flows), zeros)
                needed += [saved.value for saved in trace.saved if saved.value.op is not None]
        return needed

    def run_on_host(self, layer: HostLayer, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        with self.structure.blaming(layer.spec):
            layer.check_bottoms([blob.shape for blob in bottom])
            for blob in bottom:
                blob.storage.was_read = True
            layer.forward(bottom, top)

    def results_of(self, layer: ArrayLayer, bottom: Sequence[Array]) -> list[Array]:
        with self.structure.blaming(layer.spec):
            layer.check_bottoms([x.shape for x in bottom])
            return [np.asarray(x, np.float32, order="C") for x in layer.results(bottom)]


@collector_paused()
def record(structure: Structure, layers: Iterable[Layer], given: Mapping[str, Shape]) -> Trace:
    """Trace layers. If they do not fit the given shapes, say which shapes would."""
    trace = Trace(structure.memory_of, given)
    try:
        for layer in layers:
            with structure.blaming(layer.spec):
                trace.add(layer)
    except ShapeError as error:
        hints = [
            _size_hint(name, shape, structure.declared_shapes[name])
            for name, shape in given.items()
            if name in structure.feeds and shape != structure.declared_shapes[name]
        ]
        raise ShapeError(" ".join([str(error), *hints])) from None
    return trace


def _size_hint(name: str, shape: Shape, declared: Shape) -> str:
    hint = f"The input {name!r} is {shape}, and the net was defined for {declared}."
    if len(declared) == 4 and shape[-1:] == declared[1:2] != shape[1:2]:
        hint += " Channels come before height and width: try transpose(0, 3, 1, 2)."
    return hint


def _template(structure: Structure, stage: Stage) -> Template | None:
    """It has the declared shapes, so that no result depends on which sizes came before."""
    if not all(map(ignores_sizes, stage.layers)):
        return None
    try:
        return Template(record(structure, stage.layers, structure.declared_shapes))
    except ShapeError:  # A blob's declared shape is its last, and a later stage may change it.
        return None


def _trace_stage(
    structure: Structure,
    template_of: Callable[[Stage], Template | None],
    stage: Stage,
    shapes: tuple[Shape, ...],
    only_results: bool,
) -> Trace:
    given, trace = dict(zip(stage.given, shapes, strict=True)), None
    is_new = not given.items() <= structure.declared_shapes.items()
    if is_new and (template := template_of(stage)):
        trace = (
            template.outline(given, tuple(stage.results))
            if only_results
            else template.resized(given)
        )
    return trace or record(structure, stage.layers, given)
