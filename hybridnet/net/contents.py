"""What a net holds beyond its definition, in a form that can be pickled."""

import copy
from typing import Any, NamedTuple, Self

from hybridnet.blob import Blob
from hybridnet.device import CPU
from hybridnet.host_memory import Array
from hybridnet.layers import GraphLayer, Layer, Source
from hybridnet.layers.python import PythonLayer
from hybridnet.layers.sources import MemoryData
from hybridnet.net.parameters import Parameters
from hybridnet.net.structure import Structure
from hybridnet.storage import Storage
from hybridnet.tensor import Shape

# The attributes of a layer that change as it is used, in the order in which to restore them.
_CHANGING = {MemoryData: "_arrays", Source: "progress", PythonLayer: "attributes"}
# What `Parameters` knows of the weights that files have left out.
_LOADING = ("_files", "_stored_names", "_unfilled")


class Contents(NamedTuple):
    weights: list[list[tuple[Shape, Storage]]]  # By layer. Blobs that share a storage go on so.
    layer_states: list[dict[str, Any]]
    loading: dict[str, Any]
    shapes: dict[str, Shape]  # Of each blob.
    feeds: dict[str, Array]  # But for those that are zeros.
    memories: list[Storage]

    @classmethod
    def of(cls, structure: Structure, parameters: Parameters) -> Self:
        layers, blobs = structure.layers, structure.blobs
        return cls(
            [[(blob.shape, blob.storage) for blob in layer.blobs] for layer in layers],
            list(map(_state_of, layers)),
            {name: getattr(parameters, name).copy() for name in _LOADING},
            {name: blob.shape for name, blob in blobs.items()},
            {x: blobs[x].get() for x in structure.feeds if not blobs[x].storage.is_zero},
            [copy.copy(blob.storage) for layer in layers for blob in memories_of(layer)],
        )

    def put_in(self, structure: Structure, parameters: Parameters) -> None:
        """Fill a new net of the same definition."""
        for layer, weights in zip(structure.layers, self.weights, strict=True):
            for blob, (shape, storage) in zip(layer.blobs, weights, strict=True):
                blob.resize(shape)
                if blob.storage.host.is_exposed:  # A Python layer keeps a view.
                    blob.assign(storage.read(CPU, blob.size)[: blob.size].reshape(shape))
                else:
                    blob.storage = storage
        for layer, state in zip(structure.layers, self.layer_states, strict=True):
            for name, value in state.items():
                setattr(layer, name, value)
        vars(parameters).update(self.loading)
        for name, shape in self.shapes.items():
            structure.blobs[name].resize(shape)
        for name, values in self.feeds.items():
            structure.blobs[name].overwrite(values)
        memories = (blob for layer in structure.layers for blob in memories_of(layer))
        for blob, storage in zip(memories, self.memories, strict=True):
            blob.storage = storage


def _state_of(layer: Layer) -> dict[str, Any]:
    return {name: getattr(layer, name) for x, name in _CHANGING.items() if isinstance(layer, x)}


def memories_of(layer: Layer) -> list[Blob]:
    """Return the state that is not among the weights: what a recurrent layer remembers."""
    state = layer.state if isinstance(layer, GraphLayer) else ()
    return [blob for blob in state if blob not in layer.blobs]
