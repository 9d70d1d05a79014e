"""What docs/caffe.md says of OpenCV's calls, against OpenCV."""

import numpy as np
import pytest

import hybridnet as hn
from tests.jobs.tiny_models import assert_close, pictures, write_model

cv2 = pytest.importorskip("cv2")
MEAN, SCALE = (104, 117, 123), 0.5


@pytest.fixture
def files(tmp_path):
    return [str(path) for path in write_model(tmp_path)]


@pytest.fixture
def nets(files):
    ours, theirs = hn.load(*files), cv2.dnn.readNetFromCaffe(*files)
    blob = cv2.dnn.blobFromImages(pictures(3), SCALE, (8, 8), MEAN)
    theirs.setInput(blob)
    return ours, theirs, blob


def test_forward(nets):
    ours, theirs, blob = nets
    assert_close(ours.run(blob)["prob"], theirs.forward())
    assert ours.outputs == list(theirs.getUnconnectedOutLayersNames())


def test_opencv_names_a_layer_and_so_stops_before_its_relu(nets):
    ours, theirs, blob = nets
    before = theirs.forward("fc")
    assert before.min() < 0
    assert_close(ours.run(blob, outputs=["fc"], end="fc")["fc"], before)
    assert_close(ours.run(blob, outputs=["fc"])["fc"], theirs.forward("relu"))


def test_layers_and_weights(nets):
    ours, theirs, _ = nets
    assert list(ours.layer_dict) == ["in", *theirs.getLayerNames()]
    np.testing.assert_array_equal(ours.params["conv"][0].data, theirs.getParam("conv", 0))


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize(
    ("size", "crop", "recipe"),
    [
        ((8, 8), False, {"resize": (8, 8)}),
        ((8, 8), True, {"resize": 8}),
        ((10, 6), False, {"resize": (6, 10), "crop": (6, 10)}),
    ],
)
def test_blob_from_images(tmp_path, swap, size, crop, recipe):
    (tmp_path / "input.prototxt").write_text('input: "data" input_dim: [1, 3, 8, 8]')
    images, net = pictures(2, (20, 30)), hn.load(tmp_path / "input.prototxt")
    recipe = recipe | {"channels": "rgb" if swap else "bgr"}
    ours = hn.compute_features(net, images, "data", bgr=True, mean=MEAN, scale=SCALE, **recipe)
    theirs = cv2.dnn.blobFromImages(images, SCALE, size, MEAN, swapRB=swap, crop=crop)
    np.testing.assert_allclose(ours, theirs.reshape(2, -1), rtol=0, atol=SCALE)  # One grey level.


def test_onnx(nets, tmp_path):
    pytest.importorskip("onnx")
    ours, _, blob = nets
    path = str(tmp_path / "net.onnx")
    hn.export_onnx(ours, path)
    theirs = cv2.dnn.readNetFromONNX(path)
    theirs.setInput(blob)
    assert_close(hn.load(path).run(blob)["prob"], theirs.forward())
