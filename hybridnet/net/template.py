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
from hybridnet.layers.registry import is_built_in
from hybridnet.net.trace import Trace
from hybridnet.plan.rewrite import fused
from hybridnet.primitives.convolution import conv
from hybridnet.primitives.movement import joined, permuted
from hybridnet.primitives.pooling import Rounding, pool
from hybridnet.primitives.reduction import lrn, softmax
from hybridnet.tensor import Shape

_CACHED_OUTPUTS = 8  # Sets of them, for each of which the graph is fused anew.


def ignores_sizes(layer: Layer) -> bool:
    """The promise does not cover a user's subclass, or weights that a script has reshaped."""
    if not (isinstance(layer, GraphLayer) and layer.ignores_sizes and is_built_in(type(layer))):
        return False
    return [blob.shape for blob in layer.blobs] == [filler.shape for filler in layer.fillers]


class Template:
    """The trace of layers that all ignore sizes."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        bottoms = itertools.chain(*trace.operands.values())  # Some have since been overwritten.
        self._order = Graph([*bottoms, *trace.tops.values()]).order
        self._is_resizable = all(map(_has_no_sizes, self._order))
        # An op would broadcast blobs that its layer wants to have one shape.
        blobs = ([*filter(is_variable, x.inputs)] for x in self._order if x.op and x.op.elementwise)
        self._alike = [group for group in blobs if len(group) > 1]
        self.fused = functools.lru_cache(_CACHED_OUTPUTS)(functools.partial(_fused, trace))

    def resized(self, given: Mapping[str, Shape]) -> Trace | None:
        """Return what recording would give; or None, and then recording must tell."""
        shapes = self._by_memory(given)
        if not self._is_resizable or shapes is None:
            return None
        leaves = {}
        for memory, old in self.trace.inputs.items():
            shape = shapes.get(memory, ())  # Noise and state have none.
            if not (len(shape) == len(old.shape) == 4 and shape[1] == old.shape[1]):
                return None
            leaves[old] = leaf(memory, shape)
        try:
            values = _with_leaves(leaves, self._order, self._order)
        except ShapeError:
            return None
        new = dict(zip(self._order, values, strict=True))
        if any(len({new[x].shape for x in group}) > 1 for group in self._alike):
            return None
        trace = _Resized(self, given, leaves, new)
        return None if self._by_memory({**given, **trace.shapes}) is None else trace

    def _by_memory(self, blobs: Mapping[str, Shape]) -> dict[Hashable, Shape] | None:
        """Return None if one memory has two shapes, since reading it would then take an op."""
        pairs = {(self.trace.memory_of[name], shape) for name, shape in blobs.items()}
        shapes: dict[Hashable, Shape] = dict(pairs)
        return shapes if len(shapes) == len(pairs) else None


class _Resized(Trace):
    def __init__(
        self,
        template: Template,
        given: Mapping[str, Shape],
        leaves: dict[Value, Value],
        new: dict[Value, Value],
    ) -> None:
        old, self._fused, self._leaves = template.trace, template.fused, leaves
        super().__init__(old.memory_of, given)
        self.inputs = {memory: new[x] for memory, x in old.inputs.items()}
        self.values = {memory: new[x] for memory, x in old.values.items()}
        self.tops = {name: new[x] for name, x in old.tops.items()}
        self.shapes = {name: x.shape for name, x in self.tops.items()}
        self.operands = {layer: [*map(new.__getitem__, xs)] for layer, xs in old.operands.items()}

    def to_plan(self, wanted: tuple[Hashable, ...]) -> list[Value]:
        if not all(memory in self.values for memory in wanted):
            return super().to_plan(wanted)
        graph = self._fused(wanted)
        return _with_leaves(self._leaves, graph.order, graph.outputs)


def _fused(trace: Trace, wanted: tuple[Hashable, ...]) -> Graph:
    return fused(Graph(trace.to_plan(wanted)))


def _with_leaves(new: dict[Value, Value], order: list[Value], outputs: list[Value]) -> list[Value]:
    return rebuild(order, outputs, new.get)  # Any other value stays as it has been rebuilt.


def _has_no_sizes(value: Value) -> bool:
    if value.op is pool:
        return isinstance(value.attributes["size"], Rounding)
    return (
        value.op is None
        or value.op.elementwise
        or value.op in (conv, joined, lrn, permuted, softmax)
    )
