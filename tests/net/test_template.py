"""A stage that is resized from its template is the stage that its layers would record."""

import numpy as np
import pytest

import hybridnet as hn
from hybridnet.layers import GraphLayer
from hybridnet.layers.registry import layer_types
from hybridnet.net import engine
from hybridnet.primitives.elementwise import scale_shift
from tests.net.definitions import definition
from tests.unplanned import Unplanned

SIZES = [(1, 1, 1), (1, 2, 7), (0, 5, 5), (3, 5, 4), (1, 4, 4), (2, 9, 12)]  # Without the channels.
WINDOW = "convolution_param {{ num_output: 4 weight_filler {{ type: 'msra' }} {} }}"
RESIZED = [
    *((kind, "") for kind in "AbsVal BNLL ELU Exp Log Mish PReLU Power ReLU ReLU6".split()),  # noqa: SIM905
    *((kind, "") for kind in "Sigmoid Swish TanH Threshold Dropout BatchNorm Bias".split()),  # noqa: SIM905
    *((kind, "") for kind in ("LRN", "Softmax", "Split", "Concat")),
    ("Clip", "clip_param { min: -1 max: 1 }"),
    ("Scale", "scale_param { bias_term: true }"),
    ("Eltwise", "bottom: 'data' eltwise_param { coeff: [2, -1] }"),
    ("Concat", "bottom: 'data' concat_param { axis: 3 }"),
    ("Convolution", WINDOW.format("kernel_size: 1 stride: 2")),
    ("Convolution", WINDOW.format("kernel_size: 3 stride: 3 pad: 1")),
    ("DepthwiseConvolution", WINDOW.format("kernel_size: 3 pad: 2 dilation: 2 group: 4")),
    ("ConvolutionDepthwise", WINDOW.format("kernel_size: 3 pad: 1")),
    ("Pooling", "pooling_param { kernel_size: 3 stride: 2 pad: 1 }"),
    ("Pooling", "pooling_param { kernel_size: 2 stride: 3 pad: 1 round_mode: FLOOR }"),
]
# Each of these records other ops for other sizes, or refuses them.
OTHERS = [
    ("BatchNorm", "batch_norm_param { use_global_stats: false }"),
    ("Bias", "bias_param { axis: 0 }"),
    ("Scale", "scale_param { num_axes: -1 }"),
    ("Convolution", WINDOW.format("kernel_size: 5 stride: 6")),
    ("Convolution", WINDOW.format("kernel_size: 1 axis: 2")),
    ("Deconvolution", WINDOW.format("kernel_size: 2 stride: 2")),
    ("Dropout", "phase: TRAIN"),
    ("LRN", "lrn_param { norm_region: WITHIN_CHANNEL }"),
    ("Pooling", "pooling_param { global_pooling: true }"),
    ("Pooling", "pooling_param { pool: AVE kernel_size: 4 pad: 2 }"),
    ("Pooling", "top: 'mask' pooling_param { kernel_size: 1 }"),
]
PYRAMID = """
input: 'data' input_shape { dim: [1, 3, 12, 12] }
layer { name: 'a' type: 'Convolution' bottom: 'data' top: 'a' %s }
layer { name: 'slope' type: 'PReLU' bottom: 'a' top: 'a' }
layer { name: 'p' type: 'Pooling' bottom: 'a' top: 'b' pooling_param { kernel_size: 2 stride: 2 } }
layer { name: 'c' type: 'Convolution' bottom: 'b' top: 'c' %s }
layer { name: 'scores' type: 'Convolution' bottom: 'c' top: 'scores' %s }
layer { name: 'boxes' type: 'Convolution' bottom: 'c' top: 'boxes' %s }
layer { name: 'prob' type: 'Softmax' bottom: 'scores' top: 'prob' }
force_backward: true
""" % tuple(WINDOW.format(f"kernel_size: {side}") for side in (3, 5, 1, 1))  # noqa: UP031


def single(kind, text, declared):
    inputs = f"input: 'data' input_shape {{ dim: {list(declared)} }}"
    return hn.Net(
        definition(f"{inputs} layer {{ name: 'x' type: '{kind}' bottom: 'data' top: 'y' {text} }}")
    )


def contents(make_trace, *arguments):
    """Equal values are the same object, so this compares whole graphs."""
    try:
        trace = make_trace(*arguments)
    except hn.ShapeError as error:
        return str(error)
    return trace.inputs, trace.values, trace.shapes, trace.operands, trace.state


@pytest.mark.parametrize("declared", [(1, 4, 1, 1), (2, 4, 6, 5)])
@pytest.mark.parametrize(("kind", "text"), RESIZED + OTHERS)
def test_a_new_size_gives_the_ops_or_the_error_of_recording(kind, text, declared):
    net = single(kind, text, declared)
    (stage,) = net._engine.route_between(None, None, ()).steps
    for shape in [*((n, 4, h, w) for n, h, w in SIZES), (2, 1, 6, 5), (2, 8, 6, 5), (2, 4, 6)]:
        expected = contents(engine.record, net._structure, stage.layers, {"data": shape})
        assert contents(net._engine.trace, stage, [shape] * len(stage.given)) == expected
        if isinstance(expected, str):
            with pytest.raises(hn.ShapeError):
                net.run(np.ones(shape))
        elif len(shape) == 4 and text != "phase: TRAIN":
            x = np.random.default_rng(0).uniform(1, 2, shape)
            np.testing.assert_allclose(net.run(x)["y"], net.forward(data=x)["y"], 1e-5, 1e-5)


@pytest.mark.parametrize(("kind", "text"), RESIZED)
def test_layers_that_ignore_sizes_are_not_asked_again(kind, text, monkeypatch):
    net = single(kind, text, (1, 4, 6, 6))
    net.run(np.ones((1, 4, 7, 7)))
    monkeypatch.setattr(GraphLayer, "record", None)
    assert len(net.run(np.ones((2, 4, 9, 8)))["y"]) == 2


def test_every_layer_that_claims_to_ignore_sizes_is_tried():
    claiming = {name for name, kind in layer_types().items() if getattr(kind, "ignores_sizes", 0)}
    assert claiming <= {kind for kind, _ in RESIZED}


def test_a_resized_stage_hands_its_blobs_on_to_the_layers_after_it():
    text = f"""
    input: ['data', 'keep'] input_shape {{ dim: [1, 4, 3, 3] }} input_shape {{ dim: 1 }}
    layer {{ name: 'a' type: 'Convolution' bottom: 'data' top: 'a'
             {WINDOW.format("kernel_size: 1")} }}
    layer {{ name: 'b' type: 'TanH' bottom: 'a' top: 'b' }}
    layer {{ name: 'f' type: 'Filter' bottom: ['b', 'keep'] top: 'c' }}
    layer {{ name: 'y' type: 'Concat' bottom: ['a', 'c', 'data'] top: 'y'
             concat_param {{ axis: 0 }} }}
    """
    net, x = hn.Net(definition(text)), np.random.default_rng(0).standard_normal((2, 4, 5, 6))
    a, kept, data = np.split(net.run({"data": x, "keep": [0, 1]})["y"], [2, 3])
    np.testing.assert_allclose(a, net.run(x, "a")["a"], atol=1e-5)
    np.testing.assert_allclose([*kept, *data], [np.tanh(a[1]), *x], atol=1e-5)


def test_blobs_that_must_be_alike_are_not_broadcast():
    inputs = "input: ['a', 'b'] " + "input_shape { dim: [1, 2, 3, 3] } " * 2
    layer = "layer { name: 'sum' type: 'Eltwise' bottom: ['a', 'b'] top: 'y' }"
    with pytest.raises(hn.ShapeError, match=r"'sum'.*do not match"):
        hn.Net(definition(inputs + layer)).run(
            {"a": np.ones((1, 2, 4, 4)), "b": np.ones((1, 2, 1, 4))}
        )


@pytest.mark.parametrize("shape", [(1, 3, 31, 18), (2, 3, 13, 40)])
def test_a_resized_net_has_the_blobs_and_gradients_of_an_unplanned_one(shape):
    net, random = hn.Net(definition(PYRAMID)), np.random.default_rng(0)
    net.blobs["data"].reshape(*shape)
    net.reshape()
    net.blobs["data"].data[...] = x = random.standard_normal(shape)
    twin = Unplanned(net)
    seeds = {name: random.standard_normal(y.shape) for name, y in net.forward().items()}
    net.backward(**seeds)
    blobs, (diffs, _) = twin.forward(), twin.backward(seeds)
    results = [*net.run(x).items(), *((name, blob.data) for name, blob in net.blobs.items())]
    for name, got in results:
        np.testing.assert_allclose(got, blobs[name], atol=1e-4)
    np.testing.assert_allclose(net.blobs["data"].diff, diffs["data"], atol=1e-4)


@pytest.mark.parametrize("before", [hn.Net.reshape, hn.Net.forward])
@pytest.mark.parametrize("after", [hn.Net.reshape, hn.Net.forward])
def test_weights_of_a_new_shape_outdate_every_trace(before, after):
    net = single("Convolution", WINDOW.format("kernel_size: 3"), (1, 4, 3, 3))
    net.blobs["data"].reshape(1, 4, 7, 7)
    before(net)
    net.params["x"][0].reshape(6, 4, 3, 3)
    net.params["x"][1].reshape(6)
    after(net)
    assert net.blobs["y"].shape == (1, 6, 5, 5)
    assert net.run(np.ones((1, 4, 8, 8)))["y"].shape == (1, 6, 6, 6)


def test_a_users_subclass_is_asked_for_each_size(monkeypatch):
    class ByWidth(layer_types()["Softmax"]):
        def forward(self, bottom):
            return scale_shift(bottom[0], bottom[0].shape[3])

    monkeypatch.setitem(layer_types(), "ByWidth", ByWidth)
    assert (single("ByWidth", "", (1, 1, 2, 2)).run(np.ones((1, 1, 2, 5)))["y"] == 5).all()


def test_a_blob_that_shares_memory_with_one_that_shrank_is_refused():
    text = """
    input: 'data' input_shape { dim: [1, 1, 1, 1] }
    layer { name: 'split' type: 'Split' bottom: 'data' top: ['a', 'b'] }
    layer { name: 'p' type: 'Pooling' bottom: 'a' top: 'a'
            pooling_param { kernel_size: 2 stride: 2 } }
    layer { name: 'relu' type: 'ReLU' bottom: 'b' top: 'y' }
    """
    with pytest.raises(hn.ShapeError, match="'relu'"):
        hn.Net(definition(text)).forward(data=np.ones((1, 1, 4, 4)))


def test_a_stage_takes_new_sizes_though_a_later_layer_reshapes_its_input():
    text = f"""
    input: 'data' input_shape {{ dim: [1, 2, 4, 4] }}
    layer {{ name: 'slope' type: 'PReLU' bottom: 'data' top: 'data' }}
    layer {{ name: 'wider' type: 'Convolution' bottom: 'data' top: 'data'
             {WINDOW.format("kernel_size: 1")} }}
    """
    y = hn.Net(definition(text)).run(-np.ones((1, 2, 5, 6)), end="slope")["data"]
    np.testing.assert_array_equal(y, np.full((1, 2, 5, 6), -0.25))
