"""``caffe.io.Transformer``: from images to a net's inputs, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hybridnet.errors import ShapeError, UnknownNameError, did_you_mean
from hybridnet.formats.images import check_pixels
from hybridnet.host_memory import Array
from hybridnet.pycaffe.images import resize_image


class Transformer:
    """The steps that prepare an image, for each input in ``{name: (N, C, H, W)}``.

    The order is fixed: resize, transpose, channel swap, raw scale, mean, input scale. All but the
    resize are skipped until they are set.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, Any] = {}
        self.mean: dict[str, NDArray[Any]] = {}
        self.input_scale: dict[str, Any] = {}

    def preprocess(self, in_: str, data: ArrayLike) -> Array:
        """Return an (H, W, C) image as one sample of the input, in a new array."""
        size = self._sample_shape(in_)[1:]
        check_pixels(np.shape(data), "The image")
        image = np.array(data, np.float32)
        if image.shape[:2] != size:
            image = resize_image(image, size)
        if (axes := self.transpose.get(in_)) is not None:
            image = _transposed(np.atleast_3d(image), axes)
        self._check_channels(in_, image)
        if (order := self.channel_swap.get(in_)) is not None:
            image = image[list(order)]
        if (raw_scale := self.raw_scale.get(in_)) is not None:
            image *= raw_scale
        if (mean := self.mean.get(in_)) is not None:
            image -= mean
        if (input_scale := self.input_scale.get(in_)) is not None:
            image *= input_scale
        return image

    def deprocess(self, in_: str, data: ArrayLike) -> Array:
        """Undo all of `preprocess` but the resize, for one sample or a batch of one."""
        rank = len(self._sample_shape(in_))
        image = np.array(data, np.float32)
        if image.ndim > rank and len(image) == 1:
            image = image[0]
        self._check_channels(in_, image)
        if (input_scale := self.input_scale.get(in_)) is not None:
            image /= input_scale
        if (mean := self.mean.get(in_)) is not None:
            image += mean
        if (raw_scale := self.raw_scale.get(in_)) is not None:
            image /= raw_scale
        if (order := self.channel_swap.get(in_)) is not None:
            image = image[np.argsort(order)]
        axes = self.transpose.get(in_)
        return image.squeeze() if axes is None else _transposed(image, np.argsort(axes).tolist())

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """Reorder the axes: ``(2, 0, 1)`` turns (H, W, C) into (C, H, W)."""
        if sorted(order) != list(range(rank := len(self._sample_shape(in_)))):
            raise ShapeError(f"{order} is not an order of the {rank} axes of a sample of {in_!r}.")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """Reorder the channels: ``(2, 1, 0)`` turns RGB into BGR."""
        channels = self._sample_shape(in_)[0]
        if len(order) != channels or not all(-channels <= index < channels for index in order):
            raise ShapeError(f"{order} is not an order of the {channels} channel(s) of {in_!r}.")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: ArrayLike) -> None:
        """Multiply before the mean is subtracted: 255 suits most Caffe models."""
        self._sample_shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """Subtract one value for each channel, or a (C, H, W) image, which is resized to fit."""
        shape, given = self._sample_shape(in_), np.asarray(mean)
        values = given.reshape(-1, 1, 1) if given.ndim < 2 else np.array(given, ndmin=3)
        if values.ndim == 4 and len(values) == 1:  # As a .binaryproto file holds it.
            values = values[0]
        if values.ndim != 3 or len(values) != shape[0]:
            raise ShapeError(
                f"A mean of shape {given.shape} does not fit {in_!r}, whose samples are {shape}. "
                "Give one value for each channel, or a (C, H, W) image."
            )
        if values.shape[1:] not in ((1, 1), shape[1:]):
            values = resize_image(values.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)
        self.mean[in_] = values

    def set_input_scale(self, in_: str, scale: ArrayLike) -> None:
        """Multiply after the mean is subtracted."""
        self._sample_shape(in_)
        self.input_scale[in_] = scale

    def _sample_shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            hint = did_you_mean(str(name), self.inputs)
            raise UnknownNameError(f"{name!r} is not among the inputs, {list(self.inputs)}.{hint}")
        return tuple(self.inputs[name])[1:]

    def _check_channels(self, name: str, image: Array) -> None:
        shape = self._sample_shape(name)
        is_per_channel = self.channel_swap.get(name) is not None or self.mean.get(name) is not None
        if is_per_channel and image.shape[-3:-2] != shape[:1]:
            hint = "" if name in self.transpose else " Is set_transpose(name, (2, 0, 1)) missing?"
            raise ShapeError(f"The image has become {image.shape}, but {name!r} is {shape}.{hint}")


def _transposed(image: Array, axes: Sequence[int]) -> Array:
    if image.ndim != len(axes):
        raise ShapeError(f"Pass one image at a time, not an array of shape {image.shape}.")
    return image.transpose(axes)
