import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import caffe
from tests.jobs.tiny_models import expected_blobs, pictures, write_model

AS_BGR_BYTES = {"raw_scale": 255, "channel_swap": (2, 1, 0)}


@pytest.fixture
def files(tmp_path):
    return write_model(tmp_path)


def assert_blob(actual, crops, blob):
    expected = expected_blobs(crops)[blob].reshape(len(actual), -1, actual.shape[1]).mean(axis=1)
    assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_predictions_average_ten_crops_of_any_number_of_images(files):
    photos = np.array(pictures(3, size=(11, 12)))
    net = caffe.Classifier(*files, image_dims=(11, 12), **AS_BGR_BYTES)
    assert_blob(net.predict(photos / 255, blob="fc"), caffe.io.oversample(photos, (8, 8)), "fc")
    assert_blob(net.predict(photos / 255, False, "score"), photos[:, 1:9, 2:10], "score")


def test_the_defaults_take_images_of_different_sizes(files):
    net = caffe.Classifier(*files)
    probabilities = net.predict([np.ones((20, 9, 3)), np.zeros((5, 30, 3))])
    assert_allclose(probabilities.sum(axis=1), [1, 1], rtol=1e-6)
    assert net.predict([]).shape == (0, 3)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [(np.ones((8, 8, 3)), "list of images"), ([np.ones((8, 8, 1))], "1 channel.*'data' has 3")],
)
def test_what_is_not_a_list_of_fitting_images_is_refused(files, inputs, cause):
    with pytest.raises(caffe.ShapeError, match=cause):
        caffe.Classifier(*files).predict(inputs)


def test_each_window_gets_the_prediction_for_its_pixels(files, tmp_path):
    [pixels], photo = pictures(1, size=(20, 20)), tmp_path / "photo.png"
    Image.fromarray(pixels).save(photo)
    windows = [(top, 3, top + 8, 11) for top in range(5)]
    found = caffe.Detector(*files, **AS_BGR_BYTES).detect_windows([(photo, windows)])
    assert [(x["filename"], x["window"]) for x in found] == [(photo, x) for x in windows]
    crops = [pixels[top : top + 8, 3:11] / 255 for top in range(5)]
    expected = caffe.Classifier(*files, **AS_BGR_BYTES).predict(crops, oversample=False)
    assert_allclose([x["prediction"] for x in found], expected, atol=1e-5)


def test_context_beyond_the_image_is_the_mean(files):
    detector = caffe.Detector(*files, mean=[0, 51, 102], context_pad=2, **AS_BGR_BYTES)
    expected = np.ones((8, 8, 3))
    expected[:2] = (0.4, 0.2, 0)
    assert_allclose(detector.crop(np.ones((60, 60, 3)), (0, 20, 19, 39)), expected, atol=1e-6)


def test_bad_windows_and_a_missing_proposer_are_named(files):
    detector = caffe.Detector(*files)
    with pytest.raises(caffe.ShapeError, match="holds no pixel"):
        detector.crop(np.ones((9, 9, 3)), (10, 0, 20, 5))
    with pytest.raises(caffe.ShapeError, match="context_pad of 4"):
        detector.configure_crop(4)
    with pytest.raises(ImportError, match="detect_windows takes"):
        detector.detect_selective_search(["photo.png"])
