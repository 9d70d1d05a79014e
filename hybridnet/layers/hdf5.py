"""The layers that read and write HDF5 data sets."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hybridnet.blob import Blob
from hybridnet.errors import ModelError, ShapeError
from hybridnet.formats import hdf5_data
from hybridnet.formats.image_list import locate
from hybridnet.formats.names import check_file_name
from hybridnet.layers.base import NONE, SOME, TWO, HostLayer
from hybridnet.layers.prefetch import Batch, Loader, PrefetchingSource, epoch_order
from hybridnet.layers.registry import register_layer
from hybridnet.layers.shares import solver_rank
from hybridnet.layers.sources import check_labels
from hybridnet.tensor import Shape


@register_layer("HDF5Data")
class HDF5Data(PrefetchingSource):
    """Rows of the datasets that its tops are named after, from each listed file in turn."""

    param_field = "hdf5_data_param"
    top_counts = SOME

    def declared_shapes(self) -> Sequence[Shape]:
        self.check(not self.spec.HasField("transform_param"), "it takes no transform_param.")
        self.check(self.param.source, "source must be set.")
        listed = hdf5_data.listed_files(locate(self.param.source, self.model_path))
        self._files = [path.absolute() for path in listed]
        _, shapes = hdf5_data.read_layout(self._files[0], self.top_names)
        return [(self.param.batch_size, *shape) for shape in shapes]

    def open(self) -> Loader:
        counts, expected = [], [shape[1:] for shape in self.shapes]
        for path in self._files:
            count, shapes = hdf5_data.read_layout(path, self.top_names)
            if shapes != expected:
                raise ShapeError(f"{path} has rows of {shapes}, but the first file has {expected}.")
            counts.append(count)
        if not any(counts):
            raise ModelError(f"the files in {self.param.source} have no rows.")
        return _Rows(self._files, counts, self.top_names, self.param.shuffle, self.shapes).load

    def preflight(self, classes: Mapping[str, int], ignored: Mapping[str, int]) -> None:
        self.checked_loader()
        for top in classes.keys() & self.top_names:
            for path in self._files:
                (labels,) = hdf5_data.read_arrays(path, [top])
                place_of = functools.partial("{}, row {}".format, path)
                check_labels(labels, classes[top], ignored.get(top), place_of)


class _Rows:
    """As in Caffe, one file is in memory at a time, so shuffling never mixes two."""

    def __init__(
        self,
        files: Sequence[Path],
        counts: Sequence[int],
        names: Sequence[str],
        shuffle: bool,
        shapes: Sequence[Shape],
    ) -> None:
        self._counts, self._shapes = np.array(counts), shapes
        self._file_order = functools.partial(epoch_order, len(files), shuffle)
        self._row_order = functools.lru_cache(1)(
            lambda seed, epoch, file: epoch_order(counts[file], shuffle, seed, epoch, file)
        )
        self._read = functools.lru_cache(1)(lambda file: hdf5_data.read_arrays(files[file], names))

    def load(self, seed: int, first: int) -> Batch:
        batch = [np.empty(shape, np.float32) for shape in self._shapes]
        size, filled = len(batch[0]), 0
        while filled < size:
            epoch, file, start = self._find(seed, first + filled)
            rows = self._row_order(seed, epoch, file)[start : start + size - filled]
            for result, array in zip(batch, self._read(file), strict=True):
                result[filled : filled + len(rows)] = array[rows]
            filled += len(rows)
        return batch

    def _find(self, seed: int, position: int) -> tuple[int, int, int]:
        """Return the epoch and the file of a row, and how many rows of that file come first."""
        epoch, rank = divmod(position, int(self._counts.sum()))
        files = self._file_order(seed, epoch)
        ends = self._counts[files].cumsum()
        turn = ends.searchsorted(rank, side="right")
        return epoch, int(files[turn]), int(rank - ends[turn] + self._counts[files[turn]])


@register_layer("HDF5Output")
class HDF5Output(HostLayer):
    """Adds its bottoms to the datasets ``data`` and ``label`` of a file, in each pass."""

    param_field = "hdf5_output_param"
    bottom_counts = TWO
    top_counts = NONE

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.check(self.param.file_name, "file_name must be set.")
        self._path = Path(check_file_name(self.param.file_name)).absolute()
        if rank := solver_rank():  # Replicas must not write over each other.
            self._path = self._path.with_stem(f"{self._path.stem}.{rank}")
        self._write = hdf5_data.start_file

    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        data, label = map(_with_four_axes, bottom)
        if data[0] != label[0]:
            raise ShapeError(f"its bottoms {bottom[0]} and {bottom[1]} differ in their batch size.")
        return []

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        data, label = (blob.read().reshape(_with_four_axes(blob.shape)) for blob in bottom)
        self._write(self._path, {"data": data, "label": label})
        self._write = hdf5_data.append_rows


def _with_four_axes(shape: Shape) -> Shape:
    return (*shape, *(1,) * (4 - len(shape)))
