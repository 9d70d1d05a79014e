"""Giving layers their weights, and refusing to run a layer that the files left without any."""

import copy
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from hybridnet.blob import Blob
from hybridnet.errors import ModelError, did_you_mean
from hybridnet.formats import schema
from hybridnet.formats.caffemodel import blob_from_proto, read_weights
from hybridnet.formats.names import one_line
from hybridnet.formats.stored import StoredBlob, StoredLayer
from hybridnet.glog import log
from hybridnet.host_memory import Array
from hybridnet.layers import Layer
from hybridnet.layers.fillers import Filler
from hybridnet.net.structure import Structure
from hybridnet.storage import Storage

_Source = TypeVar("_Source", Layer, StoredLayer)

_WORTH_KEEPING = 0.9  # A net that uses this share of a file leaves the weights in its content.


class Parameters:
    def __init__(self, structure: Structure, phase: int) -> None:
        self._structure = structure
        self._layers = [layer for layer in structure.layers if layer.blobs]
        self._is_strict = phase == schema.TEST  # Training may start new layers from their fillers.
        self._files: list[str] = []  # All that the net was given, whether they loaded or not.
        self._stored_names: set[str] = set()
        self._share()
        # The weights that, as far as is known, still hold their initial values.
        self._unfilled: dict[Storage, Filler] = {}
        for layer in self._layers:
            # A bilinear filler is meant to be final.
            if layer.fillers and layer.fillers[0].spec.type != "bilinear":
                self._unfilled.setdefault(layer.blobs[0].storage, layer.fillers[0])
        for layer in self._layers:
            if layer.spec.blobs:
                with structure.blaming(layer.spec):
                    inline = [blob_from_proto(proto) for proto in layer.spec.blobs]
                    _check_fit(layer, inline)
                self._fill(layer, inline)

    def load(
        self, path: str | os.PathLike[str], begun: Callable[[], list[StoredLayer]] | None = None
    ) -> None:
        """Copy weights to the layers of the same names: all of them or, on any error, none."""
        self._files.append(os.fspath(path))
        if not self._layers:  # What such a net saves has no weights either.
            Path(path).stat()
            return
        stored = begun() if begun else read_weights(path)
        try:
            matches = _match(self._layers, stored)
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        self._stored_names.update(layer.name for layer in stored)
        # The arrays are views of the file's content, and any that is kept keeps all of it.
        used = sum(blob.values.nbytes for _, blobs in matches for blob in blobs if blob)
        is_used_up = used > _WORTH_KEEPING * Path(path).stat().st_size
        for match in matches:
            self._fill(*match, may_keep=is_used_up)
        if self._is_strict:
            self._mark_zeros()
        elif fresh := self.unfilled():
            log(one_line(f"{path} has no weights for {fresh}, so fillers give the first values."))

    def take(self, weights: Mapping[str, Sequence[Array]]) -> None:
        """Copy in the arrays that came with the definition, by the name of their layer."""
        for layer in self._layers:
            self._fill(layer, [StoredBlob(values) for values in weights[layer.name]])

    def share_with(self, other: "Parameters") -> None:
        """Use the very weights of another net's layers of the same names. Diffs stay apart."""
        theirs: dict[Storage, Storage] = {}
        for layer, twin in _by_name(self._layers, other._layers, "the other net"):
            shapes = [[blob.shape for blob in x.blobs] for x in (layer, twin)]
            if shapes[0] != shapes[1]:
                raise ModelError(
                    f"layer {layer.name!r} has weights of {shapes[0]} here, and of {shapes[1]} in "
                    "the other net."
                )
            theirs.update(
                (a.storage, b.storage) for a, b in zip(layer.blobs, twin.blobs, strict=True)
            )
        for blob in (blob for layer in self._layers for blob in layer.blobs):
            blob.storage = theirs.get(blob.storage, blob.storage)
        unfilled = other._unfilled.keys() & theirs.values()
        if unfilled and other._is_strict and other._files:  # This net may not run them either.
            self._unfilled.update({storage: other._unfilled[storage] for storage in unfilled})
            self._files += [file for file in other._files if file not in self._files]

    def unfilled(self) -> str:
        """Name the layers that still hold their initial values, if there are any."""
        layers = [layer for layer in self._layers if self._is_unfilled(layer)]
        return _listed(layers) if layers else ""

    def diverged(self) -> str:
        """Name a layer whose weights are not finite. Max pooling drops NaN, so no blob may tell."""
        for layer in self._layers:
            if not all(np.isfinite(blob.read()).all() for blob in layer.blobs):
                return f"layer {layer.name!r} has NaN or infinite weights"
        return ""

    def check_filled(self, layers: Iterable[Layer]) -> None:
        if complaint := self.complaint_about(layers):
            raise ModelError(complaint)

    def complaint_about(self, layers: Iterable[Layer]) -> str:
        if not (self._unfilled and self._files and self._is_strict):
            return ""
        if not (missing := [layer for layer in layers if layer.blobs and self._is_unfilled(layer)]):
            return ""
        unused = self._stored_names - {layer.name for layer in self._layers}
        return (
            f"{' and '.join(self._files)} gave no weights to {_listed(missing)}, so the results "
            f"would be meaningless.{did_you_mean(missing[0].name, unused)} Load a file that has "
            "them, or write them through net.params (to keep a filler's values, with blob.set)."
        )

    def _is_unfilled(self, layer: Layer) -> bool:
        """Go by the first blob: a script may well leave a bias at its initial value."""
        storage = layer.blobs[0].storage
        if storage in self._unfilled and not _holds(layer.blobs[0], self._unfilled[storage]):
            self._unfilled.pop(storage, None)
        return storage in self._unfilled

    def _mark_zeros(self) -> None:
        """Turn the zeros that fillers would give into -0, so that writing zeros can be noticed."""
        for storage, filler in self._unfilled.items():
            is_zero = filler.spec.type == "constant" and not filler.spec.value
            if is_zero and storage.pending is filler:
                storage.pending = self._unfilled[storage] = marked = copy.copy(filler)
                marked.spec = schema.FillerParameter(value=-0.0)

    def _fill(
        self, layer: Layer, stored: Sequence[StoredBlob | None], may_keep: bool = False
    ) -> None:
        for blob, source in zip(layer.blobs, stored, strict=False):
            if source is not None:
                if not (may_keep and blob.storage.start_with(source.values)):
                    blob.assign(source.values.reshape(blob.shape))
                self._unfilled.pop(blob.storage, None)

    def _share(self) -> None:
        """Give blobs that have one ``param { name }`` the values and diff of the first of them."""
        owners: dict[str, Blob] = {}
        for layer in self._layers:
            for blob, spec in zip(layer.blobs, layer.spec.param, strict=False):
                owner = owners.setdefault(spec.name, blob) if spec.name else blob
                by_count = spec.share_mode == spec.PERMISSIVE
                if not (owner.size == blob.size if by_count else owner.shape == blob.shape):
                    raise ModelError(
                        f"{self._structure.definition.locate(layer.spec)}: it shares the weight "
                        f"{spec.name!r} of shape {owner.shape}, but needs {blob.shape}."
                    )
                if blob is not owner:
                    blob.storage, blob.gradient.storage = owner.storage, owner.gradient.storage


def _holds(blob: Blob, filler: Filler) -> bool:
    if blob.storage.pending is filler:
        return True
    return not blob.storage.was_set and blob.read().tobytes() == filler().tobytes()


def _by_name(
    layers: Sequence[Layer], sources: Sequence[_Source], holder: str
) -> Iterator[tuple[Layer, _Source]]:
    """Pair layers with the sources of their weights by name; several of one name, in order."""
    ours, theirs = _namesakes(layers), _namesakes(sources)
    if ours and theirs and not ours.keys() & theirs:
        raise ModelError(
            f"no layer of the net has weights in {holder}, which has {_listed(sources)}; the "
            f"net has {_listed(layers)}."
        )
    for name, group in ours.items():
        if len(twins := theirs.get(name, [])) not in (0, len(group)):
            raise ModelError(
                f"{holder} has {len(twins)} layer(s) named {name!r} and the net has "
                f"{len(group)}, so they cannot be matched."
            )
        yield from zip(group, twins, strict=False)


def _namesakes(layers: Sequence[_Source]) -> dict[str, list[_Source]]:
    groups = defaultdict(list)
    for layer in layers:
        groups[layer.name].append(layer)
    return groups


def _match(
    layers: Sequence[Layer], stored: Sequence[StoredLayer]
) -> list[tuple[Layer, list[StoredBlob | None]]]:
    owners = {blob.storage: layer for layer in reversed(layers) for blob in layer.blobs}
    matches = []
    for layer, entry in _by_name(layers, stored, "this file"):
        borrowed = [i for i, x in enumerate(layer.blobs) if owners[x.storage] is not layer]
        try:
            _check_fit(layer, entry.blobs, borrowed)
        except ModelError as error:
            raise ModelError(
                f"layer {layer.name!r}: {error} To start this layer afresh, rename it."
            ) from None
        matches.append((layer, entry.blobs))
    return matches


def _check_fit(
    layer: Layer, stored: Sequence[StoredBlob | None], borrowed: Iterable[int] = ()
) -> None:
    """The blobs at the indices in ``borrowed`` belong to other layers, and so may be left out."""
    present = {index: source for index, source in enumerate(stored) if source is not None}
    if {*present, *borrowed} != {*range(len(layer.blobs))}:
        raise ModelError(f"{len(present)} blob(s) are stored, but the net has {len(layer.blobs)}.")
    for index, source in present.items():
        blob = layer.blobs[index]
        # Caffe's releases differ in whether a single learned value has an axis.
        is_single = source.values.size == blob.size == 1
        if not (source.fits(blob.shape) or is_single):
            raise ModelError(
                f"blob {index} is stored with the shape {source.values.shape}, but the net needs "
                f"{blob.shape}."
            )


def _listed(layers: Sequence[Layer | StoredLayer], most: int = 20) -> str:
    names = ", ".join(repr(layer.name) for layer in layers[:most])
    more = f" and {len(layers) - most} more" if len(layers) > most else ""
    return f"layer{'s' * (len(layers) > 1)} {names}{more}"
