"""Layers whose names match no weights, or that have one name between them."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import hybridnet as hn
from tests.jobs import tiny_models as tiny
from tests.net.definitions import classifier, definition

X = np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32)
RENAMED = tiny.CLASSIFIER.replace('name: "score"', 'name: "new"')


def net_of(text, *arguments):
    return hn.Net(definition(text), *arguments)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("BatchNorm", ""),
        ("Scale", ""),
        ("Bias", ""),
        ("PReLU", ""),
        ("Normalize", ""),
        ("Deconvolution", "convolution_param { num_output: 1 kernel_size: 2 }"),
    ],
)
@pytest.mark.parametrize("save", [hn.Net.save, hn.Net.save_hdf5])
def test_no_kind_of_layer_runs_without_weights_from_either_format(kind, settings, save):
    save(hn.load("net.prototxt", "net.caffemodel"), "saved")
    extra = f'layer {{ name: "extra" type: "{kind}" bottom: "conv" top: "extra" {settings} }}'
    net = net_of(tiny.CLASSIFIER + extra, "saved")
    for run in (net.forward, net.backward, lambda: net.forward_all(data=X), lambda: net.run(X)):
        with pytest.raises(hn.ModelError, match="saved gave no weights to layer 'extra'"):
            run()
    for blob in net.params["extra"]:
        blob.set(blob.get())
    assert np.isfinite(net.run(X)["extra"]).all()


def test_writing_zeros_counts_although_the_filler_gives_zeros():
    net = net_of(RENAMED, "net.caffemodel")
    assert not net.params["new"][0].data.any()
    with pytest.raises(hn.ModelError, match="'new'"):
        net.run(X)
    net.params["new"][0].data[...] = 0
    np.testing.assert_allclose(net.run(X)["prob"], 1 / 3)


def test_a_second_file_may_give_the_rest():
    net = net_of(RENAMED, "net.caffemodel")
    tiny.write_model(Path(), arrays={"new": tiny.weights()["score"]})
    net.copy_from("net.caffemodel")
    np.testing.assert_array_equal(net.run(X)["prob"], tiny.trained_net(Path()).run(X)["prob"])


def test_sharing_does_not_hide_that_a_file_gave_no_weights():
    net = net_of(RENAMED)
    net.share_with(incomplete := net_of(RENAMED, "net.caffemodel"))
    with pytest.raises(hn.ModelError, match=r"net\.caffemodel gave no weights to layer 'new'"):
        net.run(X)
    incomplete.params["new"][0].data[...] = 1
    np.testing.assert_array_equal(net.run(X)["prob"], incomplete.run(X)["prob"])


def test_sharing_with_a_net_of_other_names_is_refused():
    other = net_of(classifier(last="last").replace('name: "conv"', 'name: "first"'))
    with pytest.raises(hn.ModelError, match=r"no layer of the net.*'first', 'last'"):
        net_of(classifier()).share_with(other)


def test_training_lists_the_layers_that_start_afresh(capsys):
    net_of(RENAMED, "net.caffemodel", hn.TRAIN)
    assert "net.caffemodel has no weights for layer 'new'," in capsys.readouterr().err
    net_of(tiny.CLASSIFIER, "net.caffemodel", hn.TRAIN)
    assert not capsys.readouterr().err


def test_a_test_net_with_a_layer_of_its_own_is_found_before_the_first_step(capsys):
    Path("test.prototxt").write_text(RENAMED)
    Path("solver.prototxt").write_text(
        """train_net: "net.prototxt" test_net: "test.prototxt" test_iter: 1 test_interval: 5
           test_initialization: false base_lr: 0.1 lr_policy: "fixed" max_iter: 9"""
    )
    solver = hn.get_solver("solver.prototxt", weights="net.caffemodel")
    assert "(#0) gets no weights from the training net for layer 'new'" in capsys.readouterr().err
    with pytest.raises(hn.ModelError, match="no weights to layer 'new'"):
        solver.solve()
    assert solver.iter == 0


@pytest.fixture
def namesakes():
    """A net whose three layers of weights have the name of its ReLU."""
    text = tiny.CLASSIFIER
    for name in tiny.WEIGHT_SHAPES:
        text = text.replace(f'name: "{name}"', 'name: "relu"')
    net = net_of(text)
    blobs = (blob for layer in net.layers for blob in layer.blobs)
    for blob, values in zip(blobs, itertools.chain(*tiny.weights().values()), strict=True):
        blob.set(values)
    net.save("namesakes.caffemodel")
    return text


def test_namesakes_share_their_weights_in_order(namesakes):
    net = net_of(namesakes)
    net.share_with(net_of(namesakes, "namesakes.caffemodel"))
    np.testing.assert_array_equal(net.run(X)["prob"], tiny.trained_net(Path()).run(X)["prob"])


def test_namesakes_give_the_features_of_the_blob(namesakes):
    net, pictures = net_of(namesakes, "namesakes.caffemodel"), tiny.pictures(2)
    tiny.assert_close(hn.compute_features(net, pictures, "fc"), tiny.expected_blobs(pictures)["fc"])
    net.layers[1].blobs[0].data[0] = np.nan
    with pytest.raises(hn.ModelError, match="NaN or infinite weights"):
        hn.compute_features(net, pictures)


def test_namesakes_are_all_carried_into_fine_tuning(namesakes):
    Path("classes").mkdir()
    for name in "ab":
        tiny.write_photos(Path("classes", name), 2)
    hn.finetune("classes", "out", net_of(namesakes, "namesakes.caffemodel"), epochs=1, lr=1e-12)
    features = hn.compute_features(hn.load("out"), pictures := tiny.pictures(2), "fc")
    tiny.assert_close(features, tiny.expected_blobs(pictures)["fc"])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ('type: "MultiBoxLoss"', "no layer type 'MultiBoxLoss'.*SSD's fork"),
        ('type: "Pooling" pooling_param { kernel_size: 2 stride: 0 }', "stride must be 1"),
        (
            'type: "Pooling" pooling_param { kernel_size: 2 stride_h: 1 stride_w: 0 }',
            "stride must be 1",
        ),
        (
            'type: "Deconvolution" convolution_param { num_output: 1 kernel_size: 2 stride: 0 }',
            "stride must be 1",
        ),
    ],
)
def test_a_layer_that_cannot_work_is_named_with_its_line(layer, message):
    text = f'{tiny.INPUT}\nlayer {{ name: "bad" bottom: "data" top: "x" {layer} }}'
    Path("net.prototxt").write_text(text)
    with pytest.raises(hn.ModelError, match=f"net.prototxt:3: layer 'bad': .*{message}"):
        hn.Net("net.prototxt")
