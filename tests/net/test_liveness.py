"""No script can tell, beyond rounding, that a plan ran in place of one layer at a time."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

import hybridnet as hn
from tests.net.definitions import definition

NET = """
input: "data" input_shape { dim: 2 dim: 3 dim: 4 dim: 4 }
input: "label" input_shape { dim: 2 }
layer { name: "shift" type: "Power" bottom: "data" top: "data"
        power_param { scale: 0.5 shift: 0.1 } }
layer { name: "conv1" type: "Convolution" bottom: "data" top: "a"
        convolution_param { num_output: 5 kernel_size: 1 } }
layer { name: "scale" type: "Scale" bottom: "a" top: "a" scale_param { bias_term: true } }
layer { name: "relu1" type: "ReLU" bottom: "a" top: "b" }
layer { name: "conv2" type: "Convolution" bottom: "b" top: "c"
        convolution_param { num_output: 5 kernel_size: 1 } }
layer { name: "sum" type: "Eltwise" bottom: "b" bottom: "c" top: "d" }
layer { name: "pool" type: "Pooling" bottom: "d" top: "e"
        pooling_param { pool: AVE global_pooling: true } }
layer { name: "flatten" type: "Flatten" bottom: "e" top: "f" }
layer { name: "relu2" type: "ReLU" bottom: "f" top: "f" }
layer { name: "dense" type: "InnerProduct" bottom: "f" top: "g"
        inner_product_param { num_output: 3 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "g" bottom: "label" top: "loss" }
layer { name: "double" type: "Power" bottom: "loss" top: "h" power_param { scale: 2 } }
layer { name: "last" type: "TanH" bottom: "h" top: "out" }
"""


def pointwise(x, weights, bias):
    return np.einsum("nchw,oc->nohw", x, weights[..., 0, 0]) + bias[:, None, None]


def first_class_loss(scores):
    return np.mean(np.logaddexp.reduce(scores, 1) - scores[:, 0])


# The twin: for each layer, its top, its bottoms, and what it computes from them and its weights.
LAYERS = {
    "shift": ("data", ["data"], lambda x: 0.5 * x + 0.1),
    "conv1": ("a", ["data"], pointwise),
    "scale": ("a", ["a"], lambda x, s, b: x * s[:, None, None] + b[:, None, None]),
    "relu1": ("b", ["a"], lambda x: np.maximum(x, 0)),
    "conv2": ("c", ["b"], pointwise),
    "sum": ("d", ["b", "c"], np.add),
    "pool": ("e", ["d"], lambda x: x.mean((2, 3), keepdims=True)),
    "flatten": ("e", ["e"], lambda x: x),
    "relu2": ("e", ["e"], lambda x: np.maximum(x, 0)),
    "dense": ("g", ["e"], lambda x, w, b: x[..., 0, 0] @ w.T + b),
    "loss": ("loss", ["g"], first_class_loss),
    "double": ("h", ["loss"], lambda x: 2 * x),
    "last": ("out", ["h"], np.tanh),
}
ORDER = list(LAYERS)
ALIASES = {"f": "e", "b_relu1_0_split_0": "b", "b_relu1_0_split_1": "b"}
BLOBS = st.sampled_from(["data", *"abcdefgh", "loss", "out", *ALIASES])
WEIGHTS = st.sampled_from([(x, i) for x in ("conv1", "scale", "conv2", "dense") for i in (0, 1)])
TENSORS = BLOBS | WEIGHTS


class NetAndTwin(RuleBasedStateMachine):
    devices = ("cpu",)

    def __init__(self):
        super().__init__()
        self.net = hn.Net(definition(NET), hn.TEST, device=self.devices[0])
        self.random = np.random.default_rng(0)
        self.views = []  # Arrays that the script holds, with the key of what each one shows.
        self.twin = {top: np.zeros(self.net.blobs[top].shape) for top, _, _ in LAYERS.values()}
        for layer, blobs in self.net.params.items():
            for index in range(len(blobs)):
                self.write((layer, index))

    def tensor(self, key):
        return self.net.blobs[key] if isinstance(key, str) else self.net.params[key[0]][key[1]]

    def draw(self, key, shape=None):
        key = ALIASES.get(key, key)
        values = self.random.uniform(-1, 1, shape or self.twin.get(key, self.tensor(key)).shape)
        self.twin[key] = np.asarray(values)
        return np.array(values, np.float32)

    def compare(self, key, values):
        expected = self.twin[ALIASES.get(key, key)]
        np.testing.assert_allclose(values.ravel(), expected.ravel(), 1e-4, 1e-4, err_msg=str(key))

    def run_twin(self, blobs, layers):
        for layer in layers:
            top, bottoms, function = LAYERS[layer]
            weights = [self.twin[layer, i] for i in (0, 1) if (layer, i) in self.twin]
            blobs[top] = np.asarray(function(*(blobs[name] for name in bottoms), *weights))

    @rule(key=TENSORS)
    def read(self, key):
        self.compare(key, self.tensor(key).data)

    @rule(key=BLOBS)
    def get(self, key):
        self.compare(key, self.tensor(key).get())

    @rule(key=TENSORS)
    def write(self, key):
        self.tensor(key).data[...] = self.draw(key).reshape(self.tensor(key).shape)

    @rule(key=TENSORS)
    def hold_a_view(self, key):
        self.views.append((key, self.tensor(key).data.reshape(-1)[:]))

    @rule(key=WEIGHTS | st.sampled_from(["data", "a", "d"]))
    def share_an_array(self, key):
        array = self.draw(key)
        self.tensor(key).set(array)
        self.views = [(other, view) for other, view in self.views if other != key]
        # Keyword inputs leave a shared array behind, and a GPU shares none.
        if key != "data" and self.net.device == "cpu":
            self.views.append((key, array.reshape(-1)))

    @precondition(lambda self: self.views)
    @rule(index=st.integers(0, 9), write=st.booleans(), drop=st.booleans())
    def use_a_view(self, index, write, drop):
        key, view = self.views[index % len(self.views)]
        self.compare(key, view)
        if write:
            view[...] = self.draw(key).ravel()
        if drop:
            del self.views[index % len(self.views)]

    @rule()
    def forward(self):
        result = self.net.forward()
        self.run_twin(self.twin, ORDER)
        self.compare("out", result["out"])

    @rule()
    def forward_new_input(self):
        self.views = [(key, view) for key, view in self.views if key != "data"]
        self.net.forward(data=self.draw("data"))
        self.run_twin(self.twin, ORDER)

    @rule(ends=st.lists(st.sampled_from([0, 2, 4, 7, 8, 9, 10, 12]), min_size=2, max_size=2))
    def forward_part(self, ends):
        first, last = sorted(ends)
        self.net.forward(start=ORDER[first], end=ORDER[last])
        self.run_twin(self.twin, ORDER[first : last + 1])

    @rule(batch=st.integers(1, 3), side=st.integers(1, 5), explicit=st.booleans())
    def reshape(self, batch, side, explicit):
        self.views = [(key, view) for key, view in self.views if not isinstance(key, str)]
        self.net.blobs["data"].reshape(batch, 3, side, 4)
        self.net.blobs["label"].reshape(batch)
        if explicit:
            self.net.reshape()
        self.net.blobs["data"].data[...] = self.draw("data", (batch, 3, side, 4))
        self.forward()

    @rule(name=st.sampled_from("abcdeg"))
    def run_on_other_input(self, name):
        blobs = {"data": self.random.uniform(-1, 1, (1, 3, 2, 3))}
        got = self.net.run(blobs["data"], [name])[name]
        self.run_twin(blobs, ORDER)
        np.testing.assert_allclose(got, blobs[name], 1e-4, 1e-4)

    @precondition(lambda self: len(self.devices) > 1)
    @rule(data=st.data())
    def move(self, data):
        self.net.to(data.draw(st.sampled_from(self.devices)))

    def teardown(self):
        for key in self.twin:
            self.read(key)


TestLiveness = NetAndTwin.TestCase
TestLiveness.settings = settings(max_examples=150, stateful_step_count=40)
