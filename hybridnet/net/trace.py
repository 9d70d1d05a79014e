"""Recording layers as a graph of ops, for one set of input shapes."""

from collections.abc import Hashable, Mapping

from hybridnet.graph import Value, in_order, leaf
from hybridnet.layers import GraphLayer, HostLayer, Layer, Source
from hybridnet.primitives.movement import reshape
from hybridnet.primitives.noise import SEED
from hybridnet.tensor import Shape


class Recording:
    """What a plan is made from. `Structure.storage_of` finds each of its memories."""

    def __init__(self) -> None:
        self.inputs: dict[Hashable, Value] = {}  # Each memory that is read before it is written.
        self.values: dict[Hashable, Value] = {}  # What each written memory holds at the end.
        self._seen: set[Value] = set()

    def value_of(self, wanted: Hashable) -> Value:
        return wanted if isinstance(wanted, Value) else self.values[wanted]

    def to_plan(self, wanted: tuple[Hashable, ...]) -> list[Value]:
        """Return values that equal the wanted ones."""
        return list(map(self.value_of, wanted))

    def _held_by(self, memory: Hashable, shape: Shape) -> Value:
        value = self.values.get(memory) or self.inputs.setdefault(memory, leaf(memory, shape))
        return reshape(value, shape)

    def _claim(self, values: list[Value], label: str) -> list[Value]:
        """Label, and return, all that the values need and no earlier ones did."""
        new = in_order(values, seen=self._seen)
        for value in new:
            value.label = label or value.label
        return new


class Trace(Recording):
    """Follows the value in each memory, so in-place layers and shared memory act as in Caffe."""

    def __init__(self, memory_of: Mapping[str, str], given: Mapping[str, Shape]) -> None:
        super().__init__()
        self.memory_of, self._given = memory_of, given
        self.tops: dict[str, Value] = {}
        self.shapes: dict[str, Shape] = {}  # Of each top.
        self.operands: dict[Layer, list[Value]] = {}  # Each graph layer's bottoms and state.
        self.state: list[Hashable] = []  # The memories that carry over from pass to pass.

    def add(self, layer: Layer) -> list[Value]:
        """Record a layer and return the values that it adds. A host layer's tops are leaves."""
        bottoms = [self.read(name) for name in layer.bottom_names]
        shapes = [x.shape for x in bottoms]
        if isinstance(layer, GraphLayer):
            state = [blob.storage for blob in layer.state]
            self.operands[layer] = [
                *bottoms,
                *map(self._held_by, state, layer.state_shapes(shapes)),
            ]
            results = layer.record(self.operands[layer])
            self.values.update(zip(state, results[len(layer.top_names) :], strict=False))
            self.state += state
        else:
            assert isinstance(layer, HostLayer)
            tops = zip(layer.top_names, layer.top_shapes(shapes), strict=True)
            given = self._given if isinstance(layer, Source) else {}
            results = [leaf(name, given.get(name, shape)) for name, shape in tops]
        new = self._claim(results, layer.name)
        if SEED in new:
            self.inputs[SEED.source] = SEED
        for name, value in zip(layer.top_names, results, strict=False):
            self.tops[name], self.shapes[name] = value, value.shape
            if not layer.shares_memory:
                self.values[self.memory_of[name]] = value
        return new

    def read(self, name: str) -> Value:
        shape = self.shapes[name] if name in self.shapes else self._given[name]
        return self._held_by(self.memory_of[name], shape)
