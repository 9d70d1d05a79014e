"""Reading and writing Caffe's binary files: weights (.caffemodel) and means (.binaryproto)."""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from hybridnet.errors import ModelError, allocating
from hybridnet.formats import lookalikes, schema
from hybridnet.formats.atomic import atomic_write
from hybridnet.formats.hdf5_weights import read_hdf5_weights
from hybridnet.formats.model_file import is_worth_reading_ahead, read_model_file, reading_ahead
from hybridnet.formats.stored import LayerDiffs, LayerWeights, StoredBlob, StoredLayer
from hybridnet.formats.wire import as_field, parse_in_place
from hybridnet.limits import AXES, LAYERS, MODEL_BYTES, TENSOR_VALUES

_WeightsFile = schema.message_class("weights.WeightsFile")
_Blob = schema.message_class("weights.Blob")

_OLD_AXES = ("num", "channels", "height", "width")
_RAW_DTYPES = {0: "<f8", 1: "<f4", 2: "<f2"}  # By caffe.Type.


def read_weights(path: str | os.PathLike[str]) -> list[StoredLayer]:
    """Return the layers of a caffemodel, binary or HDF5, that have weights."""
    if lookalikes.is_hdf5(path):
        return read_hdf5_weights(path)
    return _decode_weights(read_model_file(path), path)


@contextmanager
def weights_read_ahead(
    path: str | os.PathLike[str] | None,
) -> Iterator[Callable[[], list[StoredLayer]] | None]:
    """Give a function that finishes `read_weights`, if beginning it on another thread pays."""
    if path is None or not is_worth_reading_ahead(path) or lookalikes.is_hdf5(path):
        yield None
        return
    with reading_ahead(path) as content:
        yield lambda: _decode_weights(content(), path)


def _decode_weights(content: memoryview, path: str | os.PathLike[str]) -> list[StoredLayer]:
    file, head = _parse(content, _WeightsFile)
    # A file also lists the Split layers that its net was given.
    if file is not None and (count := len(file.v1_layers) + len(file.layers)) > 2 * LAYERS:
        raise ModelError(f"{path}: it has {count:,} layers, and the limit is {2 * LAYERS:,}.")
    with allocating():
        layers = [] if file is None else [_decode_layer(x, path) for x in _with_blobs(file)]
    if not layers:
        raise ModelError(f"{path}: {_why_no_weights(head, parsed=file is not None)}")
    return layers


def read_blob(path: str | os.PathLike[str]) -> NDArray[np.float32]:
    """Return the one array in a .binaryproto file, such as a mean image."""
    blob, head = _parse(read_model_file(path), _Blob)
    if blob is None or not (blob.data or blob.double_data or blob.ListFields()):
        cause = lookalikes.complaint_about(head) or (
            "this is not a .binaryproto array, or it is cut short. Download or compute it again."
        )
        raise ModelError(f"{path}: {cause}")
    try:
        return _decode_blob(blob).values.copy()
    except ModelError as error:
        raise ModelError(f"{path}: {error} The file is cut short or damaged.") from None


def blob_from_proto(proto: schema.Message) -> StoredBlob:
    """Convert a BlobProto, such as one written inline in a definition."""
    return _decode_blob(_Blob.FromString(proto.SerializeToString()))


def stored_shape(blob: schema.Message) -> tuple[tuple[int, ...], bool]:
    """Return a blob's shape, and whether it is in the old form that always has four axes."""
    if any(blob.HasField(axis) for axis in _OLD_AXES):
        return tuple(getattr(blob, axis) for axis in _OLD_AXES), True
    return tuple(blob.shape.dim), False


def write_weights(
    path: str | os.PathLike[str], net_name: str, layers: LayerWeights, diffs: LayerDiffs = ()
) -> None:
    """Write a caffemodel from each LayerParameter and its arrays, replacing ``path`` at once."""
    with atomic_write(path) as file:
        file.write(schema.NetParameter(name=net_name).SerializeToString())
        for index, (layer, arrays) in enumerate(layers):
            file.writelines(_encode_layer(layer, arrays, diffs[index] if diffs else ()))
            if file.tell() > MODEL_BYTES:
                raise ModelError(
                    f"{path}: the weights exceed the 2 GiB that a caffemodel can hold."
                )


def _parse(content: memoryview, kind: Any) -> tuple[schema.Message | None, bytes]:
    """Return the message, or None if the file is not one, and the file's first bytes."""
    head = bytes(content[: lookalikes.HEAD_SIZE])
    try:
        return parse_in_place(kind, content), head
    except DecodeError:
        return None, head


def _why_no_weights(head: bytes, parsed: bool) -> str:
    if complaint := lookalikes.complaint_about(head):
        return complaint
    if lookalikes.resembles_definition(head):
        return (
            "this is a net definition, not a weights file. The arguments look swapped: "
            "the .prototxt comes first, then the .caffemodel."
        )
    if not lookalikes.resembles_weights(head):
        return "this is not a Caffe weights file. Pass the model's .caffemodel."
    if parsed:
        return "there are no weights in this file. Pass the .caffemodel of a trained net."
    return "the file is cut short or damaged. Download or copy it again."


def _with_blobs(file: schema.Message) -> Iterator[schema.Message]:
    old = (layer.v0_layer if layer.HasField("v0_layer") else layer for layer in file.v1_layers)
    return (layer for layer in (*old, *file.layers) if layer.blobs)


def _decode_layer(layer: schema.Message, path: str | os.PathLike[str]) -> StoredLayer:
    name = layer.name.decode(errors="replace")  # As in a definition, so that the two match.
    try:
        return StoredLayer(name, [_decode_blob(blob) for blob in layer.blobs])
    except ModelError as error:
        raise ModelError(
            f"{path}: layer {name!r}: {error} The file is damaged: download or save it again."
        ) from None


def _decode_blob(blob: schema.Message) -> StoredBlob:
    shape, padded = stored_shape(blob)
    if len(shape) > AXES or min(shape, default=0) < 0 or _extent(shape) > TENSOR_VALUES:
        raise ModelError(f"a blob has the impossible shape {shape[: AXES + 1]}.")
    content, dtype = _stored_bytes(blob)
    count = len(content) / dtype.itemsize
    if count != math.prod(shape):
        raise ModelError(
            f"a blob of shape {shape} needs {math.prod(shape)} values but has {count:.12g}."
        )
    values = np.frombuffer(content, dtype).astype(np.float32, copy=False)
    return StoredBlob(values.reshape(shape), padded)


def _extent(shape: Sequence[int]) -> int:
    """The size that NumPy checks a shape by: a zero does not excuse the other axes."""
    return math.prod(max(size, 1) for size in shape)


def _stored_bytes(blob: schema.Message) -> tuple[bytes, np.dtype[Any]]:
    if blob.HasField("raw_data"):
        if blob.raw_data_type not in _RAW_DTYPES:
            raise ModelError(f"a blob has raw_data_type {blob.raw_data_type}, not a float type.")
        return blob.raw_data, np.dtype(_RAW_DTYPES[blob.raw_data_type])
    if not blob.data and not blob.double_data:
        blob = _repack(blob)
    if blob.double_data:
        return b"".join(blob.double_data), np.dtype("<f8")
    runs = blob.data
    return runs[0] if len(runs) == 1 else b"".join(runs), np.dtype("<f4")


def _repack(blob: schema.Message) -> schema.Message:
    """Recover floats that were written one by one, which only the full schema can read."""
    try:
        full = schema.BlobProto.FromString(blob.SerializeToString())
    except DecodeError:
        raise ModelError("a blob cannot be decoded.") from None
    return _Blob.FromString(full.SerializeToString())


def _encode_layer(
    layer: schema.Message, arrays: Sequence[NDArray[Any]], diffs: Sequence[NDArray[Any]]
) -> list[memoryview]:
    header = schema.LayerParameter()
    header.CopyFrom(layer)
    header.ClearField("blobs")
    pieces = [memoryview(header.SerializeToString())]
    for array, diff in itertools.zip_longest(arrays, diffs):
        pieces += as_field(schema.LayerParameter.BLOBS_FIELD_NUMBER, encode_blob(array, diff))
    return as_field(schema.NetParameter.LAYER_FIELD_NUMBER, pieces)


def encode_blob(array: NDArray[Any], diff: NDArray[Any] | None = None) -> list[memoryview]:
    shape = schema.BlobProto(shape={"dim": array.shape}).SerializeToString()
    pieces = _encode_floats(schema.BlobProto.DATA_FIELD_NUMBER, array)
    if diff is not None:
        pieces += _encode_floats(schema.BlobProto.DIFF_FIELD_NUMBER, diff)
    return [*pieces, memoryview(shape)]


def _encode_floats(field: int, array: NDArray[Any]) -> list[memoryview]:
    return as_field(field, [np.ascontiguousarray(array, "<f4").reshape(-1).view(np.uint8).data])
