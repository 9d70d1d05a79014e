"""What never changes in a net: its layers and blobs, their wiring, and what shares memory."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hybridnet.blob import Blob
from hybridnet.collector import collector_paused
from hybridnet.errors import HybridnetError, ModelError, UnknownNameError, allocating, did_you_mean
from hybridnet.formats import schema
from hybridnet.formats.prototxt import Definition
from hybridnet.layers import HostLayer, Layer, Source, create_layer
from hybridnet.net.trace import Trace
from hybridnet.primitives.noise import SEED
from hybridnet.storage import Storage
from hybridnet.wiring import wire

Place = str | int | None  # A layer's name or index; None is the net's first or last.


class Diff(NamedTuple):
    """The name of a memory that holds a diff."""

    owner: str


class Structure:
    @collector_paused()
    def __init__(self, definition: Definition, phase: int, level: int, stages: Sequence[str]):
        self.definition = definition
        self.layers: list[Layer] = []
        # For each blob, the blob that owns its memory. A memory goes by its owner's name.
        self.memory_of: dict[str, str] = {}
        self.diff_of: dict[str, Diff] = {}
        self.blobs: dict[str, Blob] = {}
        self.seed = Blob.zeros(SEED.shape)  # Of the latest pass that drew random values.
        self.last_writer: dict[str, int] = {}  # For each memory, the index of a layer.
        # Backward plans end with the layers of these indices.
        self.backward_cuts: Sequence[int] = ()
        unread: set[str] = set()
        trace = Trace(self.memory_of, {})
        for spec in wire(definition, phase, level, stages):
            with self.blaming(spec):
                layer = create_layer(spec, definition.path, len(self.layers))
                layer.setup([trace.shapes[name] for name in layer.bottom_names])
                self._connect(layer)
                trace.add(layer)
                for name in layer.top_names:
                    self.blobs[name].resize(trace.shapes[name])
            self.layers.append(layer)
            unread.difference_update(layer.bottom_names)
            unread.update(spec.top)
        self.declared_shapes = trace.shapes
        self._trace = trace  # While its values live, a pass at these shapes finds them made.
        self.outputs = sorted(unread)
        sources = [layer for layer in self.layers if isinstance(layer, Source)]
        self.feeds = [top for layer in sources for top in layer.top_names]
        self.inputs = [top for layer in sources if layer.type == "Input" for top in layer.top_names]

    def _connect(self, layer: Layer) -> None:
        for name in layer.top_names:
            if name not in self.blobs:
                self.blobs[name], self.diff_of[name] = Blob.zeros(()), Diff(name)
            top = self.blobs[name]
            if layer.shares_memory:
                bottom = self.blobs[layer.bottom_names[0]]
                self.memory_of[name] = self.memory_of[layer.bottom_names[0]]
                top.storage = bottom.storage
                if layer.shares_diffs:
                    self.diff_of[name] = self.diff_of[layer.bottom_names[0]]
                    top.gradient.storage = bottom.gradient.storage
            else:
                self.last_writer[self.memory_of.setdefault(name, name)] = layer.index
        if isinstance(layer, HostLayer):
            layer.connect(self.blobs_named(layer.bottom_names), self.blobs_named(layer.top_names))

    def storage_of(self, memory: Hashable) -> Storage:
        """Passes know blobs only by name, so that a blob's promise does not keep the blob alive."""
        if isinstance(memory, Storage):
            return memory
        if isinstance(memory, Diff):
            return self.blobs[memory.owner].gradient.storage
        return self.blobs[memory].storage if isinstance(memory, str) else self.seed.storage

    def blobs_named(self, names: Iterable[str]) -> list[Blob]:
        return [self.blobs[name] for name in names]

    @contextmanager
    def blaming(self, spec: schema.Message) -> Iterator[None]:
        """Put the file, line and name of a layer in front of any error raised within."""
        try:
            with allocating():
                yield
        except HybridnetError as error:
            located = type(error)(f"{self.definition.locate(spec)}: {error}")
            raise located.with_traceback(error.__traceback__) from error.__cause__

    def check_blobs(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.memory_of:
                hint = did_you_mean(str(name), self.memory_of)
                raise UnknownNameError(f"The net has no blob {name!r}.{hint}")

    def between(self, start: Place, end: Place) -> tuple[Layer, ...]:
        """Return the layers from one to another, both included."""
        first = 0 if start is None else self._index(start)
        last = len(self.layers) - 1 if end is None else self._index(end)
        if first > last:
            raise ModelError(
                f"A pass cannot span layers {start!r} to {end!r}: they are in the other order."
            )
        return tuple(self.layers[first : last + 1])

    def needed_for(self, layers: Sequence[Layer], blobs: Iterable[str]) -> tuple[Layer, ...]:
        """Return those of the layers that have a part in the blobs' final values."""
        names = set(blobs)
        memories = {self.memory_of[name] for name in names}
        needed = []
        for layer in reversed(layers):
            written = [] if layer.shares_memory else map(self.memory_of.get, layer.top_names)
            if names.intersection(layer.top_names) or memories.intersection(written):
                needed.append(layer)
                names.update(layer.bottom_names)
                memories.update(self.memory_of[name] for name in layer.bottom_names)
        return tuple(reversed(needed))

    def _index(self, name: str | int) -> int:
        names = [layer.name for layer in self.layers]
        if not isinstance(name, str) and name in range(len(names)):
            return int(name)
        if name not in names:
            raise UnknownNameError(
                f"The net has no layer {name!r}.{did_you_mean(str(name), names)}"
            )
        return names.index(name)
