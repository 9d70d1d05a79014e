"""What Classifier and Detector share: a net that prepares images for its first input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hybridnet.errors import ModelError, ShapeError
from hybridnet.formats import schema
from hybridnet.host_memory import Array
from hybridnet.net.interface import FilePath, Net
from hybridnet.pycaffe.transformer import Transformer


class PhotoNet(Net):
    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        mean: ArrayLike | None,
        input_scale: ArrayLike | None,
        raw_scale: ArrayLike | None,
        channel_swap: Sequence[int] | None,
        **options: Any,
    ) -> None:
        super().__init__(model_file, schema.TEST, weights=pretrained_file, **options)
        if not self.inputs or len(shape := self.blobs[self.inputs[0]].shape) != 4:
            raise ModelError(
                f"{model_file}: a {type(self).__name__} needs a deploy definition whose first "
                "input has the shape (N, C, H, W)."
            )
        name = self.inputs[0]
        self.crop_dims = np.array(shape[2:])
        self.transformer = Transformer({name: tuple(shape)})
        self.transformer.set_transpose(name, (2, 0, 1))
        if mean is not None:
            self.transformer.set_mean(name, mean)
        if input_scale is not None:
            self.transformer.set_input_scale(name, input_scale)
        if raw_scale is not None:
            self.transformer.set_raw_scale(name, raw_scale)
        if channel_swap is not None:
            self.transformer.set_channel_swap(name, channel_swap)

    def _forward_images(self, images: Sequence[NDArray[Any]] | Array, blob: str) -> Array:
        """Return a blob's values for each image. The net's blobs keep the last batch."""
        name = self.inputs[0]
        if not len(images):
            return np.empty((0, *self.blobs[blob].shape[1:]), np.float32)
        batch = np.array([self.transformer.preprocess(name, image) for image in images])
        if batch.shape[1] != (channels := self.blobs[name].channels):
            raise ShapeError(
                f"The images have {batch.shape[1]} channel(s), but {name!r} has {channels}. "
                "load_image gives three, or one with color=False."
            )
        if not np.isfinite(batch).all():  # Max pooling would hide it.
            raise ShapeError(f"The images for {name!r} hold NaN or infinity.")
        values: Array = self.forward_all(blobs=[blob], **{name: batch})[blob]
        return values
