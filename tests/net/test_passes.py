import copy
import gc
import weakref

import numpy as np
import pytest

import hybridnet as hn
from tests.net.definitions import classifier, definition


def images(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.fixture
def net():
    return hn.Net(definition(classifier()), hn.TEST, threads=2)


def test_forward_returns_live_views_and_run_fresh_arrays(net):
    x = images(2, 3, 8, 8)
    view, fresh = net.forward(data=x)["prob"], net.run(x)["prob"]
    np.testing.assert_array_equal(view, fresh)
    net.forward(data=-x)
    np.testing.assert_array_equal(view, net.run(-x)["prob"])
    assert (view != fresh).any()


def test_run_needs_only_the_layers_before_its_outputs(net):
    x = images(3, 3, 20, 9)
    after, before = net.run(x, ["conv"])["conv"], net.run(x, end="conv")["conv"]
    assert after.shape == (3, 6, 18, 7)
    assert before.min() < 0
    np.testing.assert_array_equal(after, np.maximum(before, 0))


def test_an_empty_batch_gives_empty_results(net):
    assert net.run(images(0, 3, 8, 8))["prob"].shape == (0, 4)


def test_a_blob_that_is_no_longer_read_is_fused_away_again(net):
    def is_kept():
        net.forward()
        return net.blobs["conv"].storage.pending is None

    assert not is_kept()
    view = net.blobs["conv"].data
    assert is_kept() and is_kept()
    del view
    assert not is_kept()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2, 1, 8, 8), "layer 'conv'.*1 channels.*take 3"),
        ((2, 8, 8, 3), "Channels come before height"),
        ((2, 3, 9, 9), r"layer 'fc'.*216 values.*has 294.*defined for \(2, 3, 8, 8\)"),
        ((2, 3, 2, 2), "too small"),
        ((3, 8, 8), "4 axes"),
    ],
)
def test_an_input_that_does_not_fit_is_refused_and_the_net_stays_usable(net, shape, message):
    before = net.forward(data=images(2, 3, 8, 8))["prob"].copy()
    with pytest.raises(hn.ShapeError, match=message):
        net.forward(data=images(*shape))
    with pytest.raises(hn.ShapeError, match=message):
        net.run(images(*shape))
    np.testing.assert_array_equal(net.forward()["prob"], before)


def test_run_refuses_nan(net):
    with pytest.raises(hn.ShapeError, match="NaN"):
        net.run(np.full((1, 3, 8, 8), np.nan))


def test_unknown_names_get_the_nearest_one(net):
    with pytest.raises(hn.UnknownNameError, match="Did you mean 'conv'"):
        net.run(images(1, 3, 8, 8), ["conv1"])
    with pytest.raises(hn.UnknownNameError, match="Did you mean 'relu'"):
        net.forward(end="relu1")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"ReLU"', '"Relu"', r"deploy.prototxt:6: layer 'relu'.*Did you mean 'ReLU'"),
        ("kernel_size: 3", "kernel_size: 3 stride: 0", "layer 'conv': stride must be 1 or more"),
        ("kernel_size: 3", "", "layer 'conv': kernel_size must be set"),
        ("num_output: 6", "num_output: 6 group: 2", "group 2 must divide 3 channels"),
        ('"msra"', '"mrsa"', "Did you mean 'msra'"),
        ('bottom: "fc"', 'bottom: "fc" bottom: "data"', "2 bottom.s., but Softmax takes 1"),
    ],
)
def test_a_bad_layer_is_located(tmp_path, old, new, message):
    (tmp_path / "deploy.prototxt").write_text(classifier().replace(old, new))
    with pytest.raises(hn.ModelError, match=message):
        hn.Net(tmp_path / "deploy.prototxt", hn.TEST)


def test_a_huge_declared_batch_costs_nothing_until_it_is_used():
    net = hn.Net(definition(classifier(batch=2**31)), hn.TEST)
    assert net.run(images(1, 3, 8, 8))["prob"].shape == (1, 4)
    with pytest.raises(hn.ShapeError, match="Cannot allocate"):
        net.forward()


def test_memory_data_hands_out_batches_in_turn():
    net = hn.Net(
        definition("""layer { name: "in" type: "MemoryData" top: "x" top: "y"
                      memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 } }"""),
        hn.TEST,
    )
    with pytest.raises(hn.ModelError, match="set_input_arrays"):
        net.forward()
    net.set_input_arrays(np.arange(4).reshape(4, 1, 1, 1), np.arange(4))
    assert [net.forward()["y"].ravel().tolist() for _ in range(3)] == [[0, 1], [2, 3], [0, 1]]


def test_dropping_a_net_frees_its_weights_at_once():
    net = hn.Net(definition(classifier()), hn.TEST)
    net.forward()
    weights = weakref.ref(net.params["conv"][0].storage)
    gc.disable()
    try:
        del net
        assert weights() is None
    finally:
        gc.enable()


def test_a_pass_that_fails_before_it_runs_leaves_every_blob(net):
    x = images(2, 3, 8, 8)
    net.forward(data=x)
    net.blobs["data"].reshape(1, 3, 2, 2)
    with pytest.raises(hn.ShapeError):
        net.forward()
    np.testing.assert_allclose(net.blobs["conv"].data, net.run(x, "conv")["conv"], atol=1e-5)


def test_a_deep_copy_is_apart_from_the_net(net):
    net.forward(data=images(2, 3, 8, 8))
    view = net.params["fc"][0].data
    weights, blobs = copy.deepcopy((net.params, net.blobs))
    view[...] = 0
    assert weights["fc"][0].data.any() and blobs["conv"].data.any()
    net.params["fc"][0] = weights["fc"][0]
    np.testing.assert_allclose(net.forward()["prob"], blobs["prob"].data, atol=1e-6)
