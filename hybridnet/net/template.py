"""Giving a fully convolutional stage a new size, without asking its layers again.

A detector's image pyramid brings new sizes with every photo. Recording and fusing the layers for
each would take longer than running them.
"""

import functools
from collections.abc import Hashable, Iterable, Mapping

from hybridnet.errors import ShapeError
from hybridnet.graph import Graph, Value, is_variable, leaf, rebuild
from hybridnet.net.trace import Trace
from hybridnet.plan.rewrite import fused
from hybridnet.primitives.convolution import conv
from hybridnet.primitives.movement import joined, permuted
from hybridnet.primitives.pooling import Rounding, pool
from hybridnet.primitives.reduction import lrn, softmax
from hybridnet.tensor import Shape

_CACHED_OUTPUTS = 8  # Sets of them, for each of which the graph is fused anew.


class Template:
    """The trace of layers that all have ``ignores_sizes``."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._order = Graph([*trace.inputs.values(), *trace.tops.values(), *_read(trace)]).order
        # An op would broadcast two blobs that its layer wants alike.
        self._meetings = [x for x in self._order if x.op and x.op.elementwise and _blobs(x)[1:]]
        self.fused = functools.lru_cache(_CACHED_OUTPUTS)(functools.partial(_fused, trace))
        self._is_resizable = all(map(_has_no_sizes, self._order))

    def resized(self, given: Mapping[str, Shape]) -> Trace | None:
        """Return what recording would give; or None, and then recording must tell."""
        shapes: dict[Hashable, Shape] = {self.trace.memory_of[x]: given[x] for x in given}
        if not self._is_resizable or len(shapes) < len(given):
            return None
        leaves = {}
        for memory, old in self.trace.inputs.items():
            shape = shapes.get(memory, ())  # Noise and state have none.
            if not (len(shape) == len(old.shape) == 4 and shape[1] == old.shape[1]):
                return None
            leaves[old] = leaf(memory, shape)
        try:
            new = dict(zip(self._order, _on(leaves, self._order, self._order), strict=True))
        except ShapeError:
            return None
        if any(len({new[y].shape for y in _blobs(x)}) > 1 for x in self._meetings):
            return None
        return _Resized(self, given, leaves, new)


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
        return _on(self._leaves, graph.order, graph.outputs)


def _fused(trace: Trace, wanted: tuple[Hashable, ...]) -> Graph:
    return fused(Graph(trace.to_plan(wanted)))


def _on(leaves: dict[Value, Value], order: list[Value], outputs: list[Value]) -> list[Value]:
    return rebuild(order, outputs, leaves.get)


def _read(trace: Trace) -> Iterable[Value]:
    """With those that a later layer overwrote."""
    return (x for operands in trace.operands.values() for x in operands)


def _blobs(value: Value) -> list[Value]:
    return list(filter(is_variable, value.inputs))


def _has_no_sizes(value: Value) -> bool:
    if value.op is pool:
        return isinstance(value.attributes["size"], Rounding)
    return (
        value.op is None
        or value.op.elementwise
        or value.op in (conv, joined, lrn, permuted, softmax)
    )
