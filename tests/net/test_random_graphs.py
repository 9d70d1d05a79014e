"""Random graphs of layers give the same blobs and gradients planned and unplanned."""

import numpy as np
import pytest

import hybridnet as hn
from tests.net.definitions import definition
from tests.unplanned import Unplanned

ACTIVATIONS = ["Bias", "Dropout", "ELU", "PReLU", "ReLU6", "Sigmoid", "Swish", "TanH"]
POINTWISE = [
    ("ReLU", ""),
    ("ReLU", ""),
    ("ReLU", "relu_param { negative_slope: 0.1 }"),
    ("BatchNorm", ""),
    ("Scale", "scale_param { bias_term: true }"),
    ("Power", "power_param { scale: -0.7 shift: 0.2 }"),
    *((kind, "") for kind in ACTIVATIONS),
]
OTHERS = [
    ("LRN", "lrn_param { local_size: 3 }"),
    ("Softmax", ""),
    ("Permute", "permute_param { order: [0, 1, 3, 2] }"),
]


class Graph:
    def __init__(self, seed, layers):
        self.random, self.text = np.random.default_rng(seed), "force_backward: true\n"
        self.text += 'input: "data" input_shape { dim: 3 dim: 5 dim: 9 dim: 9 }\n'
        self.shapes, self.unread, self.count = {"data": (5, 9)}, {"data"}, 0  # Channels and side.
        steps = [self.convolve] * 3 + [self.pointwise] * 4 + [self.join] * 2
        for _ in range(layers):
            names = list(self.shapes)
            self.pick([*steps, self.pool, self.cut, self.other])(
                self.pick(names + names[-1:] * 2 * len(names))
            )
        self.add("Flatten", [x := list(self.shapes)[-1]], "", self.shapes[x], ["flat"])
        self.add("InnerProduct", ["flat"], "inner_product_param { num_output: 4 }", None)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def add(self, kind, bottoms, text, shape, tops=None):
        self.count += 1
        tops = tops or [f"b{self.count}"]
        ends = [*(f'bottom: "{x}"' for x in bottoms), *(f'top: "{x}"' for x in tops)]
        self.text += f'layer {{ name: "l{self.count}" type: "{kind}" {" ".join(ends)} {text} }}\n'
        self.unread = self.unread - set(bottoms) | set(tops)
        self.shapes |= dict.fromkeys(tops, shape)

    def convolve(self, x):
        (channels, side), kernel, stride = self.shapes[x], self.pick([1, 3]), self.pick([1, 1, 2])
        groups = self.pick([1, 1, channels])
        outputs = channels if groups > 1 else self.pick([5, 18])
        kind = "Deconvolution" if side < 5 else "Convolution"
        side = (side - 1) * stride + 1 if side < 5 else (side - 1) // stride + 1
        window = f"kernel_size: {kernel} stride: {stride} pad: {kernel // 2} group: {groups}"
        shared = f'param {{ name: "{kind}{channels}.{outputs}.{kernel}.{groups}" }}' * self.pick(
            [0, 1]
        )
        self.add(
            kind,
            [x],
            f"{shared} convolution_param {{ num_output: {outputs} {window} }}",
            (outputs, side),
        )

    def pointwise(self, x):
        kind, text = self.pick(POINTWISE)
        self.add(
            kind,
            [x],
            text,
            self.shapes[x],
            [x] if x in self.unread and self.pick([0, 1, 1]) else None,
        )

    def other(self, x):
        kind, text = self.pick(OTHERS)
        self.add(kind, [x], text, self.shapes[x])

    def pool(self, x):
        text = f"pooling_param {{ pool: {self.pick(['MAX', 'AVE'])} kernel_size: 3 pad: 1 }}"
        self.add("Pooling", [x], text, self.shapes[x])

    def cut(self, x):
        channels, side = self.shapes[x]
        if channels % 2 == 0:
            self.add(
                "Slice", [x], "", (channels // 2, side), [f"{half}{self.count}" for half in "pq"]
            )

    def join(self, x):
        channels, side = self.shapes[x]
        other = self.pick([name for name, shape in self.shapes.items() if shape[1] == side])
        if self.shapes[other] == self.shapes[x]:
            operation = self.pick(["SUM", "SUM", "PROD"])
            self.add(
                "Eltwise", [x, other], f"eltwise_param {{ operation: {operation} }}", self.shapes[x]
            )
        else:
            self.add("Concat", [x, other], "", (channels + self.shapes[other][0], side))


def check(seed, layers, device):
    hn.set_random_seed(seed)
    graph = Graph(seed, layers)
    net, random = hn.Net(definition(graph.text), seed % 2, device=device), graph.random
    weights = {blob.storage: blob for blobs in net.params.values() for blob in blobs}
    for blob in weights.values():
        fan_in = blob.count / blob.num if len(blob.shape) > 1 else 1
        blob.data[...] = random.uniform(-1 if fan_in > 1 else 0.3, 1, blob.shape) / fan_in**0.5

    def compare(got, expected, what, scale=0):
        limit = 1e-4 * max(np.abs(expected).max(), scale)
        assert np.abs(got.ravel() - np.ravel(expected)).max() <= limit, (what, graph.text)

    # The first pass computes what backward needs afterwards, the second keeps it, and the third
    # also keeps the blobs and diffs that were read.
    for share_read in (0, 0.3, 1):
        net.blobs["data"].data[...] = random.standard_normal(net.blobs["data"].shape)
        twin = Unplanned(net)
        seeds = {name: random.standard_normal(y.shape) for name, y in net.forward().items()}
        net.clear_param_diffs()
        net.backward(**seeds)
        blobs, (diffs, learned) = twin.forward(), twin.backward(seeds)
        for name in net.blobs:
            if random.random() < share_read:
                compare(net.blobs[name].data, blobs[name], name)
            if random.random() < share_read or name == "data":
                compare(net.blobs[name].diff, diffs[name], f"diff of {name}")
        # A bias under a BatchNorm has a gradient of 0, which is all rounding.
        largest = max(np.abs(x).max() for x in learned.values())
        for storage, blob in weights.items():
            compare(blob.diff, learned[storage], "a weight's diff", largest / 10)


@pytest.mark.parametrize("seed", range(60))
def test_on_the_cpu(seed):
    check(seed, 14, "cpu")


@pytest.mark.parametrize("seed", range(60))
def test_on_a_gpu(seed, gpu, is_emulated):
    if is_emulated and seed > 1:
        pytest.skip("runs only on a real GPU")
    check(seed, 4 if is_emulated else 14, gpu)
