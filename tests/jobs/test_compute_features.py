import numpy as np
import pytest
import tiny_models as tiny
from tiny_models import assert_close, expected_blobs, pictures, trained_net

from hybridnet.errors import HybridnetError, ImageError, ModelError, ShapeError, UnknownNameError
from hybridnet.features import compute_features
from hybridnet.formats import schema
from hybridnet.net import Net


@pytest.fixture
def net(tmp_path):
    return trained_net(tmp_path)


@pytest.mark.parametrize("batch_size", [1, 4, 15, 32])
def test_one_row_per_image_whatever_the_batch_size(net, tmp_path, batch_size):
    features = compute_features(net, tiny.write_photos(tmp_path / "in", 15), "conv", batch_size)
    assert features.dtype == np.float32
    assert_close(features, expected_blobs(pictures(15))["conv"])


@pytest.mark.parametrize(
    ("choice", "blob"),
    [
        ({}, "fc"),
        ({"layer": "fc"}, "fc"),
        ({"layer": "relu"}, "fc"),
        ({"layer": "fc", "end": "fc"}, "before_relu"),
        ({"end": "fc"}, "before_relu"),
    ],
)
def test_blob_is_read_after_in_place_layers_unless_told(net, choice, blob):
    assert_close(compute_features(net, pictures(3), **choice), expected_blobs(pictures(3))[blob])


def test_arrays_may_be_bgr_grey_or_stacked(net):
    colour = np.stack(pictures(2))
    expected = expected_blobs(colour)["fc"]
    assert_close(compute_features(net, colour[..., ::-1], bgr=True), expected)
    expected = expected_blobs(colour[..., [0, 0, 0]])["fc"]
    assert_close(compute_features(net, iter(colour[..., 0])), expected)


def test_no_images_give_no_rows(net):
    assert compute_features(net, []).shape == (0, 6)


def test_training_definition_works_without_its_database(tmp_path):
    text = f"""
    layer {{ name: "db" type: "Data" top: "data" top: "label" transform_param {{ crop_size: 8 }}
             data_param {{ source: "gone" backend: LMDB batch_size: 50 }} }}
    {tiny.BODY}
    layer {{ name: "right" type: "Accuracy" bottom: "score" bottom: "label" top: "right" }}
    layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }}
    """
    net = trained_net(tmp_path, text)
    assert_close(compute_features(net, pictures(3)), expected_blobs(pictures(3))["fc"])
    with pytest.raises(ModelError, match=r"'loss'.*'label'"):
        compute_features(net, pictures(3), "loss")


def test_blob_without_a_row_per_image_is_refused(tmp_path):
    pile = """layer { name: "pile" type: "Reshape" bottom: "conv" top: "pile"
                      reshape_param { shape { dim: 1 dim: -1 } } }"""
    with pytest.raises(ShapeError, match="'pile' has no row"):
        compute_features(trained_net(tmp_path, tiny.CLASSIFIER + pile), pictures(3), "pile")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"layer": "scores"}, UnknownNameError, "Did you mean 'score'"),
        ({"layer": "score", "end": "fc"}, ModelError, "not computed until after"),
        ({"batch_size": 0}, HybridnetError, "batch size"),
        ({"images": "cat.jpg"}, ImageError, "in a list"),
        ({"images": pictures(1)[0]}, ImageError, "in a list"),
        ({"images": [*pictures(1), None]}, ImageError, "image 1"),
        ({"images": ["gone.jpg"]}, FileNotFoundError, "gone.jpg"),
        ({"means": 1}, TypeError, "means"),
    ],
)
def test_bad_arguments_are_named(net, arguments, error, message):
    with pytest.raises(error, match=message):
        compute_features(net, **{"images": pictures(2), **arguments})


def test_features_that_are_not_finite_are_reported(tmp_path):
    arrays = tiny.weights()
    arrays["conv"][0][0] = 1e38
    with pytest.raises(ImageError, match=r"image 0.*not finite"):
        compute_features(trained_net(tmp_path, arrays=arrays), pictures(2), "conv")


def test_net_without_weights_is_not_silent(tmp_path):
    with pytest.warns(UserWarning, match="no weights file"):
        compute_features(Net(tiny.write_model(tmp_path)[0], schema.TEST), pictures(1))


def test_a_diverged_snapshot_is_refused(tmp_path):
    arrays = tiny.weights()
    arrays["conv"][0][0] = np.nan
    with pytest.raises(HybridnetError, match=r"net\.caffemodel: layer 'conv' has NaN"):
        compute_features(tiny.trained_net(tmp_path, arrays=arrays), pictures(1))
