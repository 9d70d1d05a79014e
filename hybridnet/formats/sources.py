"""The shape of the images that a Data or ImageData layer gives."""

import errno
import io
from contextlib import suppress
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from hybridnet.errors import HybridnetError, ModelError
from hybridnet.formats import schema
from hybridnet.formats.caffemodel import read_blob
from hybridnet.formats.image_list import locate, read_image_list
from hybridnet.formats.images import decode_image, read_image

Shape = tuple[int, int, int]


def image_shape(spec: schema.LayerParameter, model_path: Path | None) -> Shape:
    """Return the (C, H, W) of the layer's first top.

    Files are opened only where the definition leaves the shape open, so that a training
    definition still loads when its database is gone.
    """
    channels, size = _declared_channels(spec), _declared_size(spec)
    if channels and size:
        return (channels, *size)
    try:
        stored = _stored_shape(spec, model_path)
    except (OSError, HybridnetError) as error:
        if size:
            return (3, *size)  # Nearly always right, and grey weights would refuse to load.
        raise ModelError(
            f"it has no crop_size, and its data cannot tell the image size "
            f"({error}). Restore the data, or use the model's deploy file."
        ) from error
    return (channels or stored[0], *(size or stored[1:]))


def read_mean(path: Path) -> NDArray[np.float32]:
    """Read a mean image, from .binaryproto or .npy, as (C, H, W)."""
    try:
        mean = np.asarray(np.load(path) if path.suffix == ".npy" else read_blob(path), np.float32)
    except HybridnetError:
        raise
    except (ValueError, TypeError, EOFError) as error:
        raise ModelError(f"{path}: not a NumPy array of numbers") from error
    if mean.ndim == 1:
        mean = mean[:, None, None]
    if mean.ndim < 2 or mean.size == 0 or any(side != 1 for side in mean.shape[:-3]):
        raise ModelError(f"{path}: a mean image has the shape (C, H, W), not {mean.shape}")
    return mean.reshape(-1, *mean.shape[-2:])


def _declared_channels(spec: schema.LayerParameter) -> int | None:
    transform = spec.transform_param
    if spec.type == "ImageData":
        return 3 if spec.image_data_param.is_color else 1
    if transform.force_gray:
        return 1
    if transform.force_color or spec.data_param.force_encoded_color:
        return 3
    return len(transform.mean_value) if len(transform.mean_value) > 1 else None


def _declared_size(spec: schema.LayerParameter) -> tuple[int, int] | None:
    if crop := spec.transform_param.crop_size:
        return crop, crop
    height, width = spec.image_data_param.new_height, spec.image_data_param.new_width
    if bool(height) != bool(width):
        raise ModelError("it must set both new_height and new_width, or neither")
    return (height, width) if height else None


def _stored_shape(spec: schema.LayerParameter, model_path: Path | None) -> Shape:
    """The shape of an image before cropping, which a mean image must share."""
    if mean_file := spec.transform_param.mean_file:
        with suppress(FileNotFoundError):
            channels, height, width = read_mean(locate(mean_file, model_path)).shape
            return channels, height, width
    if spec.type == "ImageData":
        return _first_listed_shape(spec, model_path)
    if spec.data_param.backend != spec.data_param.LMDB:
        raise ModelError("LevelDB databases cannot be read; convert it to LMDB")
    return _first_record_shape(locate(spec.data_param.source, model_path))


def _first_listed_shape(spec: schema.LayerParameter, model_path: Path | None) -> Shape:
    source = locate(spec.image_data_param.source, model_path)
    for entry in read_image_list(source):
        image = read_image(locate(spec.image_data_param.root_folder + entry.path, source))
        return len(image.getbands()), image.height, image.width
    raise ModelError(f"{source} lists no images")


def _first_record_shape(database: Path) -> Shape:
    if not database.exists():
        raise FileNotFoundError(errno.ENOENT, "No such database", str(database))
    try:
        import lmdb
    except ImportError:
        raise ModelError("reading LMDB needs: pip install 'hybridnet[lmdb]'") from None
    try:
        with (
            lmdb.open(str(database), readonly=True, lock=False) as environment,
            environment.begin() as transaction,
        ):
            cursor = transaction.cursor()
            if not cursor.first():
                raise ModelError(f"{database} is empty")
            datum = schema.Datum.FromString(bytes(cursor.value()))
    except (lmdb.Error, DecodeError) as error:
        raise ModelError(f"{database} is not an LMDB of Caffe records: {error}") from error
    if datum.encoded:
        image = decode_image(io.BytesIO(datum.data), f"the first record of {database}")
        return len(image.getbands()), image.height, image.width
    if min(datum.channels, datum.height, datum.width) < 1:
        raise ModelError(f"the first record of {database} has no shape")
    return datum.channels, datum.height, datum.width
