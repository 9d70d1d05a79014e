"""Does memory level off over ever-changing input sizes? ``python -m bench.memory [MODEL WEIGHTS]``

The model must take one image of any size. The status is 1 if the second half of the calls ends over
5% above the peak of the first.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np

import hybridnet as hn

CALLS, SIZES, READINGS = 10_000, 500, 10


def resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def small_net() -> hn.Net:
    spec, filler = hn.NetSpec(), {"weight_filler": {"type": "msra"}}
    spec.data = hn.layers.Input(shape={"dim": [1, 3, 32, 32]})
    spec.conv = hn.layers.Convolution(spec.data, num_output=16, kernel_size=3, **filler)
    spec.relu = hn.layers.ReLU(spec.conv, in_place=True)
    spec.pool = hn.layers.Pooling(spec.relu, kernel_size=2, stride=2)
    spec.out = hn.layers.Convolution(spec.pool, num_output=32, kernel_size=3, **filler)
    return hn.Net(spec.to_proto(), hn.TEST)


def levels_off(net: hn.Net, method: str) -> bool:
    random, (name,), readings = np.random.default_rng(0), net.inputs, []
    sizes = [(32 + 7 * (i % 25), 32 + 9 * (i // 25)) for i in range(SIZES)]
    for call in range(1, CALLS + 1):
        shape = (1, net.blobs[name].channels, *sizes[random.integers(SIZES)])
        inputs = {name: random.random(shape, np.float32)}
        net.run(inputs) if method == "run" else net.forward(**inputs)
        if call % (CALLS // READINGS) == 0:
            readings.append(resident_megabytes())
    print(f"{method}: MB after each {CALLS // READINGS} calls:", *map(round, readings), flush=True)
    return readings[-1] <= 1.05 * max(readings[: READINGS // 2])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="a model and its weights (default: a small net)")
    files = parser.parse_args().files
    results = [levels_off(hn.load(*files) if files else small_net(), x) for x in ("run", "forward")]
    sys.exit(not all(results))
