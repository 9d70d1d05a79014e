"""``caffe.Classifier``: a net that takes whole images."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hybridnet.errors import ShapeError
from hybridnet.host_memory import Array
from hybridnet.net.interface import FilePath
from hybridnet.pycaffe import images
from hybridnet.pycaffe.photo_net import PhotoNet

_CROPS = 10


class Classifier(PhotoNet):
    """Resizes images to ``image_dims`` (by default the input's size), crops them, and runs them.

    The other settings are the Transformer's. ``options`` go to Net, as ``device=`` does.
    """

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        image_dims: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        input_scale: ArrayLike | None = None,
        raw_scale: ArrayLike | None = None,
        channel_swap: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap, **options
        )
        self.image_dims = self.crop_dims if image_dims is None else image_dims

    def predict(
        self, inputs: Iterable[ArrayLike], oversample: bool = True, blob: str | None = None
    ) -> Array:
        """Return the first output, or the features in ``blob``, for each (H, W, C) image.

        With ``oversample``, a row is the flattened mean over ten crops; without, the centre's.
        """
        if isinstance(inputs, np.ndarray) and inputs.ndim == 3 and inputs.shape[2] in (1, 3):
            raise ShapeError(f"predict takes a list of images, not one of shape {inputs.shape}.")
        resized = [np.atleast_3d(images.resize_image(x, self.image_dims)) for x in inputs]
        size, blob = images.as_size(self.crop_dims), blob or self.outputs[0]
        if not oversample:
            return self._forward_images([images.centre_crop(x, size) for x in resized], blob)
        values = self._forward_images(images.oversample(resized, size), blob)
        means: Array = values.reshape(-1, _CROPS, np.prod(values.shape[1:], dtype=int)).mean(1)
        return means
