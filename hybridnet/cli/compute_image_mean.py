"""``compute_image_mean``: the mean of an LMDB's images, as a .binaryproto."""

from argparse import Namespace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import ShapeError
from hybridnet.formats import schema
from hybridnet.formats.atomic import atomic_write
from hybridnet.formats.database import Database, require_lmdb
from hybridnet.formats.datum import datum_pixels
from hybridnet.glog import log

_RECORDS_PER_LOG_LINE = 10_000


def run(args: Namespace) -> int:
    require_lmdb(args.backend)
    mean = _mean_of(Database(Path(args.database)))
    channels, height, width = mean.shape
    if args.output:
        log(f"Write to {args.output}")
        # Scripts index the array as (1, C, H, W), and some read these old fields.
        blob = schema.BlobProto(num=1, channels=channels, height=height, width=width)
        blob.data.extend(mean.ravel().tolist())
        with atomic_write(args.output) as file:
            file.write(blob.SerializeToString())
    log(f"Number of channels: {channels}")
    for channel, plane in enumerate(mean):
        log(f"mean_value channel [{channel}]: {plane.mean():g}")
    return 0


def _mean_of(database: Database) -> NDArray[np.float64]:
    log("Starting iteration")
    first = database[0]
    total = np.zeros(datum_pixels(first.parse(), first.place).shape)
    for count, record in enumerate(database.scan(), start=1):
        pixels = datum_pixels(record.parse(), record.place)
        if pixels.shape != total.shape:
            raise ShapeError(
                f"{record.place} is {pixels.shape}, but the first is {total.shape}. Make the "
                "database with --resize_height and --resize_width."
            )
        total += pixels
        if count % _RECORDS_PER_LOG_LINE == 0 or count == len(database):
            log(f"Processed {count} files.")
    return total / len(database)
