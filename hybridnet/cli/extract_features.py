"""``extract_features``: blobs of a net that reads its own data, one Datum for each sample."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from hybridnet.cli.flags import net_options
from hybridnet.errors import HybridnetError
from hybridnet.formats import schema
from hybridnet.formats.database import create_database, require_lmdb
from hybridnet.formats.datum import pixels_datum
from hybridnet.glog import log
from hybridnet.net import Net


def run(args: Namespace) -> int:
    require_lmdb(args.backend)
    if not len(args.blobs) == len(args.databases) == len(set(args.databases)) > 0:
        raise HybridnetError("name one or more blobs, and a database of its own for each")
    if args.mode == "GPU":
        args.gpu = args.device_id
    net = Net(args.model, schema.TEST, weights=args.weights, **net_options(args))
    counts = [0] * len(args.blobs)
    with ExitStack() as stack:
        databases = [stack.enter_context(create_database(Path(x))) for x in args.databases]
        log("Extracting Features")
        for _ in range(args.batches):
            net.forward(args.blobs)
            for index, name in enumerate(args.blobs):
                blob = net.blobs[name]
                for sample in blob.read().reshape(blob.num, blob.channels, blob.height, blob.width):
                    databases[index].put(f"{counts[index]:010}", pixels_datum(sample))
                    counts[index] += 1
    for name, count in zip(args.blobs, counts, strict=True):
        log(f"Extracted features of {count} query images for feature blob {name}")
    log("Successfully extracted the features!")
    return 0
