"""What a solver needs of a net, beyond what scripts do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridnet.blob import Blob
from hybridnet.errors import ModelError
from hybridnet.graph import leaf
from hybridnet.layers import GraphLayer, Layer, Source
from hybridnet.layers.class_losses import Classifying
from hybridnet.layers.prefetch import PrefetchingSource
from hybridnet.layers.python import PythonLayer
from hybridnet.net.contents import memories_of
from hybridnet.net.flow import find_flows
from hybridnet.net.interface import Net
from hybridnet.storage import Storage


class Learnable(NamedTuple):
    blob: Blob
    lr_mult: float
    decay_mult: float


class Trainable:
    def __init__(self, net: Net) -> None:
        self.net, self._structure = net, net._structure

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that make another net run where and as this one does."""
        net = self.net
        return {"device": net._device, "threads": net.threads, "precision": net.precision}

    def start_training(self, cuts: Sequence[int] = ()) -> None:
        """Plan for a backward pass after each forward pass, and for new weights each time.

        Backward passes return to Python after the layers whose indices are in ``cuts``.
        """
        self.net._is_training, self._structure.backward_cuts = True, cuts
        self.net._move_to(self.net.device)

    def forward(self) -> float:
        """Return the loss."""
        return self.net._forward(None, None)

    def backward(self, on_reaching: Callable[[int], None] | None = None) -> None:
        with self.net._pass_lock:
            engine = self.net._current_engine()
            self.net._diffs.run(engine, engine.backward_route(None, None, ()), on_reaching)

    def learnables(self) -> list[Learnable]:
        """Return each blob of weights once, in the order of a solver state's histories."""
        owners: dict[Storage, Blob] = {}
        factors: dict[tuple[Storage, str], float] = {}
        for layer in self._structure.layers:
            for blob in layer.blobs:
                owners.setdefault(blob.storage, blob)
            for blob, spec in zip(layer.blobs, layer.spec.param, strict=False):
                for name in filter(spec.HasField, ("lr_mult", "decay_mult")):
                    factor = getattr(spec, name)
                    if factors.setdefault((blob.storage, name), factor) != factor:
                        place = self._structure.definition.locate(layer.spec)
                        raise ModelError(
                            f"{place}: it shares {spec.name!r}, but gives it another {name}."
                        )
        return [
            Learnable(blob, factors.get((x, "lr_mult"), 1), factors.get((x, "decay_mult"), 1))
            for x, blob in owners.items()
        ]

    def gradient_order(self) -> dict[Blob, int]:
        """Return the weights that learn or get a gradient, in the order of a backward pass.

        With each comes a layer by which its diff is complete. That is never an in-place one, since
        those fuse with the layer below.
        """
        flows, start = find_flows(self._structure), 0
        lowest: dict[Storage, int] = {}
        for layer in self._structure.layers:
            start = start if layer.top_names == layer.bottom_names else layer.index
            for blob, learns in zip(
                layer.blobs, flows[layer].weights if layer in flows else (), strict=False
            ):
                if learns:
                    lowest.setdefault(blob.storage, start)
        moving = [x.blob for x in self.learnables() if x.lr_mult or x.blob.storage in lowest]
        layers = {blob: lowest.get(blob.storage, 0) for blob in moving if blob.size}
        return dict(sorted(layers.items(), key=lambda pair: -pair[1]))

    def store_diffs_in(self, storages: Mapping[Blob, Storage]) -> None:
        """Give weights, and all that share them, other memory for their diffs, before any pass."""
        by_weight = {blob.storage: storage for blob, storage in storages.items()}
        for layer in self._structure.layers:
            for blob in layer.blobs:
                blob.gradient.storage = by_weight.get(blob.storage, blob.gradient.storage)

    def statistics(self) -> list[Blob]:
        """Return the weights that forward passes move, such as BatchNorm's."""
        layers = (x for x in self._structure.layers if isinstance(x, GraphLayer))
        return [blob for x in layers for blob in x.state if blob in x.blobs]

    def python_weights(self) -> list[Blob]:
        return [
            blob for x in self._structure.layers if isinstance(x, PythonLayer) for blob in x.blobs
        ]

    def file_readers(self) -> list[PrefetchingSource]:
        return [x for x in self._structure.layers if isinstance(x, PrefetchingSource)]

    def check_labels(self) -> None:
        """Let each data layer compare its labels with the classes that the net has."""
        structure, classes, ignored = self._structure, dict[str, int](), dict[str, int]()
        for layer in structure.layers:
            if isinstance(layer, Classifying):
                bottom = [leaf(x, structure.declared_shapes[x]) for x in layer.bottom_names]
                labelled = layer.labelled(bottom)
                memory = structure.memory_of[layer.bottom_names[1]]
                if isinstance(structure.layers[structure.last_writer[memory]], Source):
                    classes[memory] = min(labelled.classes, classes.get(memory, labelled.classes))
                    if labelled.ignored is not None:
                        ignored[memory] = labelled.ignored
        for layer in structure.layers:
            if isinstance(layer, Source):
                with structure.blaming(layer.spec):
                    layer.preflight(classes, ignored)

    def progress(self) -> dict[str, Any]:
        """Return where the data layers are and what recurrent layers remember, fit for JSON."""
        return {
            key: layer.progress
            if isinstance(layer, Source)
            else [x.get().tolist() for x in _memories(layer)]
            for key, layer in self._stateful()
        }

    def resume(self, progress: dict[str, Any]) -> None:
        for key, layer in self._stateful():
            if key not in progress:  # The definition has been changed since.
                continue
            if isinstance(layer, Source):
                layer.progress = progress[key]
            else:
                for blob, values in zip(_memories(layer), progress[key], strict=True):
                    grown = max(blob.size - len(values), 0)  # It held zeros there.
                    blob.overwrite(np.pad(np.array(values, np.float32), (0, grown)))

    def _stateful(self) -> Iterator[tuple[str, Layer]]:
        for layer in self._structure.layers:
            if isinstance(layer, Source) or _memories(layer):
                yield " ".join([layer.type, layer.name, *layer.top_names]), layer


def _memories(layer: Layer) -> list[Blob]:
    """Return them, each as long as all that it holds."""
    blobs = memories_of(layer)
    for blob in blobs:
        blob.resize([blob.storage.host.size])
    return blobs
