"""Giving a fully convolutional stage a new size, without asking its layers again.

A detector's image pyramid brings new sizes with every photo. Recording and fusing the layers for
each would take longer than running them.
"""

import functools
import itertools
from collections.abc import Hashable, Mapping

from hybridnet.errors import ShapeError
from hybridnet.graph import Graph, Value, is_variable, leaf, rebuild
from hybridnet.layers import GraphLayer, Layer
from hybridnet.layers.convolution import Convolution
from hybridnet.layers.layout import Concat
from hybridnet.layers.pooling import Pooling
from hybridnet.layers.registry import is_built_in
from hybridnet.net.trace import Trace
from hybridnet.plan.rewrite import fused
from hybridnet.primitives.convolution import conv
from hybridnet.primitives.movement import joined, permuted
from hybridnet.primitives.pooling import Rounding, pool
from hybridnet.primitives.reduction import lrn, softmax
from hybridnet.tensor import Shape

_CACHED_OUTPUTS = 8  # Sets of them, for each of which the graph is fused anew.


Substitutes = dict[Value, Value]


def ignores_sizes(layer: Layer) -> bool:
    """The promise does not cover a user's subclass, or weights that a script has reshaped."""
    if not (isinstance(layer, GraphLayer) and layer.ignores_sizes and is_built_in(type(layer))):
        return False
    is_in_place = not {*layer.top_names}.isdisjoint(layer.bottom_names)
    if is_in_place and isinstance(layer, Concat | Convolution | Pooling):
        return False  # Its memory would have two shapes, and reading it as the first takes an op.
    return [blob.shape for blob in layer.blobs] == [filler.shape for filler in layer.fillers]


class Template:
    """The trace of layers that all ignore sizes. Where it gives None, recording must tell."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        bottoms = itertools.chain(*trace.operands.values())  # Some have since been overwritten.
        self._whole = _Resizable(Graph([*bottoms, *trace.tops.values()]))
        self._is_resizable = all(map(_has_no_sizes, self._whole.graph.order))
        self._fused = functools.lru_cache(_CACHED_OUTPUTS)(
            lambda wanted: _Resizable(fused(Graph(trace.to_plan(wanted))))
        )

    def resized(self, given: Mapping[str, Shape]) -> Trace | None:
        """Return what recording would give."""
        if (leaves := self._leaves(given)) is None or (new := self._whole.on(leaves)) is None:
            return None
        old, trace = self._trace, _Resized(self, self._trace.memory_of, given)
        trace.inputs = {memory: new[x] for memory, x in old.inputs.items()}
        trace.values = {memory: new[x] for memory, x in old.values.items()}
        trace.shapes = {name: new[x].shape for name, x in old.tops.items()}
        trace.operands = {layer: [new[x] for x in xs] for layer, xs in old.operands.items()}
        return trace

    def outline(self, given: Mapping[str, Shape], wanted: tuple[Hashable, ...]) -> Trace | None:
        """Return a trace of only its inputs and the wanted memories, which are already fused."""
        if (leaves := self._leaves(given)) is None:
            return None
        if (new := (resizable := self._fused(wanted)).on(leaves)) is None:
            return None
        old, trace = self._trace, Trace(self._trace.memory_of, given)
        trace.inputs = {memory: leaves[x] for memory, x in old.inputs.items()}
        trace.values = dict(zip(wanted, map(new.__getitem__, resizable.graph.outputs), strict=True))
        held = trace.inputs | trace.values
        trace.shapes = {name: x.shape for name in old.tops if (x := held.get(old.memory_of[name]))}
        return trace

    def _leaves(self, given: Mapping[str, Shape]) -> Substitutes | None:
        shapes: dict[Hashable, Shape] = {self._trace.memory_of[x]: given[x] for x in given}
        if not self._is_resizable or len(shapes) < len(given):
            return None
        leaves = {}
        for memory, old in self._trace.inputs.items():
            shape = shapes.get(memory, ())  # Noise and state have none.
            if not (len(shape) == len(old.shape) == 4 and shape[1] == old.shape[1]):
                return None
            leaves[old] = leaf(memory, shape)
        return leaves


class _Resized(Trace):
    def __init__(
        self, template: Template, memory_of: Mapping[str, str], given: Mapping[str, Shape]
    ) -> None:
        super().__init__(memory_of, given)
        self._template = template

    def to_plan(self, wanted: tuple[Hashable, ...]) -> list[Value]:
        are_memories = all(x in self.values for x in wanted)
        outline = self._template.outline(self._given, wanted) if are_memories else None
        return outline.to_plan(wanted) if outline else super().to_plan(wanted)


class _Resizable:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # An op would broadcast blobs that its layer wants to have one shape.
        blobs = ([*filter(is_variable, x.inputs)] for x in graph.order if x.op and x.op.elementwise)
        self._alike = [group for group in blobs if len(group) > 1]

    def on(self, leaves: Substitutes) -> Substitutes | None:
        """Return what each value becomes, if the new shapes fit."""
        order = self.graph.order
        try:
            values = rebuild(order, order, leaves.get)  # All but the leaves stay as rebuilt.
        except ShapeError:
            return None
        new = dict(zip(order, values, strict=True))
        fits = all(len({new[x].shape for x in group}) == 1 for group in self._alike)
        return new if fits else None


def _has_no_sizes(value: Value) -> bool:
    if value.op is pool:
        return isinstance(value.attributes["size"], Rounding)
    return (
        value.op is None
        or value.op.elementwise
        or value.op in (conv, joined, lrn, permuted, softmax)
    )
