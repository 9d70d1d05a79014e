"""Recording layers as a graph of ops, for one set of input shapes."""

from collections.abc import Mapping

from hybridnet.graph import Value, in_order, leaf
from hybridnet.layers import GraphLayer, HostLayer, Layer, Source
from hybridnet.primitives.movement import reshape
from hybridnet.tensor import Shape


class Trace:
    """Follows the value in each memory, so in-place layers and shared memory act as in Caffe."""

    def __init__(self, memory_of: Mapping[str, str], given: Mapping[str, Shape]) -> None:
        self._memory_of, self._given = memory_of, given
        self.shapes: dict[str, Shape] = {}  # Of each top.
        self.inputs: dict[str, Value] = {}  # Each memory that is read before it is written.
        self.values: dict[str, Value] = {}  # What each written memory holds at the end.
        self._seen: set[Value] = set()

    def add(self, layer: Layer) -> list[Value]:
        """Record a layer and return the values that it adds. A host layer's tops are leaves."""
        bottoms = [self.read(name) for name in layer.bottom_names]
        if isinstance(layer, GraphLayer):
            result = layer.forward(bottoms)
            tops = [result] if isinstance(result, Value) else result
        else:
            assert isinstance(layer, HostLayer)
            shapes = zip(layer.top_names, layer.top_shapes([x.shape for x in bottoms]), strict=True)
            given = self._given if isinstance(layer, Source) else {}
            tops = [leaf(name, given.get(name, shape)) for name, shape in shapes]
        new = [x for x in in_order(tops, lambda x: x not in self._seen) if x not in self._seen]
        self._seen.update(new)
        for value in new:
            value.label = layer.name
        for name, value in zip(layer.top_names, tops, strict=True):
            self.shapes[name] = value.shape
            if not layer.shares_memory:
                self.values[self._memory_of[name]] = value
        return new

    def read(self, name: str) -> Value:
        shape = self.shapes[name] if name in self.shapes else self._given[name]
        memory = self._memory_of[name]
        value = self.values.get(memory) or self.inputs.setdefault(memory, leaf(memory, shape))
        return reshape(value, shape)
