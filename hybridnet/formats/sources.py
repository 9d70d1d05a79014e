"""The shape of the images that a Data or ImageData layer gives."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from hybridnet.errors import HybridnetError, ModelError
from hybridnet.formats import schema
from hybridnet.formats.database import Database, require_lmdb
from hybridnet.formats.datum import datum_pixels, image_pixels
from hybridnet.formats.image_list import locate
from hybridnet.formats.labelled_list import LabelledList
from hybridnet.formats.mean import read_mean

Shape = tuple[int, int, int]


def image_shape(spec: schema.LayerParameter, model_path: Path | None) -> Shape:
    """Return the (C, H, W) of the layer's first top.

    The definition stands in for data that cannot be read, so that a training definition still
    loads when its database is gone.
    """
    channels, size = _declared_channels(spec), _declared_size(spec)
    if spec.type == "Data":
        with suppress(OSError, HybridnetError):
            first = _first_record_shape(spec, model_path)
            return (first[0], *(size or first[1:]))
    if channels and size:
        return (channels, *size)
    try:
        stored = _stored_shape(spec, model_path)
    except (OSError, HybridnetError) as error:
        if size:
            return (3, *size)  # Nearly always right, and grey weights would refuse to load.
        if isinstance(error, HybridnetError):  # The data is there, and this says what is wrong.
            raise
        raise ModelError(
            f"it has no crop_size, and its data cannot tell the image size "
            f"({error}). Restore the data, or use the model's deploy file."
        ) from error
    return (channels or stored[0], *(size or stored[1:]))


def forced_color(spec: schema.LayerParameter) -> bool | None:
    """Whether the layer decodes photos to colour or to grey; None leaves each as it is."""
    if spec.type == "ImageData":
        return bool(spec.image_data_param.is_color)
    wants_color = spec.transform_param.force_color or spec.data_param.force_encoded_color
    if wants_color and spec.transform_param.force_gray:
        raise ModelError("it cannot force both colour and grey")
    return bool(wants_color) if wants_color or spec.transform_param.force_gray else None


def new_size(spec: schema.LayerParameter) -> tuple[int, int] | None:
    """The (H, W) that an ImageData layer resizes its photos to."""
    height, width = spec.image_data_param.new_height, spec.image_data_param.new_width
    if bool(height) != bool(width):
        raise ModelError("it must set both new_height and new_width, or neither")
    return (height, width) if height else None


def _declared_channels(spec: schema.LayerParameter) -> int | None:
    if (is_color := forced_color(spec)) is not None:
        return 3 if is_color else 1
    means = len(spec.transform_param.mean_value)
    return means if means > 1 else None


def _declared_size(spec: schema.LayerParameter) -> tuple[int, int] | None:
    crop = spec.transform_param.crop_size
    return (crop, crop) if crop else new_size(spec)


def _stored_shape(spec: schema.LayerParameter, model_path: Path | None) -> Shape:
    """The shape of an image before cropping, which a mean image must share."""
    if mean_file := spec.transform_param.mean_file:
        with suppress(FileNotFoundError):
            channels, height, width = read_mean(locate(mean_file, model_path)).shape
            return channels, height, width
    if spec.type == "ImageData":
        param = spec.image_data_param
        listed = LabelledList(locate(param.source, model_path), param.root_folder)
        return _shape_of(image_pixels(listed.read(0)))
    return _first_record_shape(spec, model_path)


def _first_record_shape(spec: schema.LayerParameter, model_path: Path | None) -> Shape:
    require_lmdb(schema.DataParameter.DB.Name(spec.data_param.backend))
    record = Database(locate(spec.data_param.source, model_path))[0]
    return _shape_of(datum_pixels(record.parse(), record.place, forced_color(spec)))


def _shape_of(pixels: NDArray[Any]) -> Shape:
    channels, height, width = pixels.shape
    return channels, height, width
