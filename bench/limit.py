"""The rate at which this machine can multiply and add."""

import numpy as np

import hybridnet as hn
from hybridnet.formats import schema


def gflops(threads: int, precision: str) -> float:
    """Near the best of many runs of a product whose operands stay in cache and have no zeros."""
    definition, shape = schema.NetParameter(), (192 * threads, 512)
    definition.layer.add(type="Input", top=["x"], input_param={"shape": [{"dim": shape}]})
    product = {"num_output": 256, "weight_filler": {"type": "gaussian"}}
    definition.layer.add(type="InnerProduct", bottom=["x"], top=["y"], inner_product_param=product)
    net = hn.Net(definition, threads=threads, precision=precision)
    x = np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
    if precision == "int8":
        net.calibrate([x])
    steps = (step for _ in range(5000) for step in net.profile(x, 1) if step.flops)
    # Not the very best: a caller that comes late to its step finds it done, and times nothing.
    return float(np.percentile([step.flops / step.seconds for step in steps], 99)) / 1e9
