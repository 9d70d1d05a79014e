"""``convert_imageset``: a list of photos to an LMDB."""

import functools
import io
import random
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hybridnet.cli import SKIPPED_PHOTOS
from hybridnet.device import thread_count
from hybridnet.errors import HybridnetError, ImageError, ShapeError
from hybridnet.formats import schema
from hybridnet.formats.database import create_database, require_lmdb
from hybridnet.formats.datum import image_pixels, pixels_datum
from hybridnet.formats.labelled_list import LabelledList
from hybridnet.formats.names import explain
from hybridnet.glog import log

_FORMATS = {
    "jpg": "JPEG",
    "jpeg": "JPEG",
    "png": "PNG",
    "bmp": "BMP",
    "tif": "TIFF",
    "tiff": "TIFF",
}
_JPEG_QUALITY = 95  # OpenCV's, and so Caffe's.
_PHOTOS_AT_ONCE = 64
_PHOTOS_PER_LOG_LINE = 1000

Converted = tuple[schema.Message, tuple[int, ...]]  # A Datum, and the shape of its pixels.


def run(args: Namespace) -> int:
    _check_flags(args)
    listed = LabelledList(Path(args.list), args.root_folder)
    order = list(range(len(listed)))
    if args.shuffle:
        log("Shuffling data")
        random.shuffle(order)
    log(f"A total of {len(listed)} images.")
    stored, first_shape = 0, None
    with create_database(Path(args.database)) as database:
        for position, (index, converted) in enumerate(_convert_all(args, listed, order)):
            try:
                datum, shape = converted.result()
            except ImageError as error:
                print(f"skipped {explain(error)}", file=sys.stderr)
                continue
            first_shape = first_shape or shape
            if args.check_size and shape != first_shape:
                raise ShapeError(
                    f"{listed.place(index)} is {shape}, but the first is {first_shape}"
                )
            database.put(f"{position:08}_{listed.entries[index].path}", datum)
            stored += 1
            if stored % _PHOTOS_PER_LOG_LINE == 0:
                log(f"Processed {stored} files.")
        if not stored:
            raise ImageError(f"none of the photos in {args.list} could be read")
    if stored % _PHOTOS_PER_LOG_LINE:
        log(f"Processed {stored} files.")
    if stored < len(listed):
        print(f"{len(listed) - stored} of {len(listed)} photos were skipped", file=sys.stderr)
        return SKIPPED_PHOTOS
    return 0


def _check_flags(args: Namespace) -> None:
    require_lmdb(args.backend)
    if (args.resize_height > 0) != (args.resize_width > 0):
        raise HybridnetError("give both --resize_height and --resize_width, or neither")
    if args.encode_type and not _format_of(args.encode_type):
        raise HybridnetError(
            f"--encode_type is one of {', '.join(_FORMATS)}, not {args.encode_type!r}"
        )


def _convert_all(
    args: Namespace, listed: LabelledList, order: Sequence[int]
) -> Iterator[tuple[int, Future[Converted]]]:
    convert = functools.partial(_convert, args, listed)
    with ThreadPoolExecutor(thread_count()) as pool:
        for start in range(0, len(order), _PHOTOS_AT_ONCE):
            indices = order[start : start + _PHOTOS_AT_ONCE]
            yield from [(index, pool.submit(convert, index)) for index in indices]


def _convert(args: Namespace, listed: LabelledList, index: int) -> Converted:
    image, file, label = listed.read(index), listed.file(index), listed.labels[index]
    size = (args.resize_height, args.resize_width) if args.resize_height > 0 else None
    pixels = image_pixels(image, not args.gray, size)
    if not args.encoded and not args.encode_type:
        datum = pixels_datum(pixels, label)
        datum.encoded = False  # Caffe writes the default out.
        return datum, pixels.shape
    wanted = _format_of(args.encode_type or file) or "PNG"
    if wanted == _format_of(file) and not size and (image.mode == "L" or not args.gray):
        content = Path(file).read_bytes()
    else:
        content = _encode(pixels, wanted)
    return schema.Datum(data=content, label=label, encoded=True), pixels.shape


def _encode(pixels: NDArray[np.uint8], kind: str) -> bytes:
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels[::-1].transpose(1, 2, 0))
    file = io.BytesIO()
    image.save(file, kind, **({"quality": _JPEG_QUALITY} if kind == "JPEG" else {}))
    return file.getvalue()


def _format_of(name: str) -> str | None:
    """Return Pillow's name for the format of ``a.png``, ``.png`` or ``png``."""
    return _FORMATS.get(name.rpartition(".")[2].lower())
