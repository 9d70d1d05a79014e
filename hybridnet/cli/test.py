"""``test``: the mean of each output of a trained net, over batches from its data layers."""

from argparse import Namespace
from collections import defaultdict

from hybridnet.cli.flags import net_options
from hybridnet.formats import schema
from hybridnet.glog import log
from hybridnet.net import Net


def run(args: Namespace) -> int:
    net = Net(
        args.model,
        schema.TEST,
        weights=args.weights,
        level=args.level or 0,
        stages=args.stage,
        **net_options(args),
    )
    weights = net.blob_loss_weights
    sums: defaultdict[tuple[str, int], float] = defaultdict(float)
    loss = 0.0
    log(f"Running for {args.iterations} iterations.")
    for batch in range(args.iterations):
        for name, values in net.forward().items():
            for index, value in enumerate(values.ravel().tolist()):
                sums[name, index] += value
                log(f"Batch {batch}, {name} = {value:g}")
        loss += sum(w * float(net.blobs[name].read().sum()) for name, w in weights.items() if w)
    log(f"Loss: {loss / args.iterations:g}")
    for (name, _), total in sums.items():
        mean, weight = total / args.iterations, weights[name]
        log(f"{name} = {mean:g}" + (f" (* {weight:g} = {weight * mean:g} loss)" if weight else ""))
    return 0
