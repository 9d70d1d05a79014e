"""Weights in Caffe's HDF5 layout: one dataset ``/data/<layer>/<index>`` for each blob."""

import os
import re
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet.errors import HybridnetError, ModelError, allocating
from hybridnet.formats.atomic import atomic_write
from hybridnet.formats.hdf5_package import import_h5py
from hybridnet.formats.stored import LayerDiffs, LayerWeights, StoredBlob, StoredLayer
from hybridnet.limits import NESTING, TENSOR_VALUES, check_count

_BEST_COMPRESSION = 1032  # Of gzip.
# A layer whose name cannot be a group's is stored as '#<position>', with the name as an attribute.
_GROUP_NAME = re.compile(r"(?!#|\.\Z)[^/\0]+")
_NAME_ATTRIBUTE = "layer_name"


def read_hdf5_weights(path: str | os.PathLike[str]) -> list[StoredLayer]:
    """Return the layers that have weights. Several of one name keep their order."""
    h5py = import_h5py()

    try:
        # Given a path, HDF5 would lock the file, which some file systems refuse.
        with Path(path).open("rb") as content, h5py.File(content, "r") as file:
            if "learned_net" in file:
                raise ModelError(
                    "this is a solver state. The weights are in the .caffemodel.h5 saved beside it."
                )
            with allocating():
                layers = _read_layers(file)
    except HybridnetError as error:
        raise ModelError(f"{path}: {error}") from None
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:  # All are h5py's.
        raise ModelError(
            f"{path}: the HDF5 file is cut short or damaged ({error}). Download or copy it again."
        ) from None
    if not layers:
        raise ModelError(
            f"{path}: this HDF5 file has no Caffe weights, which are datasets named "
            "/data/<layer>/<index>. Is it a data set, or a model of another framework?"
        )
    return layers


def write_hdf5_weights(
    path: str | os.PathLike[str], net_name: str, layers: LayerWeights, diffs: LayerDiffs = ()
) -> None:
    """Write each LayerParameter's arrays, replacing ``path`` at once.

    Every layer gets its copy of a shared blob, so that the file also suits a net without sharing.
    """
    h5py = import_h5py()

    weighted = [(layer.name, arrays) for layer, arrays in layers if arrays]
    uses = Counter(name for name, _ in weighted)
    renamed = [name for name in uses if uses[name] > 1 or not _GROUP_NAME.fullmatch(name)]
    with atomic_write(path) as draft, h5py.File(draft, "w") as file:
        file.attrs["net_name"] = np.bytes_(net_name.encode())
        data, weighted_diffs = file.create_group("data"), [x for x in diffs if x]
        for position, (name, arrays) in enumerate(weighted):
            group = data.create_group(f"#{position:06}" if name in renamed else name)
            if name in renamed:
                group.attrs[_NAME_ATTRIBUTE] = np.bytes_(name.encode())
            for index, array in enumerate(arrays):
                group.create_dataset(str(index), data=array, dtype="<f4")
            for index, diff in enumerate(weighted_diffs[position] if diffs else ()):
                file[f"diff/{group.name.removeprefix('/data/')}/{index}"] = diff
    if renamed:
        warnings.warn(
            f"{path}: hybridnet loads this file, but Caffe would skip {len(renamed)} layer(s), "
            f"such as {renamed[0]!r}: in HDF5 it needs distinct names without '/'. For Caffe, "
            "save a binary caffemodel.",
            stacklevel=4,  # The caller of Net.save_hdf5.
        )


def _read_layers(file: Any) -> list[StoredLayer]:
    h5py = import_h5py()

    groups: defaultdict[str, dict[int, StoredBlob]] = defaultdict(dict)

    def visit(name: str, item: Any) -> None:
        check_count(name.count("/"), NESTING, "groups within groups")
        # Groups may nest, as when a script has written a layer with '/' in its name.
        match = re.fullmatch(r"data/(.+)/(\d{1,3})", name, re.ASCII | re.DOTALL)
        if match and isinstance(item, h5py.Dataset):
            groups[match[1]][int(match[2])] = _read_blob(item)

    file.visititems(visit)  # In order of name, and never through a link to another file.
    return [
        StoredLayer(_layer_name(file["data"], key), [blobs.get(i) for i in range(max(blobs) + 1)])
        for key, blobs in groups.items()
    ]


def _layer_name(data: Any, key: str) -> str:
    name = data[key].attrs.get(_NAME_ATTRIBUTE)
    return name.decode(errors="replace") if isinstance(name, bytes) else key


def _read_blob(dataset: Any) -> StoredBlob:
    if dataset.external or dataset.is_virtual:
        raise ModelError(f"{dataset.name!r} keeps its values in another file, which is not read.")
    if dataset.dtype.kind not in "fiu" or dataset.shape is None or dataset.size > TENSOR_VALUES:
        raise ModelError(
            f"{dataset.name!r}, of type {dataset.dtype} and shape {dataset.shape}, is not a blob."
        )
    if dataset.nbytes > _BEST_COMPRESSION * dataset.id.get_storage_size():
        raise ModelError(f"{dataset.name!r} has the shape {dataset.shape}, but not its values.")
    return StoredBlob(np.asarray(dataset[()], np.float32))
