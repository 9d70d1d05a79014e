"""Images and labels from a database or a list."""

import functools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybridnet.forks import Cached
from hybridnet.formats import schema
from hybridnet.formats.database import Database, require_lmdb
from hybridnet.formats.datum import datum_pixels, image_pixels
from hybridnet.formats.image_list import locate
from hybridnet.formats.labelled_list import LabelledList
from hybridnet.formats.names import one_line
from hybridnet.formats.sources import forced_color, image_shape, new_size
from hybridnet.glog import log
from hybridnet.layers.prefetch import Batch, Loader, PrefetchingSource, epoch_order, random_for
from hybridnet.layers.registry import register_layer
from hybridnet.layers.sources import check_labels
from hybridnet.layers.transform import Transform
from hybridnet.tensor import Shape

_MOST_BATCHES_AHEAD = 64
_MANY_RECORDS = 10_000  # Reading more takes long enough to say so.


class Sample(NamedTuple):
    place: str
    pixels: NDArray[Any]
    label: int


class StoredImages(PrefetchingSource, ABC):
    top_counts = range(1, 3)

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        self.source = locate(self.param.source, self.model_path).absolute()
        self.transform = Transform(self.spec, self.model_path)

    def declared_shapes(self) -> Sequence[Shape]:
        batch = self.param.batch_size
        return [(batch, *image_shape(self.spec, self.model_path)), (batch,)]

    def preflight(self, classes: Mapping[str, int], ignored: Mapping[str, int]) -> None:
        # Sizes that do not fit show in the first batch.
        self.checked_loader()(self._seed, self._position)
        for top in classes.keys() & self.top_names[1:]:
            self.check_labels(classes[top], ignored.get(top))

    @abstractmethod
    def check_labels(self, classes: int, ignored: int | None) -> None: ...


@register_layer("Data")
class Data(StoredImages):
    """The records of an LMDB, in order, round and round."""

    param_field = "data_param"

    @property
    def batches_ahead(self) -> int:
        return min(max(int(self.param.prefetch), 1), _MOST_BATCHES_AHEAD)

    def open(self) -> Loader:
        require_lmdb(schema.DataParameter.DB.Name(self.param.backend))
        database, is_color = Database(self.source), forced_color(self.spec)

        def read(index: int) -> Sample:
            record = database[index]
            datum = record.parse()
            return Sample(record.place, datum_pixels(datum, record.place, is_color), datum.label)

        return _loader(self, read, len(database), shuffle=False)

    def check_labels(self, classes: int, ignored: int | None) -> None:
        database = Database(self.source)
        name, count = one_line(str(self.source)), len(database)
        if count > _MANY_RECORDS:
            log(f"Checking the labels of the {count} records in {name}")
        labels = np.fromiter((record.parse().label for record in database.scan()), np.int64)
        check_labels(labels, classes, ignored, lambda index: database[index].place)
        # Some nets do read each class from a database of its own, so this is no error.
        if count > 1 and classes > 1 and self.phase == schema.TRAIN and not labels.any():
            warnings.warn(
                f"Every label in {name} is 0, so there is nothing to learn. Caffe's "
                "convert_imageset writes 0 for a label that is a word, or missing.",
                stacklevel=2,
            )


@register_layer("ImageData")
class ImageData(StoredImages):
    """The photos of a list, round and round."""

    param_field = "image_data_param"

    @Cached
    def _list(self) -> LabelledList:
        listed = LabelledList(self.source, self.param.root_folder)
        listed.check_files()
        return listed

    def open(self) -> Loader:
        listed, is_color, size = self._list, self.param.is_color, new_size(self.spec)

        def read(index: int) -> Sample:
            pixels = image_pixels(listed.read(index), is_color, size)
            return Sample(listed.place(index), pixels, listed.labels[index])

        return _loader(self, read, len(listed), self.param.shuffle)

    def check_labels(self, classes: int, ignored: int | None) -> None:
        listed = self._list
        self.check(listed.has_labels, f"{listed.path} has no labels to learn from.")
        check_labels(listed.labels, classes, ignored, listed.place)


def _loader(
    layer: StoredImages, read: Callable[[int], Sample], count: int, shuffle: bool
) -> Loader:
    size, most_skipped, transform = layer.param.batch_size, layer.param.rand_skip, layer.transform
    order = functools.lru_cache(1)(functools.partial(epoch_order, count, shuffle))

    def load(seed: int, first: int) -> Batch:
        start = first + int(random_for(seed, "skip").integers(most_skipped or 1))
        places = (divmod(position, count) for position in range(start, start + size))
        samples = [read(int(order(seed, epoch)[rank])) for epoch, rank in places]
        images = [(sample.place, sample.pixels) for sample in samples]
        labels = np.array([sample.label for sample in samples], np.float32)
        return transform(images, random_for(seed, "transform"), first), labels

    return load
