"""``hybridnet extract``: photos to features.npy, features.txt and features.json."""

import sys
from argparse import Namespace
from pathlib import Path

from hybridnet.cli import SKIPPED_PHOTOS
from hybridnet.cli.flags import net_options
from hybridnet.cli.photos import find_photos, make_extractor
from hybridnet.errors import HybridnetError
from hybridnet.features.extraction import extract_to_files
from hybridnet.features.store import OutputFiles
from hybridnet.formats.image_list import locate
from hybridnet.formats.names import one_line
from hybridnet.net import Net
from hybridnet.zoo import load


def run(args: Namespace) -> int:
    photos = find_photos(args)
    files = OutputFiles.named(args.output)
    net = load(args.model, args.weights, **net_options(args))
    _protect_inputs(args, net, files)
    extractor = make_extractor(args, net, args.layer, args.end)
    result = extract_to_files(extractor, photos, files, args.overwrite)
    _, blob, after = extractor.tap
    source = blob if after == blob else f"{blob} (after {after})"
    summary = f"{result.rows} x {result.width} features of {source} in {files.features}"
    print(one_line(f"{summary}, names in {files.names}"))
    if result.skipped:
        print(f"{len(result.skipped)} of {len(photos)} photos were skipped", file=sys.stderr)
        return SKIPPED_PHOTOS
    return 0


def _protect_inputs(args: Namespace, net: Net, files: OutputFiles) -> None:
    """Refuse ``photos.txt -o photos.npy``, whose names would replace the list and its labels."""
    means = {locate(x.transform_param.mean_file, net.model_path) for x in net.layer_specs}
    given = (
        *args.paths,
        args.model,
        args.weights,
        args.mean,
        *means,
    )
    inputs = {Path(path).resolve() for path in given if isinstance(path, str | Path)}
    for output in (files.features, files.names, files.record):
        if output.resolve() in inputs:
            raise HybridnetError(f"{output} is an input and would be replaced; choose another -o")
