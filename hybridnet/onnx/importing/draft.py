"""A net's definition as it grows, layer by layer."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from hybridnet.formats import schema
from hybridnet.host_memory import Array
from hybridnet.onnx.importing.tensors import Known
from hybridnet.tensor import Shape


class Draft:
    def __init__(self, name: str, tensor_names: Iterable[str]) -> None:
        # A model has no loss, so without this no gradient would flow.
        self.definition = schema.NetParameter(name=name, force_backward=True)
        self.weights: dict[str, list[Array]] = {}  # By layer.
        self.shapes: dict[str, Shape] = {}  # By blob.
        self._blob_names = set(tensor_names)
        self._uses: Counter[str] = Counter()

    def new_blob(self, name: str) -> str:
        """Return a name like that one, which no tensor has."""
        self._blob_names.add(name := self._unlike(name, self._blob_names))
        return name

    def add(
        self, name: str, tops: dict[str, Shape], weights: Sequence[Known] = (), **fields: Any
    ) -> None:
        name = self._unlike(name, self.weights)
        params = [{"name": x.learned_as} if x.learned_as else {"lr_mult": 0} for x in weights]
        self.definition.layer.add(name=name, top=list(tops), param=params, **fields)
        self.weights[name] = [x.values for x in weights]
        self.shapes |= tops

    def add_after(self, fields_by_blob: Mapping[str, dict[str, Any]]) -> None:
        """Put a layer between each of those blobs and all its readers."""
        layers = self.definition.layer
        tops = {blob: self.new_blob(f"{blob}_checked") for blob in fields_by_blob}
        places = {layer.name: index for index, layer in enumerate(layers)}
        writers = {top: index for index, layer in enumerate(layers) for top in layer.top}
        for layer in layers:
            layer.bottom[:] = [tops.get(name, name) for name in layer.bottom]
        for blob, top in tops.items():
            self.add(top, {top: self.shapes[blob]}, **fields_by_blob[blob])
            places[layers[-1].name] = writers[blob]
        layers.sort(key=lambda layer: places[layer.name])

    def silence_all_but(self, outputs: Iterable[str]) -> None:
        """A net's outputs are the blobs that nothing reads."""
        read = {*outputs, *(name for layer in self.definition.layer for name in layer.bottom)}
        if unread := [name for name in self.shapes if name not in read]:
            self.add("unused", {}, type="Silence", bottom=unread)

    def _unlike(self, name: str, taken: Container[str]) -> str:
        unique = name
        while unique in taken:
            self._uses[name] += 1
            unique = f"{name}_{self._uses[name] + 1}"
        return unique
