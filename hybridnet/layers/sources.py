"""The layers that a net's inputs come from."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hybridnet.blob import Blob
from hybridnet.errors import ModelError, ShapeError
from hybridnet.host_memory import Array
from hybridnet.layers.base import NONE, SOME, TWO, HostLayer
from hybridnet.layers.fillers import Filler, pass_generator
from hybridnet.layers.registry import register_layer
from hybridnet.layers.transform import Transform
from hybridnet.tensor import Shape, as_numbers, check_shape


class Source(HostLayer):
    """A layer with no bottom. ``Net.run`` takes arrays in place of its tops."""

    bottom_counts = NONE

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.shapes = [check_shape(shape) for shape in self.declared_shapes()]

    @abstractmethod
    def declared_shapes(self) -> Sequence[Shape]: ...

    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        return self.shapes[: len(self.top_names)]

    @property
    def progress(self) -> dict[str, int]:
        """All that decides the batches to come. Assign a saved one to carry on from there."""
        return {}

    @progress.setter
    def progress(self, saved: Mapping[str, int]) -> None:
        pass

    def preflight(self, classes: Mapping[str, int], ignored: Mapping[str, int]) -> None:
        """Raise now for what would stop training later, as far as that is cheap to know.

        Both arguments are by the name of a top that holds labels: the number of classes, and the
        label that the loss ignores, if there is one.
        """


@register_layer("Input")
class Input(Source):
    """Blobs that the caller fills. It never runs."""

    param_field = "input_param"
    top_counts = SOME

    def declared_shapes(self) -> Sequence[Shape]:
        shapes, tops = [tuple(shape.dim) for shape in self.param.shape], len(self.top_names)
        self.check(len(shapes) in (0, 1, tops), f"it has {len(shapes)} shapes for {tops} tops.")
        return shapes if len(shapes) == tops else (shapes or [()]) * tops

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        pass


@register_layer("MemoryData")
class MemoryData(Source):
    """Batches from the arrays given to ``Net.set_input_arrays``, round and round."""

    param_field = "memory_data_param"
    top_counts = TWO
    _arrays: Sequence[Array] = ()
    _position = 0

    def declared_shapes(self) -> Sequence[Shape]:
        shape = self.param.batch_size, self.param.channels, self.param.height, self.param.width
        self.check(all(shape), "batch_size, channels, height and width must all be set.")
        return [shape, shape[:1]]

    @property
    def progress(self) -> dict[str, int]:
        return {"position": self._position}

    @progress.setter
    def progress(self, saved: Mapping[str, int]) -> None:
        self._position = saved.get("position", 0)

    def reset(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Hand out these samples as they are. As in Caffe, ``transform_param`` has no say."""
        if self.spec.HasField("transform_param"):
            warnings.warn(
                f"set_input_arrays ignores the transform_param of layer {self.name!r}, as in "
                "Caffe. The layer's add_images applies it.",
                stacklevel=3,
            )
        self._take(as_numbers(data), as_numbers(labels))

    def add_images(self, images: Iterable[ArrayLike], labels: ArrayLike) -> None:
        """Hand out these (C, H, W) images after ``transform_param``, like Caffe's AddMatVector."""
        transform = Transform(self.spec, self.model_path)
        named = [(f"image {index}", as_numbers(image)) for index, image in enumerate(images)]
        self.check(named, "add_images needs at least one batch of images.")
        self._take(transform(named, pass_generator()), as_numbers(labels))

    def _take(self, data: Array, labels: Array) -> None:
        batch, *sample = self.shapes[0]
        if list(data.shape[1:]) != sample or not len(data) or len(data) % batch:
            raise ShapeError(f"expected whole batches of {self.shapes[0]}, not {data.shape}.")
        if labels.size != len(data):
            raise ShapeError(f"there are {labels.size} labels for {len(data)} samples.")
        if self._arrays:  # A position that was restored before the first arrays came is theirs.
            self._position = 0
        self._arrays = data, labels.reshape(-1)

    def preflight(self, classes: Mapping[str, int], ignored: Mapping[str, int]) -> None:
        for top, labels in zip(self.top_names, self._arrays, strict=False):
            if top in classes:
                check_labels(labels, classes[top], ignored.get(top), "sample {}".format)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.check(self._arrays, "it has no data. Call net.set_input_arrays, or use net.run.")
        batch, count = self.param.batch_size, len(self._arrays[0])
        start = self._position % count // batch * batch  # A snapshot may have had other sizes.
        self._position = (start + batch) % count
        data, labels = (array[start : start + batch] for array in self._arrays)
        top[0].overwrite(data)
        top[1].overwrite(labels.reshape(-1, 1, 1, 1))  # As in Caffe.


@register_layer("DummyData")
class DummyData(Source):
    """Tops from fillers. A constant one is filled only once, so a script can use it as an input."""

    param_field = "dummy_data_param"
    top_counts = SOME

    def declared_shapes(self) -> Sequence[Shape]:
        param = self.param
        legacy = [param.num, param.channels, param.height, param.width]
        if not any(legacy):
            return [tuple(shape.dim) for shape in self._for_each_top(param.shape, "shape")]
        self.check(not param.shape, "give either shape or num, channels, height and width.")
        sizes = (self._for_each_top(x, "num, channels, height and width") for x in legacy)
        return list(zip(*sizes, strict=True))

    def _for_each_top(self, given: Sequence[Any], what: str) -> list[Any]:
        tops = len(self.top_names)
        self.check(len(given) in (1, tops), f"give one {what}, or one for each top.")
        return list(given) * (tops // len(given))

    def connect(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        specs = self._for_each_top(self.param.data_filler or [0.0], "data_filler")
        self._fillers = list(map(Filler, specs, self.shapes))
        for blob, filler in zip(top, self._fillers, strict=True):
            blob.resize(filler.shape)
            blob.storage.pending = filler

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for blob, filler in zip(top, self._fillers, strict=True):
            if filler.spec.type != "constant":
                blob.overwrite(Filler(filler.spec, blob.shape).draw(pass_generator()))


def check_labels(
    labels: ArrayLike, classes: int, ignored: int | None, place_of: Callable[[int], str]
) -> None:
    """Raise for the first label that is no class. ``place_of`` names a row of ``labels``."""
    labels = np.asarray(labels)
    whole = np.trunc(labels)  # As the losses read them.
    is_wrong = ~((whole >= 0) & (whole < classes) | (whole == ignored))
    if is_wrong.any():
        first = np.unravel_index(is_wrong.argmax(), labels.shape)
        raise ModelError(
            f"{place_of(int(first[0]))}: the label {labels[first]:.10g} is out of range. The net "
            f"has {classes} classes, so labels run from 0 to {classes - 1}."
        )
