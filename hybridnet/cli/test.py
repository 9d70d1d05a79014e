"""``test``: the mean of each output of a trained net, over batches from its data layers."""

from argparse import Namespace
from collections import defaultdict

from hybridnet.cli.flags import net_options
from hybridnet.errors import ModelError
from hybridnet.formats import schema
from hybridnet.formats.lookalikes import is_onnx
from hybridnet.glog import log
from hybridnet.net import Net
from hybridnet.net.trainable import Trainable
from hybridnet.solver.report import described


def run(args: Namespace) -> int:
    if args.weights is None and not is_onnx(args.model):
        raise ModelError(f"{args.model} needs a weights file (--weights), or its score is random")
    net = Net(
        args.model,
        schema.TEST,
        weights=args.weights,
        level=args.level or 0,
        stages=args.stage,
        **net_options(args),
    )
    passes = Trainable(net)
    passes.check_labels()
    weights = net.blob_loss_weights
    sums: defaultdict[tuple[str, int], float] = defaultdict(float)
    loss = 0.0
    log(f"Running for {args.iterations} iterations.")
    for batch in range(args.iterations):
        loss += passes.forward()
        for name in net.outputs:
            for index, value in enumerate(net.blobs[name].read().ravel().tolist()):
                sums[name, index] += value
                log(f"Batch {batch}, {name} = {value:g}")
    log(f"Loss: {loss / args.iterations:g}")
    for (name, _), total in sums.items():
        log(described(name, total / args.iterations, weights[name]))
    return 0
