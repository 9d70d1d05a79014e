"""``hybridnet time``: where a forward pass spends its time."""

import statistics
import timeit
from argparse import Namespace

import numpy as np
from numpy.typing import NDArray

from hybridnet.cli.arguments import net_options
from hybridnet.cli.table import format_shape, print_table
from hybridnet.device import CPU, instruction_set
from hybridnet.formats.names import one_line
from hybridnet.net import Net
from hybridnet.zoo import open_model

_REGION_SIZE = 5  # An image index and four coordinates.


def run(args: Namespace) -> int:
    net = open_model(args.model, args.weights, **net_options(args))
    inputs = {feed: _sample_input(net, feed, args.batch_size) for feed in net.feeds}
    steps = net.profile(inputs, repeats=args.iterations)
    total = sum(step.seconds for step in steps)
    rows = [
        (
            step.layer,
            f"{step.kernel} (on the host)" if step.on_host else step.kernel,
            f"{step.seconds * 1e3:.3f}",
            f"{step.seconds / total:.1%}" if total else "",
            f"{step.flops / step.seconds / 1e9:.1f}" if step.flops and step.seconds else "",
        )
        for step in steps
    ]
    print_table([("layer", "kernel", "ms", "share", "GFLOP/s"), *rows], text_columns=2)

    net.run(inputs)  # The first pass builds the plan.
    passes = timeit.repeat(lambda: net.run(inputs), number=1, repeat=args.iterations)
    shapes = ", ".join(f"{feed} {format_shape(value.shape)}" for feed, value in inputs.items())
    on_cpu = f"{instruction_set()}, {net.threads} thread(s)"
    print(f"\n{one_line(shapes)}; {on_cpu if net.device == CPU else net.device}, {net.precision}")
    print(f"Average Forward pass: {statistics.mean(passes) * 1e3:.3f} ms.")  # Caffe's wording.
    return 0


def _sample_input(net: Net, feed: str, batch_size: int | None) -> NDArray[np.float32]:
    shape = tuple(net.blobs[feed].shape)
    if batch_size and shape:
        shape = (batch_size, *shape[1:])
    if np.prod(shape[1:]) <= _REGION_SIZE:
        return np.zeros(shape, np.float32)  # Labels and regions, for which zero is always valid.
    # Kernels skip zeros, so a blank image would flatter them.
    return np.random.default_rng(0).standard_normal(shape, np.float32)
