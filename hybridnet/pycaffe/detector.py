"""``caffe.Detector``: classifying windows of images, as R-CNN does."""

import importlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hybridnet.errors import HybridnetError, ShapeError
from hybridnet.net.interface import FilePath
from hybridnet.pycaffe.images import load_image, resize_image
from hybridnet.pycaffe.photo_net import PhotoNet

_SELECTIVE_SEARCH = "selective_search_ijcv_with_python"


class MissingProposerError(HybridnetError, ImportError):
    """The package that proposes windows is not installed."""


class Detector(PhotoNet):
    """Warps windows to the input's size, with ``context_pad`` pixels of their surroundings.

    The other settings are the Transformer's. ``options`` go to Net, as ``device=`` does.
    """

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        mean: ArrayLike | None = None,
        input_scale: ArrayLike | None = None,
        raw_scale: ArrayLike | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap, **options
        )
        self.configure_crop(context_pad)

    def detect_windows(
        self, images_windows: Iterable[tuple[FilePath, Iterable[ArrayLike]]]
    ) -> list[dict[str, Any]]:
        """Return the ``filename``, ``window`` and ``prediction`` of each window of each file."""
        found, crops = [], []
        for filename, windows in images_windows:
            image = load_image(filename, color=self.blobs[self.inputs[0]].channels != 1)
            for window in windows:
                found.append({"filename": filename, "window": window})
                crops.append(self.crop(image, window))
        for entry, scores in zip(found, self._forward_images(crops, self.outputs[0]), strict=True):
            entry["prediction"] = scores
        return found

    def detect_selective_search(self, image_fnames: Iterable[FilePath]) -> list[dict[str, Any]]:
        """Run `detect_windows` on the proposals of R-CNN's MATLAB package."""
        try:
            proposer = importlib.import_module(_SELECTIVE_SEARCH)
        except ImportError as error:
            raise MissingProposerError(
                f"Selective search needs the package {_SELECTIVE_SEARCH} and MATLAB ({error}). "
                "detect_windows takes windows from any other source."
            ) from error
        paths = [str(Path(name).absolute()) for name in image_fnames]
        windows = proposer.get_windows(paths, cmd="selective_search_rcnn")
        return self.detect_windows(zip(paths, windows, strict=True))

    def crop(self, im: NDArray[Any], window: ArrayLike) -> NDArray[Any]:
        """Cut out ``(top, left, bottom, right)``. Context beyond the image is the mean."""
        box = np.asarray(window, np.float64)
        if box.shape != (4,) or not np.isfinite(box).all():
            raise ShapeError(f"A window is (top, left, bottom, right), not {window!r}.")
        top, left, bottom, right = box.clip(min=0).astype(int)
        if not (inside := im[top:bottom, left:right]).size:
            raise ShapeError(f"The window {box.tolist()} holds no pixel of a {im.shape} image.")
        if not self.context_pad:
            return inside
        rows, to_rows = _with_context(box[0::2], im.shape[0], self.crop_dims[0], self.context_pad)
        columns, to_columns = _with_context(
            box[1::2], im.shape[1], self.crop_dims[1], self.context_pad
        )
        crop = self.crop_mean.copy()
        target = crop[to_rows, to_columns]
        target[...] = resize_image(im[rows, columns], target.shape)
        return crop

    def configure_crop(self, context_pad: int | None) -> None:
        """Set the context. Call it again after changing the transformer's mean."""
        name = self.inputs[0]
        shape = self.blobs[name].shape[1:]
        if context_pad and not 0 < 2 * context_pad < min(shape[1:]):
            raise ShapeError(f"A context_pad of {context_pad} does not fit an input of {shape}.")
        self.context_pad = context_pad
        self.crop_dims = np.array([*shape[1:], shape[0]])
        self.crop_mean = self.transformer.deprocess(name, np.zeros(shape))


def _with_context(
    ends: NDArray[np.float64], length: int, size: int, pad: int
) -> tuple[slice, slice]:
    """Along one axis, return the pixels of a widened window and their place in a crop of ``size``.

    Spans count their last pixel but slices leave it out, as they did when R-CNN was published.
    """
    half = (ends[1] - ends[0] + 1) / 2
    reach = half * (size / (size - 2 * pad))
    first, last = round(ends[0] + half - reach), round(ends[0] + half + reach)
    scale = size / (last - first + 1)
    start, stop = max(first, 0), min(last, length)
    offset = round((start - first) * scale)
    return slice(start, stop), slice(offset, offset + round((stop - start + 1) * scale))
