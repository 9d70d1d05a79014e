"""``hybridnet calibrate``: typical photos to the file that int8 needs."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from hybridnet.cli import SKIPPED_PHOTOS
from hybridnet.cli.flags import net_options
from hybridnet.cli.photos import find_photos, make_extractor
from hybridnet.errors import HybridnetError
from hybridnet.formats.calibration import is_calibration, write_calibration
from hybridnet.formats.names import explain, one_line
from hybridnet.host_memory import Array
from hybridnet.rounding import ceil_div
from hybridnet.zoo import load

_MOST_PHOTOS = 512  # Only the largest values count, and more photos would hardly move those.


def run(args: Namespace) -> int:
    if Path(args.output).exists() and not is_calibration(args.output):
        raise HybridnetError(f"{args.output} exists and is no calibration; choose another -o")
    photos = find_photos(args)
    photos = photos[:: ceil_div(len(photos), _MOST_PHOTOS)]
    net = load(args.model, args.weights, **net_options(args))
    extractor = make_extractor(args, net, None)
    skipped = []

    def usable() -> Iterator[Array]:
        with closing(extractor.inputs(photos)) as prepared:
            for _, pixels in prepared:
                if isinstance(pixels, Exception):
                    print(f"skipped {explain(pixels)}", file=sys.stderr)
                    skipped.append(pixels)
                else:
                    yield pixels

    images = usable()
    batches = iter(lambda: list(itertools.islice(images, args.batch_size)), [])
    net.calibrate({extractor.tap.feed: np.stack(batch)} for batch in batches)
    assert net.calibration is not None
    calibration = net.calibration._replace(pixels=extractor.recipe.record_of_values())
    write_calibration(args.output, calibration)
    kept = [name for name, reach in calibration.layers.items() if reach is None]
    print(
        one_line(f"Calibrated on {len(photos) - len(skipped)} photos, in {args.output}."),
        one_line(
            f"Of {len(calibration.layers)} layers, these stay float32: {', '.join(kept) or 'none'}."
        ),
        sep="\n",
    )
    return SKIPPED_PHOTOS if skipped else 0
