"""The suite: six classifiers with the layer shapes of their published Caffe models.

Importing this module needs none of the other runtimes, so tests can use it for realistic nets.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.formats import caffe
from bench.graph import Array, Graph, Node

# LRN was tuned for pixels of 0 to 255 and leaves unit-sized values almost untouched. Amplifying
# the layers around it makes a wrong LRN show in the output.
LRN_GAIN = 32


def resnet50(g: Graph) -> Node:
    x = g.max_pool(g.conv(g.input, 64, 7, 2, norm=True, bias=True))
    for width, blocks, stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        shortcut = g.conv(x, 4 * width, 1, stride, norm=True, relu=False)
        for block in range(blocks):
            x = g.conv(x, width, 1, stride if block == 0 else 1, norm=True)
            x = g.conv(x, width, 3, norm=True)
            # A weak branch keeps the sum from growing with every block.
            x = g.conv(x, 4 * width, 1, norm=True, relu=False, gain=0.5)
            x = shortcut = g.add(shortcut, x, relu=True)
    return g.dense(g.global_pool(x), 1000)


def googlenet(g: Graph) -> Node:
    x = g.lrn(g.max_pool(g.conv(g.input, 64, 7, 2, gain=LRN_GAIN)))
    x = g.lrn(g.conv(g.conv(x, 64, 1), 192, 3))
    stages = [
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ]
    for stage in stages:
        x = g.max_pool(x)
        for out1, reduce3, out3, reduce5, out5, out_pool in stage:
            x = g.concat(
                g.conv(x, out1, 1),
                g.conv(g.conv(x, reduce3, 1), out3, 3),
                g.conv(g.conv(x, reduce5, 1), out5, 5),
                g.conv(g.max_pool(x, 3, 1, pad=1), out_pool, 1),
            )
    return g.dense(g.dropout(g.global_pool(x)), 1000, gain=1 / LRN_GAIN)


def vgg16(g: Graph) -> Node:
    x = g.input
    for width, depth in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        for _ in range(depth):
            x = g.conv(x, width, 3)
        x = g.max_pool(x, 2)
    return _dense_head(g, x)


def alexnet(g: Graph) -> Node:
    x = g.max_pool(g.lrn(g.conv(g.input, 96, 11, 4, pad=0, gain=LRN_GAIN)))
    x = g.max_pool(g.lrn(g.conv(x, 256, 5, groups=2)))
    x = g.conv(x, 384, 3, gain=1 / LRN_GAIN)
    x = g.conv(g.conv(x, 384, 3, groups=2), 256, 3, groups=2)
    return _dense_head(g, g.max_pool(x))


def squeezenet_1_1(g: Graph) -> Node:
    x = g.conv(g.input, 64, 3, 2, pad=0)
    for stage in (16, 16), (32, 32), (48, 48, 64, 64):
        x = g.max_pool(x)
        for width in stage:
            x = g.conv(x, width, 1)
            x = g.concat(g.conv(x, 4 * width, 1), g.conv(x, 4 * width, 3))
    return g.global_pool(g.conv(g.dropout(x), 1000, 1))


def mobilenet_v2(g: Graph) -> Node:
    """The Caffe port: ReLU for ReLU6, and the third stride one stage later than in the paper."""
    x = g.conv(g.input, 32, 3, 2, norm=True)
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 1),
        (6, 96, 3, 2),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expansion, width, blocks, stride in stages:
        for block in range(blocks):
            hidden = expansion * x.shape[0]
            y = g.conv(x, hidden, 1, norm=True)
            y = g.conv(y, hidden, 3, 1 if block else stride, groups=hidden, norm=True)
            y = g.conv(y, width, 1, norm=True, relu=False, gain=0.5 if block else 1)
            x = g.add(x, y) if block else y
    return g.conv(g.global_pool(g.conv(x, 1280, 1, norm=True)), 1000, 1, relu=False)


def _dense_head(g: Graph, x: Node) -> Node:
    for _ in range(2):
        x = g.dropout(g.dense(x, 4096, relu=True))
    return g.dense(x, 1000)


# Each net's function from an empty graph to its logits, and the side of its input.
SUITE: dict[str, tuple[Callable[[Graph], Node], int]] = {
    "resnet50": (resnet50, 224),
    "googlenet": (googlenet, 224),
    "vgg16": (vgg16, 224),
    "alexnet": (alexnet, 227),
    "squeezenet_1_1": (squeezenet_1_1, 227),
    "mobilenet_v2": (mobilenet_v2, 224),
}


def build(name: str) -> Graph:
    """The named net, from ``data`` to ``prob``, with the same weights on every call."""
    logits, size = SUITE[name]
    graph = Graph(name, size)
    graph.softmax(logits(graph))
    return graph


def write_caffe(name: str, folder: Path, batch: int = 1) -> tuple[Path, Path]:
    """Write the named net into ``folder``; return its prototxt and its caffemodel."""
    return caffe.write(build(name), folder, batch)


def images(shape: tuple[int, ...], seed: int) -> Array:
    """A batch of noise of about unit size. A colour cast per image sets their outputs apart."""
    rng = np.random.default_rng(seed)
    cast = rng.uniform(-0.5, 0.5, (*shape[:2], 1, 1))
    return (rng.uniform(-1, 1, shape) + cast).astype(np.float32)
