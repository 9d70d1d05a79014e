"""What scripts do round a backward pass."""

import gc
import warnings
import weakref

import numpy as np
import pytest

import hybridnet as hn
from tests.net.definitions import classifier, definition

RANDOM = np.random.default_rng(0)
X, SEED = RANDOM.standard_normal((2, 3, 8, 8), "f"), RANDOM.standard_normal((2, 4), "f")
LOSS = """
input: "label" input_shape { dim: 2 }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss"
        loss_weight: 3 }
"""


def build(text="force_backward: true", **options):
    hn.set_random_seed(0)
    return hn.Net(definition(classifier() + text), hn.TRAIN, **options)


def one_step(net, x=X):
    net.forward(data=x)
    return net.backward(prob=SEED)["data"].copy()


def test_a_diff_read_late_is_that_of_its_own_pass():
    net, twin = build(), build()
    one_step(twin)
    for _ in range(2):
        one_step(net)
    net.params["fc"][0].data[...] *= 2
    net.blobs["prob"].diff[...] = 0
    net.forward(data=-X)
    np.testing.assert_allclose(net.blobs["conv"].diff, twin.blobs["conv"].diff, 1e-5)
    assert twin.blobs["conv"].diff.any()


def test_backward_reads_the_weights_and_blobs_as_they_are_now():
    net = build()
    before = one_step(net)
    net.params["conv"][0].data[...] *= 2
    np.testing.assert_allclose(net.backward()["data"], 2 * before, 1e-5)
    net.blobs["conv"].data[0] = 0  # The ReLU is shut for that sample.
    after = net.backward()["data"]
    assert not after[0].any() and after[1].any()


def test_passes_in_parts_give_the_whole():
    net = build()
    whole = one_step(net)
    net.forward(data=-X)
    net.forward(data=X, end="conv")
    net.forward(start="relu")
    assert list(net.backward(end="fc")) == ["conv"]
    net.blobs["conv"].diff[...] *= 5
    np.testing.assert_allclose(net.backward(start="relu")["data"], 5 * whole, 1e-4, 1e-7)


def test_backward_from_a_layer_whose_top_is_overwritten_later():
    net = build()
    net.forward(data=X)
    net.blobs["conv"].diff[...] = 1
    net.backward(start="conv")
    np.testing.assert_allclose(net.params["conv"][1].diff, 2 * 6 * 6)


def test_backward_needs_no_forward_before_it():
    net = build()
    net.blobs["fc"].diff[...] = SEED
    got = net.backward(start="fc", end="fc")["conv"].reshape(2, -1)
    np.testing.assert_allclose(got, SEED @ net.params["fc"][0].data, 1e-4, 1e-6)


@pytest.mark.parametrize("holds_a_view", [False, True])
def test_weight_diffs_add_up_until_they_are_cleared(holds_a_view):
    net = build()
    one_step(net)
    blob = net.params["fc"][0]
    once, view = blob.diff.copy(), blob.diff if holds_a_view else None
    net.backward()
    np.testing.assert_allclose(blob.diff if view is None else view, 2 * once, 1e-5)
    net.clear_param_diffs()
    assert not (blob.diff if view is None else view).any()
    net.clear_param_diffs()
    net.backward()
    np.testing.assert_allclose(blob.diff, once, 1e-5)


def test_descending_by_hand_lowers_the_loss():
    net, losses = build(LOSS), []
    net.forward(data=X, label=[1, 3])
    for _ in range(5):
        losses.append(net._forward(0, len(net.layers) - 1))
        assert losses[-1] == pytest.approx(3 * net.blobs["loss"].data)
        net.clear_param_diffs()
        net._backward(len(net.layers) - 1, 0)
        for blob in (blob for blobs in net.params.values() for blob in blobs):
            blob.data[...] -= 0.002 * blob.diff
    assert losses == sorted(set(losses), reverse=True)


def test_reading_a_missing_input_gradient_warns():
    net = build(LOSS)
    net.forward(data=X)
    with warnings.catch_warnings(action="error"):
        diffs = net.backward()
    for read in (lambda: diffs["data"], lambda: net.blobs["data"].diff):
        with pytest.warns(UserWarning, match="'data'.*force_backward"):
            assert not read().any()


def test_what_does_not_fit_is_refused_and_the_net_stays_usable():
    net = build()
    expected = one_step(net)
    with pytest.raises(hn.ShapeError, match=r"'prob' is \(4,\)"):
        net.backward(prob=np.ones(4))
    with pytest.raises(hn.UnknownNameError, match="'prob'"):
        net.backward(porb=SEED)
    with pytest.raises(hn.ModelError, match="order"):
        net.backward(start="conv", end="fc")
    net.blobs["data"].reshape(5, 3, 8, 8)
    net.reshape()
    with pytest.raises(hn.ShapeError, match="Run forward again"):
        net.backward()
    np.testing.assert_allclose(one_step(net), expected, 1e-5)


def test_any_number_of_samples():
    net = build()
    x, seeds = np.concatenate([X, X, X[:1]]), np.concatenate([SEED, SEED, SEED[:1]])
    np.testing.assert_allclose(net.forward_all(data=x)["prob"], net.run(x)["prob"], 1e-5)
    outputs, diffs = net.forward_backward_all(["conv"], data=x, prob=seeds)
    assert outputs["conv"].shape == (5, 6, 6, 6)
    np.testing.assert_allclose(diffs["data"], one_step(net)[[0, 1, 0, 1, 0]], 1e-5)
    with pytest.raises(hn.ShapeError, match="same number"):
        net.forward_backward_all(data=x, prob=SEED)


def test_nets_that_share_weights_keep_their_own_diffs():
    net, other = build(), build()
    one_step(net)
    other.params["fc"][0].data[...] = 0
    net.share_with(other)
    other.params["fc"][1].data[...] = [9, 0, 0, 0]
    np.testing.assert_allclose(net.forward()["prob"], other.forward(data=X)["prob"])
    assert not other.params["fc"][0].diff.any()
    with pytest.raises(hn.ModelError, match="'fc'"):
        net.share_with(hn.Net(definition(classifier(5)), hn.TEST))


def test_dropping_a_net_after_backward_frees_it_at_once():
    gc.disable()
    try:
        one_step(net := build())
        blobs = (net.params["fc"][0], net.blobs["conv"].gradient)
        storages = [weakref.ref(blob.storage) for blob in blobs]
        del net, blobs
        assert not any(storage() for storage in storages)
    finally:
        gc.enable()


def test_backward_on_another_device_than_forward(gpu):
    expected = one_step(build())
    for first, second in ((gpu, "cpu"), ("cpu", gpu)):
        net = build(device=first)
        net.forward(data=X)
        np.testing.assert_allclose(net.to(second).backward(prob=SEED)["data"], expected, 1e-4, 1e-7)
