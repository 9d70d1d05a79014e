"""Arrays to and from BlobProto and Datum messages. As in pycaffe, floats come back as float64."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike, NDArray

from hybridnet.errors import ModelError, ShapeError
from hybridnet.formats import schema
from hybridnet.formats.caffemodel import stored_shape
from hybridnet.formats.datum import datum_pixels, pixels_datum, shaped


def blobproto_to_array(blob: schema.Message, return_diff: bool = False) -> NDArray[np.float64]:
    """Return a BlobProto's data, or its diff."""
    field = "diff" if return_diff else "data"
    values = np.array(getattr(blob, f"double_{field}") or getattr(blob, field), np.float64)
    return shaped(values, stored_shape(blob)[0], f"The BlobProto's {field}")


def array_to_blobproto(arr: ArrayLike, diff: ArrayLike | None = None) -> schema.Message:
    blob = schema.BlobProto(shape={"dim": np.shape(arr)}, data=_floats(arr))
    if diff is not None:
        if np.size(diff) != np.size(arr):
            raise ShapeError(f"A diff of shape {np.shape(diff)} does not fit {np.shape(arr)}.")
        blob.diff.extend(_floats(diff))
    return blob


def arraylist_to_blobprotovector_str(arraylist: Iterable[ArrayLike]) -> bytes:
    vector = schema.BlobProtoVector(blobs=[array_to_blobproto(array) for array in arraylist])
    return bytes(vector.SerializeToString())


def blobprotovector_str_to_arraylist(str: bytes) -> list[NDArray[np.float64]]:
    try:
        vector = schema.BlobProtoVector.FromString(str)
    except DecodeError:
        raise ModelError("These bytes are not a BlobProtoVector, or are cut short.") from None
    return [blobproto_to_array(blob) for blob in vector.blobs]


def array_to_datum(arr: ArrayLike, label: int | None = None) -> schema.Message:
    """Pack a (C, H, W) array: as bytes if it is uint8, and otherwise as floats."""
    array = np.asarray(arr)
    if array.ndim != 3:
        raise ShapeError(f"A Datum holds an array of shape (C, H, W), not {array.shape}.")
    return pixels_datum(array, label)


def datum_to_array(datum: schema.Message) -> NDArray[Any]:
    """Return a Datum as (C, H, W). An encoded photo is decoded to BGR, as Caffe's layers see it."""
    pixels = datum_pixels(datum, "The Datum")
    return np.array(pixels, np.uint8 if datum.data else np.float64, order="C")


def _floats(values: ArrayLike) -> Any:
    return np.asarray(values, np.float64).ravel().tolist()
