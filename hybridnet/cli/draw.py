"""``hybridnet draw``: a picture of a model's layers and blobs."""

from argparse import Namespace

from hybridnet.formats import schema
from hybridnet.pycaffe.draw import draw_net, draw_net_to_file
from hybridnet.zoo import load_definition


def run(args: Namespace) -> int:
    net = load_definition(args.model)
    phase = None if args.phase == "ALL" else schema.Phase.Value(args.phase)
    if args.output is None:
        print(draw_net(net, args.rankdir, "dot", phase).decode(), end="")
    else:
        draw_net_to_file(net, args.output, args.rankdir, phase)
    return 0
