"""``hybridnet classify``: the likeliest classes of each photo."""

import sys
from argparse import Namespace
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from hybridnet.cli import SKIPPED_PHOTOS
from hybridnet.cli.flags import net_options
from hybridnet.cli.photos import find_photos, make_extractor
from hybridnet.errors import HybridnetError, ModelError
from hybridnet.features.tap import class_scores
from hybridnet.formats.image_list import read_class_names
from hybridnet.formats.names import explain, one_line, quote
from hybridnet.zoo import load


def run(args: Namespace) -> int:
    photos = find_photos(args)
    net = load(args.model, args.weights, **net_options(args))
    names = read_class_names(args.labels) if args.labels else net.class_names
    blob, are_probabilities = class_scores(net)
    extractor = make_extractor(args, net, blob)
    status = 0
    with closing(extractor.stream(photos)) as outcomes:
        for photo, scores in zip(photos, outcomes, strict=True):
            if isinstance(scores, Exception):
                print(f"skipped {explain(scores)}", file=sys.stderr)
                status = SKIPPED_PHOTOS
                continue
            if (shape := extractor.row_shape) and scores.size not in shape:
                raise ModelError(f"not a classifier: blob {blob!r} has the shape {shape} a photo")
            if names is not None and len(names) != scores.size:
                raise HybridnetError(
                    f"{args.labels or args.model} has {len(names)} names for {scores.size} classes"
                )
            probabilities = scores if are_probabilities else _softmax(scores)
            print(quote(photo))
            for index in np.argsort(-probabilities, kind="stable")[: args.top]:
                name = one_line(names[index]) if names else f"class {index}"
                print(f"  {probabilities[index]:6.1%}  {name}")
    return status


def _softmax(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    powers: NDArray[np.float32] = np.exp(scores - scores.max())
    return powers / np.float32(powers.sum())
