"""HDF5 data sets: files of equally long arrays, one for each blob, and the lists that name them."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import HybridnetError, ModelError, ShapeError, did_you_mean
from hybridnet.formats.atomic import atomic_write
from hybridnet.formats.hdf5_package import import_h5py
from hybridnet.formats.image_list import locate
from hybridnet.formats.lookalikes import is_hdf5, refuse_failed_download
from hybridnet.formats.names import why_missing
from hybridnet.formats.text import read_lines

Shape = tuple[int, ...]


def listed_files(path: Path) -> list[Path]:
    """Return the files that a list names: one a line or, as Caffe allows, apart by spaces."""
    if is_hdf5(path):
        raise ModelError(f"{path}: the source must be a text file that lists HDF5 files.")
    files: list[Path] = []
    for number, line in enumerate(read_lines(path), start=1):
        name = line.strip('",;')  # As a spreadsheet saves it.
        # Path would raise for a line of many names, which is too long to be one.
        names = [name] if os.path.isfile(locate(name, path)) else name.split()  # noqa: PTH113
        found = [locate(name, path) for name in names]
        if not all(file.is_file() for file in found):
            raise ModelError(f"{path}:{number}: there is no file {line!r}{why_missing(line)}.")
        files += found
    if not files:
        raise ModelError(f"{path} lists no files")
    return files


def read_layout(path: Path, names: Sequence[str]) -> tuple[int, list[Shape]]:
    """Return the number of rows, and the shape of one row of each named array."""
    with _opened(path) as file:
        shapes = [_dataset(file, name).shape for name in names]
    for (name, shape), (other, other_shape) in itertools.pairwise(zip(names, shapes, strict=True)):
        if shape[0] != other_shape[0]:
            raise ShapeError(
                f"{path}: {name!r} has {shape[0]} rows, but {other!r} has {other_shape[0]}."
            )
    return shapes[0][0], [shape[1:] for shape in shapes]


def read_arrays(path: Path, names: Sequence[str]) -> list[NDArray[Any]]:
    with _opened(path) as file:
        return [_dataset(file, name)[()] for name in names]


def start_file(path: Path, arrays: Mapping[str, NDArray[np.float32]]) -> None:
    """Replace ``path`` with a file of these arrays, which `append_rows` can lengthen."""
    h5py = import_h5py()

    # The path comes from a model, which must not be able to destroy any file that it names.
    if path.exists() and not (is_hdf5(path) or (path.is_file() and not path.stat().st_size)):
        raise ModelError(f"{path} exists and is not HDF5, so it is not replaced.")
    with atomic_write(path) as draft, h5py.File(draft, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, maxshape=(None, *array.shape[1:]))


def append_rows(path: Path, arrays: Mapping[str, NDArray[np.float32]]) -> None:
    with _opened(path, "r+") as file:
        for name, array in arrays.items():
            if array.shape[1:] != file[name].shape[1:]:
                raise ShapeError(f"{name!r} is {file[name].shape}; {array.shape} cannot join it.")
        for name, array in arrays.items():
            rows = len(file[name])
            file[name].resize(rows + len(array), axis=0)
            file[name][rows:] = array


@contextmanager
def _opened(path: Path, mode: str = "r") -> Iterator[Any]:
    h5py = import_h5py()

    # Given a path, HDF5 would lock the file, which some file systems refuse.
    with path.open(f"{mode}b") as content:
        try:
            with h5py.File(content, mode) as file:
                yield file
        except HybridnetError as error:
            raise type(error)(f"{path}: {error}") from None
        except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:  # All are h5py's.
            refuse_failed_download(path)
            raise ModelError(f"{path}: not HDF5, or cut short or damaged ({error}).") from None


def _dataset(file: Any, name: str) -> Any:
    h5py = import_h5py()

    dataset = file.get(name)
    if not isinstance(dataset, h5py.Dataset):
        hint = did_you_mean(name, file) or f" It holds {', '.join(map(repr, file)) or 'nothing'}."
        raise ModelError(f"there is no dataset {name!r}, which a top must be named after.{hint}")
    if dataset.dtype.kind not in "biuf" or not dataset.shape:
        raise ModelError(
            f"{name!r}, of type {dataset.dtype} and shape {dataset.shape}, is not rows of numbers."
        )
    return dataset
